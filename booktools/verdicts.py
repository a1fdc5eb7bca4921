"""From intervals to verdicts. A claim is a list of checks, and must pass every one."""

import html
import math
from typing import NamedTuple

from rlbayes.stats import Estimate

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"


class Check(NamedTuple):
    """A measured quantity, and the range in which the claim puts it."""

    name: str
    estimate: Estimate
    above: float | None = None
    below: float | None = None
    seeds: int = 0  # behind the estimate; 0 if it is exact

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.above, self.below
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def outcome(self) -> str:
        (low, high), (_, first, last) = self.bounds, self.estimate
        if not all(map(math.isfinite, self.estimate)):
            raise ValueError(f"The check {self.name!r} has no finite estimate: {self.estimate}.")
        if low < first and last < high:
            return REPRODUCED
        return NOT_REPRODUCED if last <= low or first >= high else INCONCLUSIVE

    @property
    def seeds_needed(self) -> float:
        """The seeds at which the interval would clear the bounds, if the estimate stayed put."""
        value, first, last = self.estimate
        ratios = [
            (last - value if bound > value else value - first) / max(abs(bound - value), 1e-12)
            for bound in self.bounds
        ]
        return max(self.seeds * max(ratios) ** 2, self.seeds + 1)

    @property
    def rule(self) -> str:
        if self.above is not None and self.below is not None:
            return f"{self.above:g} to {self.below:g}"
        return f"above {self.above:g}" if self.below is None else f"below {self.below:g}"


def decide(checks: list[Check]) -> str:
    """One failed check sinks a claim. Otherwise, one open check leaves it open."""
    outcomes = {check.outcome for check in checks}
    return next(word for word in (NOT_REPRODUCED, INCONCLUSIVE, REPRODUCED) if word in outcomes)


def badge(checks: list[Check], is_quick: bool) -> str:
    """The verdict as HTML, with the seeds that would settle an open one."""
    word = decide(checks)
    text = f'<strong class="verdict verdict-{word.split()[0]}">{word}</strong>'
    if word == INCONCLUSIVE:
        still_open = [check for check in checks if check.outcome == INCONCLUSIVE]
        failing = [c for c in still_open if not c.bounds[0] < c.estimate.value < c.bounds[1]]
        needed = (min if failing else max)(c.seeds_needed for c in failing or still_open)
        count = "over 100,000" if needed > 1e5 else f"about {math.ceil(needed):,}"
        text += f" ({count} seeds would settle it)"
    return text + " <em>(quick scale: a smoke run, not evidence)</em>" * is_quick


def number(estimate: Estimate) -> str:
    """An estimate with its interval, unless it is exact."""
    value, low, high = (f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}" for x in estimate)
    return value if estimate.low == estimate.high else f"{value} [{low}, {high}]"


def table(checks: list[Check]) -> str:
    """The checks as an HTML table."""
    words = {REPRODUCED: "holds", NOT_REPRODUCED: "fails", INCONCLUSIVE: "open"}
    rows = [(c.name, c.rule, number(c.estimate), words[c.outcome]) for c in checks]
    head = "".join(f"<th>{name}</th>" for name in ("check", "claim", "ours [interval]", "result"))
    body = "".join(
        "<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>" for row in rows
    )
    return f'<div class="results"><table><thead><tr>{head}</tr></thead>{body}</table></div>'
