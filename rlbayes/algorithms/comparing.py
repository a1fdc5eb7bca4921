"""Whether one policy is better than another, from pairs of episodes on common random numbers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlbayes.checks import episode_keys
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

FEWEST_PAIRS = 16  # fewer cannot be trusted to show their own noise


class Pairs(NamedTuple):
    """The returns so far."""

    new: np.ndarray
    old: np.ndarray

    @property
    def gain(self) -> float:
        return float((self.new - self.old).mean())

    @property
    def error(self) -> float:
        """The standard error of `gain`."""
        count = len(self.new)
        return math.inf if count < FEWEST_PAIRS else math.sqrt((self.new - self.old).var() / count)

    def is_clear(self, margin: float = 0.0) -> bool:
        """Whether it is beyond doubt on which side of `margin` the gain lies."""
        return abs(self.gain - margin) >= 3 * self.error


def pairs(
    simulator: Simulator, policy: Policy, new: np.ndarray, old: np.ndarray, rng: np.random.Generator
) -> Iterator[Pairs]:
    """Ever more pairs, for as long as the caller asks. `old` is a matrix, whose rows take turns."""
    returns = np.empty((2, 0))
    while True:
        turns = returns.shape[1] + np.arange(1 + returns.shape[1] // 4)
        points = np.vstack([np.tile(new, (len(turns), 1)), old[turns % len(old)]])
        played = simulator.run(policy, points, episode_keys(rng, 1, len(turns)))
        returns = np.hstack([returns, played.returns.reshape(2, -1)])
        yield Pairs(*returns)


def mean_returns(
    simulator: Simulator, policy: Policy, points: ArrayLike, episodes: int, rng: np.random.Generator
) -> np.ndarray:
    """Each point's, over the same few episodes."""
    played = simulator.run(policy, np.asarray(points), episode_keys(rng, episodes))
    return played.returns.mean(axis=1)
