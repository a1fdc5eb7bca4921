"""How large a continuous action should be. Its bounds may be generous, or stand for infinity.

Play noise around rest, and the same noise with its sign changed, and compare each step's reward
with that at rest. Small noise gains at some steps about what it loses at others. Noise that is far
too large loses at nearly all of them.
"""

import numpy as np

from rlbayes import checks
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

RATIO = 4.0  # between one size of noise and the next
SMALLEST, LARGEST = 1e-7, 1e12
LARGEST_BLIND = 1000.0  # where there is no bound, and no size has yet changed a reward
LEAST_GAIN = 0.25  # for each unit that is lost
TRIAL_STEPS, SHORT, LONG = 96, 32, 512  # in a trial, and in each of its episodes
# Bounds this small have been normalised by someone who knows the task. They stand, unless noise
# within them is worse than rest by this factor.
NORMALISED, RUINOUS = 4.0, 10.0


class Trials:
    """Noise on one component of the action, while the others have the `background` sds."""

    def __init__(
        self, simulator: Simulator, policy: Policy, component: int, background: np.ndarray, cut: int
    ) -> None:
        self.simulator, self.policy, self.component = simulator, policy, component
        self.background, self.cut = background, cut
        keys = checks.episode_keys(checks.generator(2, checks.Stream.POLICY), 32)
        tables: list[np.ndarray] = []
        self.lengths = np.zeros(0)  # of the latest episodes, and their rewards less those at rest
        self.changes, self.steps_at_rest = np.zeros(()), 0
        while self.steps_at_rest < TRIAL_STEPS and len(tables) < keys.size:
            tables.append(self._rewards(0.0, keys[:, len(tables), None]))
            self.steps_at_rest += self.lengths.sum()
        self.keys, self.at_rest = keys[:, : len(tables)], np.vstack(tables)

    def _rewards(self, size: float, keys: np.ndarray) -> np.ndarray:
        """A row an episode, with zeros after its end."""
        seen, taken, sds = self.policy.observations, self.policy.actions, self.background.copy()
        sds[self.component] = size
        ranges = taken.rest[:, None] + np.outer(sds, [-2, 2])  # a new policy's σ is a quarter of it
        noise = Policy("linear", seen.space, taken.space, action_ranges=ranges)
        played = self.simulator.run(noise, noise.members, keys, trace=True, cut=self.cut)
        table, self.lengths = np.zeros((keys.size, self.cut)), played.lengths
        for row, rewards in zip(table, played.split(played.rewards), strict=True):
            row[: len(rewards)] = rewards[: self.cut]
        return table

    def _changes(self, size: float) -> np.ndarray:
        """To each step's reward. Costs that are escaped by ending sooner are no gain."""
        changes = self._rewards(size, self.keys) - self.at_rest
        changes[abs(changes) < 1e-6 * abs(self.at_rest)] = 0  # rounding
        return np.where(np.arange(self.cut) < self.lengths.T, changes, changes.clip(None, 0))

    def helps(self, size: float) -> bool:
        """Whether noise with this sd gains enough.

        Past a limit inside the environment, it does nothing that the last size did not.
        """
        last = self.changes
        self.changes = np.array([self._changes(size), self._changes(-size)])
        is_new = abs(self.changes - last).sum() > 0.6 * abs(last).sum()
        return is_new and self.gain > LEAST_GAIN * (self.gain - self.changes.sum())

    @property
    def gain(self) -> float:
        """What the latest noise gained, at the steps where it did."""
        return float(self.changes.clip(0).sum())

    @property
    def is_ruinous(self) -> bool:
        """Whether the latest noise lost far more than rest earns or costs, or ended far sooner."""
        is_costly = -self.changes.mean() > RUINOUS * abs(self.at_rest).mean()
        return is_costly or self.steps_at_rest > RUINOUS * self.lengths.sum()

    def largest(self, size: float, enough: float) -> float:
        """Raise a size that helps, for as long as it does, and gains more."""
        best = self.gain
        while size < enough and self.helps(RATIO * size) and self.gain > best:
            size, best = RATIO * size, self.gain
        return size

    def found(self, size: float, enough: float, blind: float) -> float:
        """The largest size that helps, or 0, by a search from `size`.

        While nothing changes, the search goes up to `blind`. While noise hurts, it goes down.
        """
        first, is_helpful = size, self.helps(size)
        while not self.changes.any() and size < blind:
            size *= RATIO
            is_helpful = self.helps(size)
        if is_helpful:
            return self.largest(size, enough)
        while self.changes.any() and SMALLEST < size <= first:
            size /= RATIO
            if self.helps(size):
                return size
        return 0.0


def _useful_size(
    simulator: Simulator, policy: Policy, component: int, background: np.ndarray
) -> float:
    """The sd of the noise for one component. It is 0 if unknown, and infinite if the bounds do."""
    taken, task = policy.actions, (simulator, policy, component, background)
    reach = np.maximum(taken.high - taken.rest, taken.rest - taken.low)[component]
    first, enough, trials = min(reach / 2, 1.0), min(reach / 6, LARGEST), Trials(*task, SHORT)
    if reach <= NORMALISED:
        trials.helps(first)
        if not trials.is_ruinous:
            return np.inf
        first /= RATIO
    size = trials.found(first, enough, enough if enough < LARGEST else LARGEST_BLIND)
    if size < enough and trials.lengths.max() == SHORT:  # more may show later in an episode
        if size:
            size = Trials(*task, LONG).largest(size, enough)
        elif not (trials.changes.any() or background.any()):
            size = Trials(*task, LONG).found(first, enough, 0)
    return np.inf if size >= reach / 6 else size


def useful_ranges(simulator: Simulator, policy: Policy, given: np.ndarray) -> np.ndarray:
    """`given`, with (low, high) in place of NaN for each component whose rewards give a scale.

    Each is tried with the others at rest. But a price matters only if something is sold, so any
    that shows no scale is tried again with noise on the others.
    """
    taken, ranges = policy.actions, given.copy()
    for is_noisy in (False, True) if len(ranges) > 1 else (False,):
        for j in np.flatnonzero(np.isnan(ranges[:, 0])).tolist():
            background = is_noisy * np.nan_to_num(np.ptp(ranges, axis=1) / 4, nan=1.0)
            size = _useful_size(simulator, policy, j, background)
            if size == np.inf:
                ranges[j] = taken.low[j], taken.high[j]
            elif size:  # a new policy then plays the noise that helped
                ranges[j] = taken.rest[j] - 2 * size, taken.rest[j] + 2 * size
    return ranges
