"""One Metropolis-Hastings move for each of a set of points, from noisy returns.

There are four kinds of proposal. Each leaves the posterior unchanged, so any mixture does too.

    PRIOR        Crank-Nicolson around the prior. Its step need not shrink as parameters are added.
    FITTED       Crank-Nicolson around a Gaussian fitted to a population, for a narrow posterior.
    DIFFERENCE   Differential evolution: add the difference between two members of the population,
                 which can carry a point from one mode to another.
    INDEPENDENT  A draw from a mixture, with one Gaussian for the population's good policies and one
                 for its poor ones. Control tasks often have a few very good policies and many poor
                 ones with little between them, and local moves cross that gap slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from rlbayes.algorithms.smc import crank_nicolson
from rlbayes.sampling.target import Noise, Target, penalised

PRIOR, FITTED, DIFFERENCE, INDEPENDENT = KINDS = range(4)


class Gaussian(NamedTuple):
    """The distribution of mean + (sds × noise) @ axes."""

    mean: np.ndarray
    sds: np.ndarray
    axes: np.ndarray | None = None  # None for a diagonal covariance

    @classmethod
    def prior(cls, size: int, scale: float) -> "Gaussian":
        return cls(np.zeros(size), np.full(size, scale))

    @classmethod
    def fit(cls, members: np.ndarray, prior_scale: float) -> "Gaussian":
        floor = 1e-9 * prior_scale  # for members that are all copies of one
        count, size = members.shape
        mean = members.mean(axis=0)
        if count < 3 * size:  # too few to tell correlations
            return cls(mean, members.std(axis=0) + floor)
        _, singular, axes = np.linalg.svd(members - mean, full_matrices=False)
        return cls(mean, singular / math.sqrt(count - size) + floor, axes)

    @classmethod
    def around(cls, points: np.ndarray, prior_scale: float, rng: np.random.Generator) -> "Gaussian":
        """A fit that has some width even where the points are all alike."""
        blur = 0.2 * points.std(axis=0) + 1e-4 * prior_scale
        return cls.fit(points + rng.normal(0, blur, points.shape), prior_scale)

    def whiten(self, points: np.ndarray) -> np.ndarray:
        offset = points - self.mean
        return (offset if self.axes is None else offset @ self.axes.T) / self.sds

    def colour(self, noise: np.ndarray) -> np.ndarray:
        offset = noise * self.sds
        return self.mean + (offset if self.axes is None else offset @ self.axes)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that all Gaussians of one dimension share."""
        return -(self.whiten(points) ** 2).sum(axis=1) / 2 - np.log(self.sds).sum()


class Shape(NamedTuple):
    """A population, a Gaussian fitted to it, and a mixture of the prior and its tiers."""

    members: np.ndarray
    whole: Gaussian
    parts: list[Gaussian]
    shares: np.ndarray

    @classmethod
    def of(cls, members: np.ndarray, values: np.ndarray, prior_scale: float) -> "Shape":
        """`values` are the members' estimated returns, in any unit."""
        size = members.shape[1]
        whole = Gaussian.fit(members, prior_scale)
        parts = [Gaussian.prior(size, prior_scale), whole]
        is_upper = values > (values.min() + values.max()) / 2
        tiers = [tier for tier in (members[is_upper], members[~is_upper]) if len(tier) >= 8]
        parts += [Gaussian.fit(tier, prior_scale) for tier in tiers]
        counts = np.array([0.1 * len(members)] * 2 + [len(t) + 0.2 * len(members) for t in tiers])
        return cls(members, whole, parts, counts / counts.sum())

    def log_mixture(self, points: np.ndarray) -> np.ndarray:
        each = np.array([part.log_density(points) for part in self.parts])
        return np.logaddexp.reduce(each + np.log(self.shares)[:, None])


def propose(
    points: np.ndarray,
    kind: int,
    step: float,
    shape: Shape,
    prior_scale: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | float]:
    """Proposals, and the part of the log acceptance ratio that the prior and the proposal give."""
    if kind == PRIOR:
        return crank_nicolson(points, step, rng.normal(0, prior_scale, points.shape)), 0.0
    if kind == FITTED:
        old = shape.whole.whiten(points)
        new = crank_nicolson(old, step, rng.standard_normal(points.shape))
        proposals, correction = shape.whole.colour(new), (new**2 - old**2).sum(axis=1) / 2
    elif kind == DIFFERENCE:
        first, second = shape.members[rng.integers(len(shape.members), size=(2, len(points)))]
        proposals, correction = points + first - second, 0.0
    else:
        proposals = rng.standard_normal(points.shape)
        chosen = shape.shares.cumsum()[:-1].searchsorted(rng.random(len(points)))
        for part in set(chosen):
            proposals[chosen == part] = shape.parts[part].colour(proposals[chosen == part])
        old, new = shape.log_mixture(np.concatenate([points, proposals])).reshape(2, -1)
        correction = old - new
    return proposals, correction + (points**2 - proposals**2).sum(axis=1) / (2 * prior_scale**2)


class Moved(NamedTuple):
    points: np.ndarray
    values: np.ndarray  # estimates of J/T, for shaping proposals and never for accepting them
    accepted: np.ndarray
    noise: Noise


def move(
    points: np.ndarray,
    proposed: tuple[np.ndarray, np.ndarray | float],
    target: Target,
    beta: float,
    episodes: int,
    rng: np.random.Generator,
) -> Moved:
    """Accept or reject under the likelihood to the power `beta`.

    Both returns are estimated anew, on common random numbers, and the penalty pays for the noise
    that is left.
    """
    proposals, log_ratio = proposed
    old, new = target.log_likelihoods(np.array([points, proposals]), episodes, rng)
    accepted = log_ratio + penalised(beta * (new - old)) > -rng.standard_exponential(len(points))
    values = np.where(accepted, new.sum(axis=1), old.sum(axis=1)) / episodes
    points = np.where(accepted[:, None], proposals, points)
    return Moved(points, values, accepted, Noise.of(new - old))
