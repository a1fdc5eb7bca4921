"""The MCMC paper's off-policy variant, with its weight as printed: claim M9."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym

import rlbayes as rb
from booktools.studies import cartpole, measures, random_mdp
from booktools.studies.study import Arm, Measure, Reading, Results, Study
from booktools.studies.verdicts import Check


@dataclass(frozen=True)
class MDPGain:
    iterations: int

    def run(self, settings: Any, seed: int) -> dict[str, Any]:
        policy = rb.train(settings, random_mdp.ENV, iterations=self.iterations, seed=seed).policy
        return {"gain": random_mdp.share_of_optimum(gym.make(random_mdp.ENV).unwrapped, policy)}


@dataclass(frozen=True)
class PoleGain:
    iterations: int

    def run(self, settings: Any, seed: int) -> dict[str, Any]:
        env, start = cartpole.ENV, cartpole.first_policy(None)
        run = rb.train(settings, env, policy=start, iterations=self.iterations, seed=seed)
        end = run.last_iterate
        uniform, final = (
            rb.evaluate(policy, env, episodes=1000, seed=seed).returns.mean()
            for policy in (start, end)
        )
        return {"gain": (final - uniform) / (200 - uniform)}


@dataclass(frozen=True)
class OffPolicy(Study):
    iterations: int = 10_000  # on the random MDP; CartPole has a tenth as many

    name = "off-policy"
    measures: ClassVar = {
        "gain": Measure("share", "Return at the end: 0 is the uniform policy's, and 1 the optimum")
    }

    @property
    def choices(self) -> dict[str, Sequence[Any]]:
        return {"task": ("CartPole", "random MDP"), "data": ("one batch", "renewed")}

    def readings(self) -> list[Reading]:
        """One change at a time."""
        return self.vary("task") + self.vary("data")[1:]

    def arms(self, reading: Reading) -> dict[str, Arm]:
        is_mdp = reading["task"] == "random MDP"
        settings = rb.OffPolicyMetropolisHastings(
            weights="printed",
            proposal_scale=0.1,
            temperature=1.0,
            cooling=0.999 if is_mdp else 0.9,
            episodes=512 if is_mdp else 24,  # 24 random episodes of CartPole are about 512 steps
            refresh_below=0,
            reuse=50 if reading["data"] == "renewed" else 10**6,
        )
        task = MDPGain(self.iterations) if is_mdp else PoleGain(self.iterations // 10)
        return {"off-policy": Arm(settings, task)}

    def checks(self, reading: Reading, results: Results) -> dict[str, list[Check]]:
        gain = measures.mean(results["off-policy"]["gain"])
        return {"M9": [Check("share of the way to the optimum", gain, below=0.1)]}
