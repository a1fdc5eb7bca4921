"""A look at a finished run: whether it learned, and whether it beat the policy it started from."""

import math
from contextlib import suppress

import numpy as np

from rlbayes import checks
from rlbayes.algorithms.comparing import pairs
from rlbayes.experiments.journal import Journal, Review
from rlbayes.rollouts.simulator import OutOfSteps, Simulator
from rlbayes.sampling.base import rough

RETURNS = "mean_return", "best_return"


def reserve(length: float, steps: float, share: float = 0.25) -> float:
    """The steps for `against_start` in a run of so many: 64 pairs of episodes, or a twentieth.

    Under a cap, it is at most this share of them, unless that would not pay for one pair.
    """
    return max(min(128 * length, share * steps), steps / 20, 2 * length)


def against_start(journal: Journal, simulator: Simulator, earlier: Review | None) -> Review:
    """Play the last policy and the first in pairs, until one is clearly better or the steps end.

    The one that is ahead is kept. With no steps for a pair, any `earlier` verdict stands.
    """
    progress, state, _, _ = journal.position
    rng, found = checks.generator(journal.seed, checks.Stream.REVIEW, progress.iteration), None
    with suppress(OutOfSteps):
        for found in pairs(simulator, journal.start, state.parameters, journal.start.members, rng):
            if found.is_clear():
                break
    if found is None:
        return (earlier or Review(0, None, None, True))._replace(steps=simulator.steps)
    return Review(simulator.steps, float(found.old.mean()), float(found.new.mean()), found.gain < 0)


def complaint(journal: Journal) -> str | None:
    """What to tell the user about a run that has not improved its policy."""
    name, review, (done, _, _, unfinished) = journal.settings.name, journal.review, journal.position
    if unfinished and unfinished.lacking and not done.iteration:
        return (
            f"The steps ran out before {name} had finished an iteration, so it has learned nothing "
            f"yet. The iteration lacks about {rough(unfinished.lacking)} steps, or more. Go on "
            "with rb.resume, raise steps, or give the method fewer episodes an iteration."
        )
    if review and review.keeps_start:
        verdict = "had too few steps left to compare its policy with yours"
        if review.start_return is not None:
            verdict = (
                f"made the policy worse: {review.start_return:.4g} became {review.final_return:.4g}"
            )
        return (
            f"{name} {verdict}. So run.policy is the one that you gave, and the other is "
            "run.last_iterate. To refine a good policy, take smaller steps: lower the method's "
            "learning_rate, prior_scale or proposal_scale."
        )
    if journal.start.is_trained or len(journal.rows) < 3:
        return None
    columns = [journal.column(column) for column in RETURNS if column in journal.columns]
    if columns and np.ptp(columns) == 0:
        return (
            f"The returns never varied from {columns[0][0]:.4g}, so {name} had nothing to learn "
            'from. Shape the reward, lengthen the episodes, or search more widely: "smc" with more '
            "steps finds sparse rewards most often."
        )
    if "refreshed" in journal.columns:  # estimates from stored episodes rise by overfitting alone
        columns = [column[journal.column("refreshed")] for column in columns]
    if columns and len(columns[0]) >= 10 and not any(map(_has_risen, columns)):
        return (
            f"The returns never rose clearly above where {name} began. Give it more steps, try "
            'policy="mlp" or another method, or search for better settings with rb.tune.'
        )
    return None


def _has_risen(returns: np.ndarray) -> bool:
    """Whether the last quarter is clearly above the first 1, 2, 4, ... iterations."""
    late = returns[-max(len(returns) // 4, 3) :]
    noise = np.diff(returns).std() / math.sqrt(2)
    early = [returns[: 2**k] for k in range(int(math.log2(len(returns))))]
    return any(
        late.mean() - part.mean() > 2.5 * noise * math.sqrt(1 / len(part) + 1 / len(late))
        for part in early
    )
