"""Between a rule's parameters and the standard normal numbers that stand for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

FURTHEST = 6.0  # in z. Beyond it, each tail holds a billionth of the prior.
MOST_VALUES = 1_000_000  # of a discrete prior with a heavy tail


class Table(NamedTuple):
    """A prior that is known only at the points that a file holds."""

    points: np.ndarray  # sorted
    values: np.ndarray


class Counts(NamedTuple):
    """A prior on the whole numbers from `first`, in the manner of SciPy's."""

    first: float
    cumulative: np.ndarray

    def icdf(self, shares: np.ndarray) -> np.ndarray:
        return self.first + self.cumulative[:-1].searchsorted(shares * self.cumulative[-1])


def checked(priors: Any) -> dict[str, Any]:
    """`priors`, if it names a distribution of one number for each parameter."""
    example, found = '{"level": scipy.stats.uniform(0, 40)}', {}
    if not isinstance(priors, Mapping) or not priors or not all(isinstance(k, str) for k in priors):
        raise TypeError(f"priors must name each parameter, as in {example}. Got {priors!r}.")
    for name, prior in priors.items():
        try:
            found[name] = _with_usable_tail(prior)
            ends = _quantiles(found[name], np.array([-FURTHEST, 0, FURTHEST])[:, None])
        except (AttributeError, TypeError, ValueError):
            raise TypeError(
                f"The prior of {name} must be a SciPy distribution with its arguments, as in "
                f"{example}. Got {prior!r}."
            ) from None
        except OverflowError:
            raise ValueError(
                f"The prior of {name} is discrete, and over a thousandth of it lies beyond its "
                f"first {MOST_VALUES:,} values. Use a continuous one, and round it in the rule."
            ) from None
        if np.isinf(ends).any():
            raise ValueError(
                f"The prior of {name} has a tail that passes the largest number a computer holds. "
                "Use one that is less vague, such as scipy.stats.loguniform(1e-6, 1e6)."
            )
        if ends.shape != (3, 1) or not np.isfinite(ends).all() or ends[0] == ends[2]:
            raise ValueError(
                f"The prior of {name} must spread over the values of one number. Check its "
                "arguments: SciPy's uniform takes a start and a width."
            )
    return found


def _with_usable_tail(prior: Any) -> Any:
    """To invert a discrete power law, SciPy lists every value on the way. So list them here."""
    if not (hasattr(prior, "pmf") and hasattr(prior, "ppf")):
        return prior
    first, last = prior.support()
    if np.ndim(first) or not (np.isfinite(first) and last == np.inf):
        return prior
    cumulative = prior.pmf(first + np.arange(MOST_VALUES)).cumsum()
    if cumulative[-1] > 0.999:
        return Counts(first, cumulative[: cumulative.searchsorted(cumulative[-1]) + 1].copy())
    if prior.var() == np.inf or np.isnan(prior.var()):
        raise OverflowError
    return prior


def _quantiles(prior: Any, z: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    if isinstance(prior, Table):
        return np.interp(z, *prior)
    inverse = prior.icdf if hasattr(prior, "icdf") else prior.ppf  # SciPy has two interfaces
    return np.asarray(inverse(ndtr(np.clip(z, -FURTHEST, FURTHEST))), float)


def from_normal(priors: Mapping[str, Any], z: np.ndarray) -> np.ndarray:
    """The parameters that `z` stands for. Its last axis has an entry for each prior."""
    return np.stack([_quantiles(prior, z[..., j]) for j, prior in enumerate(priors.values())], -1)


def to_normal(priors: Mapping[str, Any], parameters: np.ndarray) -> np.ndarray:
    """The reverse, for one vector. A value of a discrete prior goes to the middle of its share."""
    from scipy.special import ndtr, ndtri

    found = []
    for (name, prior), value in zip(priors.items(), parameters, strict=True):
        ends = np.zeros(2)  # of the z that give this value, by bisection
        for step in FURTHEST / 2 ** np.arange(1, 54):
            left, right = _quantiles(prior, ends)
            ends += np.where([left < value, right <= value], step, -step)
        found.append(ndtri(ndtr(ends).mean()))
        low, back, high = _quantiles(prior, np.array([-1, found[-1], 1]))
        if not abs(back - value) <= 1e-3 * (high - low) + 1e-9 * abs(value):
            raise ValueError(
                f"The prior of {name} rules out {value:g}, so a search cannot start there. Widen "
                "the prior, or start elsewhere."
            )
    return np.array(found)
