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
AT_ONCE = 3  # steps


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
    if journal.settings.is_frugal and journal.rows:  # its episodes differ in length
        return journal.settings.doubt(journal.position.state)
    if len(journal.rows) < 3 or not journal.settings.is_judged_by_returns(journal.position.state):
        return None
    if doubt := _ends_at_once(journal) or journal.settings.doubt(journal.position.state):
        return doubt
    if journal.start.is_trained:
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
    rises = (_has_risen(columns[0], column) for column in columns)
    if columns and len(columns[0]) >= 10 and not any(rises):
        return (
            f"The returns never rose clearly above where {name} began, though their noise can hide "
            'a rise. Check with rb.evaluate. Then give it more steps, try policy="mlp" or another '
            "method, or search for better settings with rb.tune."
        )
    return None


def _ends_at_once(journal: Journal) -> str | None:
    """Where steps cost, it is a local optimum to fail as soon as possible."""
    steps, episodes = (np.diff(journal.column(name)) for name in ("steps", "episodes"))
    lengths = steps[episodes > 0] / episodes[episodes > 0]
    if not len(lengths):
        return None
    late = np.median(lengths[-max(len(lengths) // 10, 1) :])
    longest = max([lengths.max(), *(witness.length for witness in journal.witnesses)])
    if late > AT_ONCE or longest < 5 * late or journal.column("mean_return")[-1] >= 0:
        return None
    return (
        f"{journal.settings.name} ends its episodes at once, at step {late:.2g}, where some have "
        f"lasted {longest:.0f}. If that is a failure, it costs too little beside going on: "
        "raise its penalty, pay for each step, or narrow make_policy's action_ranges."
    )


def _has_risen(first: np.ndarray, returns: np.ndarray) -> bool:
    """Whether the second half of `returns` is clearly above the `first` 1, 2, 4, ... iterations.

    The noise is that of the second half, which the rise itself does not inflate.
    """
    late = returns[len(returns) // 2 :]
    noise, late_noise = (np.diff(x[len(x) // 2 :]).std() / math.sqrt(2) for x in (first, returns))
    early = [first[: 2**k] for k in range(int(math.log2(len(first))))]
    return any(
        late.mean() - part.mean()
        > 2.5 * math.sqrt(noise**2 / len(part) + late_noise**2 / len(late))
        for part in early
    )
