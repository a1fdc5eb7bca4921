"""Estimates that several chapters make, each with a 95% interval."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import stats as scipy_stats

from booktools.verdicts import Check
from rlbayes import stats
from rlbayes.stats import Estimate


def mean(scores: Any, level: float = 0.95) -> Estimate:
    """The mean, with a bootstrap interval."""
    return stats.bootstrap(np.mean, scores, level=level)


def _sd(scores: Any, axis: int) -> Any:
    return np.std(scores, axis=axis, ddof=1)


def sd(scores: Any) -> Estimate:
    """The standard deviation over seeds, with a bootstrap interval."""
    return stats.bootstrap(_sd, scores)


def sd_gap(first: Any, second: Any) -> Estimate:
    """The first sample's standard deviation less the second's."""
    return stats.bootstrap(lambda a, b, axis: _sd(a, axis) - _sd(b, axis), first, second)


def gap(first: Any, second: Any, level: float = 0.95) -> Estimate:
    """The first mean less the second, with Welch's interval."""
    return stats.welch(first, second, level)[0]


def ratio(first: Any, second: Any) -> Estimate:
    """The first mean over the second."""
    return stats.bootstrap(lambda a, b, axis: a.mean(axis) / b.mean(axis), first, second)


def share(successes: Any) -> Estimate:
    """The share of True, with Wilson's interval."""
    count, total = int(np.sum(successes)), len(successes)
    ends = scipy_stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(ends.low), float(ends.high))


def leads(
    scores: Mapping[str, Any], pairs: Iterable[tuple[str, str]], margin: float
) -> list[Check]:
    """Checks that each first method's score exceeds the second's by more than `margin`.

    The intervals are widened so that all of them hold together with 95% confidence.
    """
    pairs = list(pairs)
    level = 1 - 0.05 / len(pairs)
    return [
        Check(f"{a} − {b}", gap(scores[a], scores[b], level), above=margin, seeds=len(scores[a]))
        for a, b in pairs
    ]


def pairwise_rows(scores: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`stats.pairwise`, as rows to show."""
    return [
        {
            "pair": f"{row['first']} − {row['second']}",
            "difference": Estimate(row["difference"], row["low"], row["high"]),
            "chance first is higher": row["improvement"],
            "p, after Holm": row["p_holm"],
        }
        for row in stats.pairwise(scores).to_dict("records")
    ]
