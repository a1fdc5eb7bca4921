"""How large a continuous action should be. Its bounds may be generous, or stand for infinity.

Play noise around rest, and the same noise with its sign changed, and compare each step's reward
with that at rest. Small noise gains at some steps about what it loses at others. Noise that is far
too large loses at nearly all of them.
"""

import numpy as np

from rlbayes import checks
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

RATIO, MOST_TRIALS = 4.0, 12  # between one size and the next, and in either direction
LEAST_GAIN = 0.25  # for each unit that is lost
TRIAL_STEPS, SHORT, LONG = 96, 32, 512  # in a trial, and in each of its episodes
# Bounds this small have been normalised by someone who knows the task. They stand, unless noise
# within them is worse than rest by this factor.
NORMALISED, RUINOUS = 4.0, 10.0


class Trials:
    """Noise on one component of the action, with the others at rest."""

    def __init__(self, simulator: Simulator, policy: Policy, component: int, cut: int) -> None:
        self.simulator, self.policy, self.component, self.cut = simulator, policy, component, cut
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
        seen, taken = self.policy.observations, self.policy.actions
        ranges = np.column_stack([taken.rest, taken.rest])
        ranges[self.component] += -2 * size, 2 * size  # a new policy's σ is a quarter of the range
        noise = Policy("linear", seen.space, taken.space, action_ranges=ranges)
        played = self.simulator.run(noise, noise.members, keys, trace=True, cut=self.cut)
        table = np.zeros((keys.size, self.cut))
        table[np.arange(self.cut) < played.lengths.T] = played.rewards
        self.lengths = played.lengths
        return table

    def _changes(self, size: float) -> np.ndarray:
        """To each step's reward. Costs that are escaped by ending sooner are no gain."""
        changes = self._rewards(size, self.keys) - self.at_rest
        return np.where(np.arange(self.cut) < self.lengths.T, changes, changes.clip(None, 0))

    def helps(self, size: float) -> bool:
        """Whether noise with this sd gains enough.

        Past a limit inside the environment, it does nothing that the last size did not.
        """
        last = self.changes
        self.changes = np.array([self._changes(size), self._changes(-size)])
        is_new = abs(self.changes - last).sum() > 0.6 * abs(last).sum()
        return (
            is_new and self.changes.clip(0).sum() > LEAST_GAIN * -self.changes.clip(None, 0).sum()
        )

    @property
    def is_ruinous(self) -> bool:
        """Whether the latest noise lost far more than rest earns or costs, or ended far sooner."""
        is_costly = -self.changes.mean() > RUINOUS * abs(self.at_rest).mean()
        return is_costly or self.steps_at_rest > RUINOUS * self.lengths.sum()

    def largest(self, size: float, enough: float) -> float:
        """Raise a size that helps, for as long as it does."""
        for _ in range(MOST_TRIALS):
            if size >= enough or not self.helps(RATIO * size):
                break
            size *= RATIO
        return size


def useful_range(simulator: Simulator, policy: Policy, component: int) -> np.ndarray:
    """(low, high) for one component. Where the rewards give no scale, it is the policy's own."""
    taken, own = policy.actions, policy.actions.ranges[component]
    bounds, rest = np.array([taken.low, taken.high])[:, component], taken.rest[component]
    reach, trials = abs(bounds - rest).max(), Trials(simulator, policy, component, SHORT)
    size, enough = min(reach / 2, 1.0), reach / 6
    is_helpful = trials.helps(size)
    if reach <= NORMALISED and not trials.is_ruinous:
        return own
    if is_helpful:
        size = trials.largest(size, enough)
    else:
        smaller = size / RATIO ** np.arange(1, MOST_TRIALS)
        if not (size := next((x for x in smaller if trials.changes.any() and trials.helps(x)), 0)):
            return own
    if size < enough and trials.lengths.max() == SHORT:  # more may be needed later in an episode
        size = Trials(simulator, policy, component, LONG).largest(size, enough)
    return bounds if size >= enough else np.clip([rest - 2 * size, rest + 2 * size], *bounds)
