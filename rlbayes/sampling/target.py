"""The posterior's log likelihood J/T, as episodes reveal it, and how many episodes it takes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlbayes.checks import episode_keys

FEWEST_EPISODES = 16
EPISODES_PER_CALL = 2**16  # bounds the memory, whatever the population and the noise
# From points and keys to returns, as in `Simulator.run`. A simulator is one, and a fit is another.
Objective = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Noise(NamedTuple):
    """The moments of one episode's estimate of a log ratio, pooled over many batches.

    One batch cannot be trusted to tell its own noise: it may have missed a rare, large reward.
    """

    second: float = 0.0  # sums of the batches' absolute central moments
    third: float = 0.0
    batches: float = 0.0

    @classmethod
    def of(cls, samples: np.ndarray) -> "Noise":
        """From a matrix with one batch a row."""
        batches, n = samples.shape
        if n == 1:
            return cls()
        size = abs(samples - samples.sum(axis=1, keepdims=True) / n).ravel()
        square = size * size
        return cls(float(square.sum()) / (n - 1), float(square @ size) / (n - 1), batches)

    def plus(self, other: "Noise", fading: float = 1.0) -> "Noise":
        return Noise(*(fading * old + new for old, new in zip(self, other, strict=True)))

    def episodes(self, beta: float, most: int = 10**15) -> int:
        """How many episodes make the mean of `beta` × the estimate nearly normal, with sd ≤ 1."""
        batches = max(self.batches, 1)
        for_variance = beta**2 * self.second / batches
        for_skew = math.sqrt(beta**3 * self.third / batches / 0.1)
        return math.ceil(min(max(for_variance, for_skew, FEWEST_EPISODES), most))


def penalised(differences: np.ndarray) -> np.ndarray:
    """The mean over the last axis, lowered so that its noise does not bias the chain.

    This is Ceperley and Dewing's penalty for a normal estimate of a log ratio, when its variance
    is estimated from the same n numbers.
    """
    n = differences.shape[-1]
    mean = differences.sum(axis=-1) / n
    if n == 1:
        return mean
    variance = ((differences - mean[..., None]) ** 2).sum(axis=-1) / (n * (n - 1))
    series = 1 / 2 + variance * (1 / (4 * (n + 1)) + variance / (3 * (n + 1) * (n + 3)))
    return mean - variance * series


class Target(NamedTuple):
    """To be sampled: N(0, prior_scale² I) · exp(the objective's mean / temperature)."""

    objective: Objective
    temperature: float
    prior_scale: float
    max_episodes: int = 1  # one is for an objective with no noise

    def log_likelihoods(
        self, points: np.ndarray, episodes: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Each episode's estimate of J/T, for `points` of shape (k, n, d). Shape (k, n, episodes).

        The k points of a column have common random numbers. Columns have nothing in common.
        """
        chunk, parts = max(1, EPISODES_PER_CALL // episodes), []
        for first in range(0, points.shape[1], chunk):
            part = points[:, first : first + chunk]
            keys = episode_keys(rng, episodes, part.shape[1])
            returns = self.objective(part.reshape(-1, points.shape[2]), keys)
            parts.append(returns.reshape(len(points), -1, episodes))
        return np.concatenate(parts, axis=1) / self.temperature
