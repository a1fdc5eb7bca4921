"""R-hat and the bulk effective sample size (Vehtari et al. 2021), for the sampler's own warnings.

ArviZ is optional, and a warning must not depend on it. The tests hold these to ArviZ's values.
"""

from collections.abc import Iterator

import numpy as np

from rlbayes.policies.network import effective_directions
from rlbayes.policies.policy import Policy

MOST_PARAMETERS = 256  # for the surrogate, and for `held_back`


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Each chain cut in two, with every value replaced by the normal quantile of its rank."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    ranks = rankdata(split.reshape(-1, split.shape[2]), axis=0)
    return np.asarray(ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))).reshape(split.shape)


def _variances(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within the chains, and the estimate of it that allows for their differences."""
    n, within = z.shape[1], z.var(axis=1, ddof=1).mean(axis=0) + 1e-300
    return within, within * (n - 1) / n + z.mean(axis=1).var(axis=0, ddof=1)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """One value a parameter, from draws of shape (chain, draw, parameter). Near 1 is good."""
    folded = abs(draws - np.median(draws, axis=(0, 1)))
    pairs = (_variances(_normal_scores(each)) for each in (draws, folded))
    return np.sqrt(np.max([overall / within for within, overall in pairs], axis=0))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """How many independent draws would tell as much about each parameter's centre."""
    z = _normal_scores(draws)
    chains, n, _ = z.shape
    within, overall = _variances(z)
    spectrum = abs(np.fft.rfft(z - z.mean(axis=1, keepdims=True), 2 * n, axis=1)) ** 2
    covariance = np.fft.irfft(spectrum.mean(axis=0), axis=0)[: n - n % 2] / n
    correlation = 1 - (within - covariance) / overall
    correlation[0] = 1
    pairs = np.maximum(np.minimum.accumulate(correlation[::2] + correlation[1::2]), 0)  # Geyer's
    return chains * n / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(chains * n))


def about_draws(draws: np.ndarray) -> Iterator[str]:
    """A message for each check of the chains that draws of any method fail."""
    if draws.shape[1] < 8:
        yield "There are too few draws to check them. Raise draws."
        return
    if (worst := r_hat(draws).max()) > 1.05:
        yield (
            f"The chains disagree: R-hat is {worst:.3g}, and should be below 1.05. Raise draws or "
            'the temperature. If the posterior has separate modes, use method="smc".'
        )
    if (size := effective_size(draws).min()) < 100:
        yield f"The effective sample size is only {size:.0f}. Raise draws, to pass 100."


def held_back(policy: Policy, draws: np.ndarray) -> tuple[str, ...]:
    """The parameters that the task would take further than the prior lets it.

    `draws` are in the prior's standard deviations, a row each. The prior pulls a mean of z back by
    about z sd², which is z sd of the posterior's own standard deviations.
    """
    if policy.network.size > MOST_PARAMETERS:
        return ()
    basis = effective_directions(policy.network)
    far, sd = abs((draws @ basis).mean(axis=0)), (draws @ basis).std(axis=0)
    is_held = (far > (1.4 if policy.has_priors else 2)) & (far * sd > 0.6)
    return tuple(np.array(policy.names)[basis[:, is_held].any(axis=1)].tolist())
