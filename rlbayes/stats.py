"""Statistics for comparing methods, from one score a seed. SciPy does the work."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Estimate",
    "bootstrap",
    "final_returns",
    "holm",
    "interquartile_mean",
    "pairwise",
    "probability_of_improvement",
    "summary",
    "welch",
]


class Estimate(NamedTuple):
    """A value, and the ends of its confidence interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return "{} [{}, {}]".format(*(format(number, spec or ".3g") for number in self))


def _scores(values: ArrayLike) -> np.ndarray:
    scores = np.asarray(values, float)
    if scores.ndim != 1 or len(scores) < 2 or not np.isfinite(scores).all():
        raise ValueError(f"A sample must be two or more finite scores, one a seed. Got {scores}.")
    return scores


def bootstrap(statistic: Callable[..., Any], *samples: ArrayLike, level: float = 0.95) -> Estimate:
    """A percentile interval for `statistic(*samples, axis=-1)`, from 4,000 seeded resamples.

    >>> f"{bootstrap(np.mean, [1, 2, 3, 4]):.2f}"
    '2.50 [1.50, 3.50]'
    """
    from scipy import stats

    data = [_scores(sample) for sample in samples]
    ends = stats.bootstrap(
        data,
        statistic,
        n_resamples=4000,
        batch=500,
        vectorized=True,
        confidence_level=level,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(float(statistic(*data, axis=-1)), float(ends.low), float(ends.high))


def interquartile_mean(scores: ArrayLike, axis: int = -1) -> Any:
    """The mean of the middle half of the scores."""
    from scipy import stats

    return stats.trim_mean(scores, 0.25, axis=axis)


def probability_of_improvement(first: ArrayLike, second: ArrayLike, axis: int = -1) -> Any:
    """The chance that a run of the first method beats a run of the second. A tie counts half."""
    from scipy import stats

    wins = stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic
    return wins / (np.shape(first)[axis] * np.shape(second)[axis])


def welch(first: ArrayLike, second: ArrayLike, level: float = 0.95) -> tuple[Estimate, float]:
    """The difference of the means with its interval, and the two-sided p of Welch's test."""
    from scipy import stats

    a, b = _scores(first), _scores(second)
    difference = float(a.mean() - b.mean())
    if np.ptp(a) == np.ptp(b) == 0:
        return Estimate(difference, difference, difference), float(difference == 0)
    with warnings.catch_warnings():  # one constant sample is fine, though SciPy warns of it
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        test = stats.ttest_ind(a, b, equal_var=False)
    return Estimate(difference, *map(float, test.confidence_interval(level))), float(test.pvalue)


def holm(p_values: ArrayLike) -> np.ndarray:
    """p-values adjusted by Holm's method, so that any false alarm at all has at most that chance.

    >>> holm([0.01, 0.04, 0.03])
    array([0.03, 0.06, 0.06])
    """
    p = np.asarray(p_values, float)
    order = p.argsort()
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def final_returns(table: "pd.DataFrame") -> dict[str, np.ndarray]:
    """Each algorithm's last test return on each seed, from the table of `compare`."""
    last = table.groupby(["algorithm", "seed"], sort=False).tail(1)
    if (failed := last["test_return"].isna()).any():
        raise ValueError(
            f"{failed.sum()} runs failed, and leaving them out would flatter their algorithms. "
            "Fix them, or give them a score with table.fillna({'test_return': ...})."
        )
    groups = last.groupby("algorithm", sort=False)["test_return"]
    return {str(label): group.to_numpy() for label, group in groups}


def _labelled(results: Any) -> Mapping[str, ArrayLike]:
    return results if isinstance(results, Mapping) else final_returns(results)


def summary(results: "pd.DataFrame | Mapping[str, ArrayLike]") -> "pd.DataFrame":
    """Each method's mean and interquartile mean, with 95% bootstrap intervals.

    Args:
        results: The table of `compare`, or scores by label.
    """
    import pandas as pd

    rows = {
        label: (np.size(x), *bootstrap(np.mean, x), *bootstrap(interquartile_mean, x))
        for label, x in _labelled(results).items()
    }
    columns = ["seeds", "mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def pairwise(results: "pd.DataFrame | Mapping[str, ArrayLike]") -> "pd.DataFrame":
    """For each pair of methods: Welch's test, Holm's correction, and the chance of improvement."""
    import pandas as pd

    rows = []
    for (first, a), (second, b) in itertools.combinations(_labelled(results).items(), 2):
        difference, p = welch(a, b)
        rows.append((first, second, *difference, float(probability_of_improvement(a, b)), p))
    columns = ["first", "second", "difference", "low", "high", "improvement", "p"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=holm(table["p"]))
