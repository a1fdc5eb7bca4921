"""One file a method. To add one, write its class and list it in `ALGORITHMS`."""

from rlbayes import checks
from rlbayes.algorithms.actor_critic import NACAP, RAC
from rlbayes.algorithms.bac import BayesianActorCritic
from rlbayes.algorithms.base import Algorithm
from rlbayes.algorithms.em import EMPG, BayesianEMCEPG, BayesianEMPG
from rlbayes.algorithms.mh import MetropolisHastings
from rlbayes.algorithms.model_based import ModelBased
from rlbayes.algorithms.off_policy_mh import OffPolicyMetropolisHastings
from rlbayes.algorithms.reinforce import Reinforce
from rlbayes.algorithms.smc import SMC

ALGORITHMS: dict[str, type[Algorithm]] = {
    method.name: method
    for method in (
        BayesianActorCritic,
        ModelBased,
        MetropolisHastings,
        OffPolicyMetropolisHastings,
        SMC,
        Reinforce,
        BayesianEMCEPG,
        BayesianEMPG,
        EMPG,
        RAC,
        NACAP,
    )
}


def resolve(algorithm: str | Algorithm) -> Algorithm:
    """The settings that a name stands for."""
    if isinstance(algorithm, Algorithm):
        return algorithm
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        raise TypeError(f"Pass settings, not their class: {algorithm.__name__}().")
    return ALGORITHMS[checks.one_of("algorithm", algorithm, ALGORITHMS)]()
