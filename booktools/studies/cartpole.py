"""The MCMC paper's CartPole: claims M7, M8 and M10."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import rlbayes as rb
from booktools.studies import measures
from booktools.studies.study import Arm, Measure, Reading, Results, Study
from booktools.studies.verdicts import Check

ENV = "CartPole-v0"
DATA: dict[str, Any] = {"buffer": 10_000, "batch": 512}
CURVES = "proposals", "current policy"
NEAR_800 = range(750, 851, 10)  # of 1,000 iterations. A shorter run takes the same shares.


def _fresh_estimates(run: rb.Run, seed: int) -> np.ndarray:
    """The mean reward-to-go of the chain's policy after each iteration."""
    distinct, which = np.unique(run.draws[1:], axis=0, return_inverse=True)
    lengths = rb.rollout(ENV, run.policy, distinct, seed=seed, threads=1).lengths
    return np.asarray((lengths * (lengths + 1) / 2).sum(axis=1) / lengths.sum(axis=1))[which]


def first_policy(seed: int | None, hidden: int | None = None) -> Any:
    """A policy on the raw observation. Given a seed, a linear one starts as the authors' does."""
    kind = "mlp" if hidden else "linear"
    policy = rb.make_policy(ENV, kind, hidden=hidden, ranges=[(-1, 1)] * 4)
    if hidden or seed is None:
        return policy
    # Glorot's rule, for 4 inputs and 2 outputs, is uniform from −1 to 1. The biases are last.
    return policy.with_parameters([*np.random.default_rng(seed).uniform(-1, 1, 8), 0, 0])


@dataclass(frozen=True)
class Timing:
    """The time of an iteration. That depends on the policy, so tiny steps hold it still."""

    hidden: int | None

    def run(self, settings: Any, seed: int) -> dict[str, Any]:
        tiny = {"proposal_scale": 1e-9} if settings.is_chain else {"learning_rate": 1e-12}
        held, policy = dataclasses.replace(settings, **tiny), first_policy(seed, self.hidden)
        run = rb.train(held, ENV, policy=policy, iterations=50, seed=seed)
        return {"iteration time": 1e6 * run.history["seconds"].diff().median()}


@dataclass(frozen=True)
class PoleTask:
    iterations: int
    hidden: int | None  # None is a linear policy

    def run(self, settings: Any, seed: int) -> dict[str, Any]:
        start = first_policy(seed, self.hidden)
        run = rb.train(settings, ENV, policy=start, iterations=self.iterations, seed=seed)
        history = run.history
        proposals = history.get("proposal_reward_to_go", history["reward_to_go"]).to_numpy()
        # REINFORCE's estimate is always a fresh one of its current policy.
        current = _fresh_estimates(run, seed) if settings.is_chain else proposals
        curves = dict(zip(CURVES, (proposals, current), strict=True))
        return curves | {
            "return": history.get("proposal_return", history["mean_return"]).to_numpy(),
            "final return": rb.evaluate(
                run.last_iterate, ENV, episodes=200, seed=seed
            ).returns.mean(),
            "parameters": run.last_iterate.parameters,
            **{
                f"{name} at {i}": curve[i * self.iterations // 1000 - 1]
                for name, curve in curves.items()
                for i in NEAR_800
            },
        }


@dataclass(frozen=True)
class CartPole(Study):
    proposal_scale: float = 0.1
    cooling: float = 0.9
    learning_rate: float = 0.1
    hidden: int | None = None
    iterations: int = 1000

    name = "cartpole"
    measures: ClassVar = {
        "final return": Measure("steps", "Mean length of 200 episodes of the last policy"),
        "iteration time": Measure("µs", "Median time of an iteration, at the first policy"),
        **{
            f"{curve} at {i}": Measure("reward-to-go", "The paper's measure at that iteration")
            for curve in CURVES
            for i in NEAR_800
        },
    }

    @property
    def choices(self) -> dict[str, Sequence[Any]]:
        return {"curve": CURVES}

    def arms(self, reading: Reading) -> dict[str, Arm]:
        chain = rb.MetropolisHastings(
            proposal_scale=self.proposal_scale,
            temperature=1.0,
            cooling=self.cooling,
            estimate="stored",
            **DATA,
        )
        gradient = rb.Reinforce(
            learning_rate=self.learning_rate, optimizer="sgd", baseline=False, discount=1, **DATA
        )
        methods = {"Algorithm 1": chain, "REINFORCE": gradient}
        arms = {k: Arm(x, PoleTask(self.iterations, self.hidden)) for k, x in methods.items()}
        return arms | {f"{k}, timed": Arm(x, Timing(self.hidden)) for k, x in methods.items()}

    def checks(self, reading: Reading, results: Results) -> dict[str, list[Check]]:
        mh, pg = results["Algorithm 1"], results["REINFORCE"]
        ours, theirs = (measures.columns(each, reading["curve"], NEAR_800) for each in (mh, pg))
        score, rival = ours.mean(axis=1), theirs.mean(axis=1)
        spread = measures.sd_ratio(ours, theirs)
        times = (results[f"{k}, timed"]["iteration time"] for k in ("Algorithm 1", "REINFORCE"))
        cost = measures.geometric_mean(np.divide(*times))
        return {
            "M7": [
                Check("score of Algorithm 1", measures.mean(score), 64, 100),
                Check("score, Algorithm 1 ÷ REINFORCE", measures.ratio(score, rival), 0.8, 1.25),
                Check("sd, Algorithm 1 ÷ REINFORCE", spread, above=1),
            ],
            "M8": [Check("time, Algorithm 1 ÷ REINFORCE", cost, below=1)],
            "M10": [Check("sd, Algorithm 1 ÷ REINFORCE", spread, below=2)],
        }
