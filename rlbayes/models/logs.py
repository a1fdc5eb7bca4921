"""The rows that a model learns from."""

from typing import Any, NamedTuple

import numpy as np

from rlbayes.rollouts.simulator import Episodes


class Log(NamedTuple):
    """A row holds what was seen, what was then done, and the reward for that."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    goes_on: np.ndarray  # whether the action is known, and the next row is one step later
    is_first: np.ndarray  # of an episode
    is_terminal: np.ndarray

    @classmethod
    def of(cls, played: Episodes, actions: np.ndarray, start: Any = 0) -> "Log":
        """Traced episodes, each with a row for its last observation. Categories count from 0."""
        ends = played.lengths.cumsum()
        observations = np.insert(played.observations, ends, played.last_observations, axis=0)
        actions = np.insert(actions.reshape(ends[-1], -1).astype(float), ends, np.nan, axis=0)
        is_last = np.insert(np.zeros(ends[-1], bool), ends, True)
        is_terminal = np.insert(np.zeros(ends[-1], bool), ends, played.terminated.ravel())
        rewards = np.insert(played.rewards, ends, np.nan)
        flags = ~is_last, np.roll(is_last, 1), is_terminal
        return cls(observations - start, actions, rewards, *flags)

    def joined(self, later: "Log") -> "Log":
        return Log(*map(np.concatenate, zip(self, later, strict=True)))

    @property
    def is_seen(self) -> np.ndarray:
        return ~np.isnan(self.observations).any(axis=1)

    @property
    def is_linked(self) -> np.ndarray:
        """Whether a row is whole, and the next shows what came of it."""
        return self.goes_on & self.is_seen & np.roll(self.is_seen, -1) & ~np.isnan(self.rewards)

    @property
    def starts(self) -> np.ndarray:
        """Each episode's first row that is linked."""
        linked = np.flatnonzero(self.is_linked)
        return linked[np.diff(self.is_first.cumsum()[linked], prepend=0) > 0]

    @property
    def time_limit(self) -> int:
        """The greatest length, if so many episodes terminate there that it must be one. Or 0."""
        lengths = self.lengths
        ended = lengths[self.is_terminal[np.roll(self.is_first, -1)]]
        return int(lengths.max()) * int(np.sum(ended == lengths.max()) >= max(2, len(ended) / 3))

    @property
    def is_end(self) -> np.ndarray:
        """Whether each row is terminal for a reason other than the time."""
        at_limit = (self.lengths == self.time_limit).repeat(self.lengths + 1)
        return self.is_terminal & ~at_limit

    @property
    def lengths(self) -> np.ndarray:
        """The steps in each episode."""
        return np.diff(np.flatnonzero(self.is_first), append=len(self.is_first)) - 1

    @property
    def ages(self) -> np.ndarray:
        """For each row, how many rows lead up to it with no gap."""
        rows = np.arange(len(self.rewards))
        return rows - np.maximum.accumulate(rows * ~np.roll(self.is_linked, 1))
