"""The accept rules of the samplers, in log space."""

import math
from typing import Literal

import numpy as np

Rule = Literal["printed", "metropolis"]


def accepts(
    gain: float, temperature: float, log_prior_ratio: float, rule: Rule, rng: np.random.Generator
) -> bool:
    """Whether to move to a proposal whose estimated return is higher by `gain`.

    The "printed" rule takes every uphill move, whatever the prior says. A temperature that has
    underflowed to zero acts as its limit.
    """
    log_uniform = math.log(1 - rng.random())
    if rule == "printed" and gain > 0:
        return True
    if gain == 0:
        return log_prior_ratio >= log_uniform
    return gain >= temperature * (log_uniform - log_prior_ratio)


def log_prior_ratio(new: np.ndarray, old: np.ndarray, scale: float | None) -> float:
    """log φ(new) − log φ(old), for φ = N(0, scale² I), or for a flat φ."""
    return 0.0 if scale is None else float(old @ old - new @ new) / (2 * scale**2)


def penalised(differences: np.ndarray) -> np.ndarray:
    """The mean over the last axis, lowered so that its noise does not bias the chain.

    This is Ceperley and Dewing's penalty for a normal estimate of a log ratio, when its variance
    is estimated from the same n numbers.
    """
    n = differences.shape[-1]
    mean = differences.sum(axis=-1) / n
    variance = ((differences - mean[..., None]) ** 2).sum(axis=-1) / (n * (n - 1))
    series = 1 / 2 + variance * (1 / (4 * (n + 1)) + variance / (3 * (n + 1) * (n + 3)))
    return mean - variance * series
