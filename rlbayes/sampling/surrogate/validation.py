"""Cross-validation: how far the fit's error has moved the draws, on episodes it has not seen.

Let r = (J − fit)/T. The true posterior is the fitted one times exp(r), so to first order the mean
of any g(θ) is off by Cov(g, r). An episode's residual is an unbiased estimate of r, and so the
covariance can be measured. The first order is enough while Var(r) is small, and that is the
covariance between the residuals of two independent halves of a policy's episodes.
"""

import math
from typing import NamedTuple

import numpy as np

from rlbayes.sampling.moves import Gaussian
from rlbayes.sampling.surrogate.archive import GROUP, Archive
from rlbayes.sampling.surrogate.regression import Fit

FEWEST_GROUPS = 40  # effective ones, below which not even the standard errors can be believed
CHANCE = 2.0  # in standard errors: what the largest of many measured shifts comes to by chance
MOST_GAP = 0.45  # in posterior sds, between the draws and the policies that were played
SECOND_ORDER = 0.05  # the error in sds that is put down to each unit of Var(r)


class Validation(NamedTuple):
    """What the residuals show. Errors are in posterior standard deviations."""

    shift: float = math.inf  # the largest measured error in a mean or a standard deviation
    noise: float = math.inf  # the largest standard error of those measurements
    misfit: float = math.inf  # Var(r), less its standard error

    @property
    def error(self) -> float:
        return math.hypot(self.shift, self.noise, SECOND_ORDER * self.misfit)


def cross_validate(archive: Archive, fit: Fit, temperature: float, draws: np.ndarray) -> Validation:
    """Measure the error of the fitted posterior that `draws` follow."""
    sampled = np.flatnonzero(~archive.explores)
    estimates = fit.at(archive) / temperature
    held_out, archive = estimates[sampled % len(estimates), sampled], archive.samples()
    # One network's wild guess at a stray point must not make that point count for more.
    log_likelihoods = np.minimum(held_out, estimates[:, sampled].mean(axis=0) + 1)
    wanted = fit.mean(draws) / temperature
    # The full weights would double the noise.
    weights, full = (_weights(archive, log_likelihoods, wanted, way) for way in (0.5, 1))
    pairs = weights.sum(axis=1) ** 2 - (weights**2).sum(axis=1)
    if not pairs.sum() ** 2 > FEWEST_GROUPS * (pairs**2).sum():
        return Validation()

    def covariance(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With its standard error. Differences within groups cancel their common noise."""
        w, total = weights[..., None], weights.sum(axis=1, keepdims=True)
        sums = total * (w * first * second).sum(axis=1) - (w * first).sum(1) * (w * second).sum(1)
        value = sums.sum(axis=0) / pairs.sum()
        return value, np.linalg.norm(sums - value * pairs[:, None], axis=0) / pairs.sum()

    quantities = _quantities(archive.points, draws, fit)
    residuals = _saturated(archive.halves / temperature - held_out[..., None])
    shifts, errors = covariance(quantities, residuals.mean(axis=2, keepdims=True))
    (misfit,), (doubt,) = covariance(residuals[..., :1], residuals[..., 1:])
    beyond_chance = np.sqrt(np.maximum(shifts**2 - (CHANCE * errors) ** 2, 0))
    is_covered = _gap(quantities, [weights, full]) < MOST_GAP
    shift = beyond_chance.max() if is_covered else math.inf
    return Validation(shift, errors.max(), max(misfit - doubt, 0))


def _gap(quantities: np.ndarray, weightings: list[np.ndarray]) -> float:
    """How far the points are from the draws, in the quantity that no weighting puts right.

    Weights that go half the way leave a bias, and full ones are noisy, so both are tried. If
    neither brings the points to the draws, then the draws lie where nothing was played.
    """
    table = quantities.reshape(-1, quantities.shape[2])
    means = [np.average(table, axis=0, weights=weights.ravel()) for weights in weightings]
    return float(np.abs(means).min(axis=0).max())


def _saturated(residuals: np.ndarray) -> np.ndarray:
    """The residuals, with a floor under any point that both halves show to be over a cliff.

    Such a point should have no weight, and it cannot have less: exp(r) − 1 stops at −1.
    """
    residuals = residuals - np.median(residuals, axis=1, keepdims=True)
    floor = -2 - np.diff(residuals).std()
    return residuals - np.minimum(residuals.max(axis=2, keepdims=True) - floor, 0)


def _weights(
    archive: Archive, log_likelihoods: np.ndarray, wanted: np.ndarray, way: float
) -> np.ndarray:
    """Weights that move each round's points this share of the way to today's posterior.

    A round counts by its episodes, and by how near to that posterior it was drawn. Even weights do
    not show that, if the round missed a mode. So its log likelihoods must also be near the `wanted`
    ones, which are the draws'.
    """
    log_weights, weights = log_likelihoods - archive.drawn, np.zeros(archive.drawn.shape)
    for number in np.unique(archive.round):
        rows = archive.round == number
        ratios = np.exp(log_weights[rows] - log_weights[rows].max())
        share = ratios.mean() ** 2 / (ratios**2).mean()  # the effective sample size's
        miss = np.average(log_likelihoods[rows], weights=ratios) - wanted.mean()
        worth = share / (1 + miss**2 / (wanted.var() + 1)) ** 2
        weights[rows] = ratios**way / (ratios**way).mean() * worth
    return weights * np.sqrt(archive.episodes[:, None])


def _quantities(points: np.ndarray, draws: np.ndarray, fit: Fit) -> np.ndarray:
    """What is checked at each point.

    The quantities are the point's place among the draws, along each parameter and each principal
    axis, and half its square, each less its mean over the draws. The last is the mixture of them
    that comes nearest to the fit. It stands in for the fit, which would share its errors with the
    residuals.
    """
    basis = fit.scale.basis
    sample, both = draws @ basis, np.vstack([draws, points.reshape(-1, len(basis))]) @ basis
    plain = (both - sample.mean(axis=0)) / sample.std(axis=0)
    z = np.clip(np.hstack([plain, Gaussian.fit(sample, 1.0).whiten(both)]), -3, 3)
    table, values = np.hstack([z, z**2 / 2]), fit.mean(draws)
    table -= table[: len(draws)].mean(axis=0)
    trend = table @ np.linalg.lstsq(table[: len(draws)], values - values.mean(), rcond=0.03)[0]
    trend /= trend[: len(draws)].std() or 1
    return np.column_stack([table, trend])[len(draws) :].reshape(len(points), GROUP, -1)
