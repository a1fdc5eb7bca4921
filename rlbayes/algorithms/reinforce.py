"""REINFORCE: step along the mean of reward-to-go × ∇log π(a|s)."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np

from rlbayes.algorithms import buffer
from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, Share, settings
from rlbayes.estimators.returns import advantages, rewards_to_go
from rlbayes.policies.network import scores
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator


class GradientState(NamedTuple):
    parameters: np.ndarray
    momentum: np.ndarray  # Adam's running means of the gradient and of its square
    power: np.ndarray
    updates: int


def adam(
    gradient: np.ndarray, momentum: np.ndarray, power: np.ndarray, updates: int, rate: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adam's direction at update 1, 2, ..., and its two running means. `rate` is 1 − β₂."""
    momentum = 0.9 * momentum + 0.1 * gradient
    power = (1 - rate) * power + rate * gradient**2
    size = np.sqrt(power / (1 - (1 - rate) ** updates))
    return momentum / (1 - 0.9**updates) / (size + 1e-8 * size.max() + 1e-300), momentum, power


@settings
class Reinforce(Algorithm):
    """`"reinforce"`: the policy gradient of Williams (1992).

    The MCMC paper ran it with `optimizer="sgd"`, `baseline=False` and `discount=1`.

    Attributes:
        learning_rate: The step size.
        optimizer: "adam" takes steps that do not depend on the scale of the rewards. "sgd" does.
        baseline: Subtract the other episodes' mean reward-to-go at the same step.
        discount: The factor on later rewards. Below 1 it trades bias for less variance.
        episodes: Episodes in each iteration, when there is no buffer.
        buffer: Collect this many steps in each iteration, in place of `episodes`.
        batch: Use only this many of the buffer's steps.
    """

    name: ClassVar[str] = "reinforce"
    State: ClassVar[type] = GradientState
    needs_scores: ClassVar[bool] = True

    learning_rate: Positive = 0.05
    optimizer: Literal["adam", "sgd"] = "adam"
    baseline: bool = True
    discount: Share = 0.99
    episodes: Count = 16
    buffer: Count | None = None
    batch: Count | None = None

    def __post_init__(self) -> None:
        buffer.check_sizes(self.buffer, self.batch)
        if self.baseline and self.episodes == 1 and self.buffer is None:
            raise ValueError("The baseline needs two episodes or more. Set baseline=False.")

    def start(
        self, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> GradientState:
        zeros = np.zeros_like(policy.parameters)
        return GradientState(policy.parameters, zeros, zeros, 0)

    def step(
        self, state: GradientState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[GradientState, Report]:
        theta, momentum, power, updates = state
        steps = buffer.fill(simulator, policy, theta, rng, self.episodes, self.buffer)
        ahead = rewards_to_go(steps.rewards, steps.lengths, self.discount)
        batch = buffer.pick(len(ahead), self.batch, rng)
        weights = (advantages(ahead, steps.lengths) if self.baseline else ahead)[batch]
        taken = steps.observations[batch], steps.choices[batch]
        total = scores(policy.network, theta, *taken, weights, np.array([len(weights)]))[0][0]

        direction, updates = total / len(weights), updates + 1
        if self.optimizer == "adam":
            # With equal returns, the baseline leaves only rounding, which Adam would inflate.
            if abs(weights).max() <= 1e-12 * abs(ahead).max():
                direction = np.zeros_like(direction)
            direction, momentum, power = adam(direction, momentum, power, updates, 0.001)

        report = {"mean_return": float(steps.returns.sum()) / len(steps.returns)}
        if self.buffer:
            report["reward_to_go"] = float(ahead[batch].mean())
        theta = theta + self.learning_rate * direction
        return GradientState(theta, momentum, power, updates), report

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"learning_rate": (1e-4, 100.0 if self.optimizer == "sgd" else 3.0)}
