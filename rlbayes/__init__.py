"""Bayesian policy search on Gymnasium environments.

>>> import rlbayes as rb
>>> run = rb.train("mh", "CartPole-v1", steps=200_000, seed=0)
>>> rb.evaluate(run.policy, "CartPole-v1", episodes=10, seed=1).returns.shape
(10,)
"""

from rlbayes import compiled, estimators, stats
from rlbayes.algorithms.actor_critic import NACAP, RAC
from rlbayes.algorithms.em import EMPG, BayesianEMCEPG, BayesianEMPG
from rlbayes.algorithms.mh import MetropolisHastings
from rlbayes.algorithms.off_policy_mh import OffPolicyMetropolisHastings
from rlbayes.algorithms.reinforce import Reinforce
from rlbayes.algorithms.smc import SMC
from rlbayes.experiments.comparison import compare
from rlbayes.experiments.inference import SamplingWarning, sample_posterior
from rlbayes.experiments.loading import load
from rlbayes.experiments.posterior import Posterior
from rlbayes.experiments.run import Run, TrainingError
from rlbayes.experiments.training import resume, train
from rlbayes.experiments.tuning import tune
from rlbayes.plots import plot_comparison, plot_posterior, plot_run
from rlbayes.rollouts.api import evaluate, make_policy, rollout

__version__ = "0.1.0"
__all__ = [
    "EMPG",
    "NACAP",
    "RAC",
    "SMC",
    "BayesianEMCEPG",
    "BayesianEMPG",
    "MetropolisHastings",
    "OffPolicyMetropolisHastings",
    "Posterior",
    "Reinforce",
    "Run",
    "SamplingWarning",
    "TrainingError",
    "compare",
    "compiled",
    "estimators",
    "evaluate",
    "load",
    "make_policy",
    "plot_comparison",
    "plot_posterior",
    "plot_run",
    "resume",
    "rollout",
    "sample_posterior",
    "stats",
    "train",
    "tune",
]
