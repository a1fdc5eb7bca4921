"""Which policy a learner should hand back, judged by the episodes that it played anyway."""

import math
from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    """A weighted mean of returns, and how many episodes it is worth."""

    mean: float
    episodes: float

    def after(self, returns: np.ndarray, weight: float) -> "Score":
        inverse = (1 - weight) ** 2 / self.episodes + weight**2 / len(returns)
        return Score(self.mean + weight * (float(returns.mean()) - self.mean), 1 / inverse)

    def error(self, variance: float) -> float:
        return math.sqrt(variance / self.episodes)

    def lower_bound(self, variance: float) -> float:
        """What the true mean is likely to be at least."""
        return self.mean - 2 * self.error(variance)


class Standing(NamedTuple):
    """The iterate average with its recent returns, and the best checkpoint of that average.

    Each iterate carries the noise of its last few batches, and their average carries less.
    """

    average: np.ndarray
    score: Score
    best: np.ndarray
    best_score: Score
    variance: float  # of one return, over many batches, since a few episodes may agree by chance
    episodes: int
    updates: int

    @classmethod
    def at(cls, theta: np.ndarray) -> "Standing":
        return cls(theta, Score(0.0, 1.0), theta, Score(-math.inf, 1.0), 0.0, 0, 0)

    def after(
        self, returns: np.ndarray, theta: np.ndarray, rate: float, noise_rate: float
    ) -> "Standing":
        """Take in a batch's returns, and the iterate that was learned from them."""
        episodes = self.episodes + len(returns)
        share = len(returns) / episodes
        sample = np.append(returns, self.score.mean) if len(returns) == 1 and share < 1 else returns
        noise = float(sample.var(ddof=min(len(sample) - 1, 1)))
        variance = self.variance + max(share, noise_rate) * (noise - self.variance)
        score = self.score.after(returns, max(share, rate))
        best, best_score = self.best, self.best_score
        if score.lower_bound(variance) >= best_score.lower_bound(variance):
            best, best_score = self.average, score
        average = self.average + rate * (theta - self.average)
        return Standing(average, score, best, best_score, variance, episodes, self.updates + 1)

    @property
    def has_fallen(self) -> bool:
        """Whether the returns are below their best by three standard errors."""
        error = math.hypot(self.score.error(self.variance), self.best_score.error(self.variance))
        return self.score.mean < self.best_score.mean - 3 * error

    def restarted(self, theta: np.ndarray, score: Score) -> "Standing":
        """With `theta` as both the average and the best."""
        return self._replace(average=theta, score=score, best=theta, best_score=score)
