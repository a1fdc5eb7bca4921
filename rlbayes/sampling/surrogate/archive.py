"""The policies that the surrogate plays, and two mean returns for each."""

from typing import NamedTuple

import numpy as np

from rlbayes.checks import episode_keys
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator
from rlbayes.sampling.moves import Gaussian

GROUP = 4  # policies on common random numbers. Larger groups would meet fewer kinds of episode.
FEWEST_GROUPS, MOST_GROUPS = 16, 1536  # in a round
MOST_EPISODES = 4096  # for each member
FEWEST_EVENTS = 10  # groups with an unusual return, for a fit to learn from


class Archive(NamedTuple):
    """A row for each group."""

    points: np.ndarray  # (group, member, parameter)
    halves: np.ndarray  # (group, member, 2): the mean return over each half of its episodes
    drawn: np.ndarray  # (group, member): the log likelihood it was drawn under; NaN if it explores
    episodes: np.ndarray  # for each member
    round: np.ndarray

    @classmethod
    def empty(cls, size: int) -> "Archive":
        tables = np.empty((0, GROUP, size)), np.empty((0, GROUP, 2)), np.empty((0, GROUP))
        return cls(*tables, np.empty(0, int), np.empty(0, int))

    def joined(self, other: "Archive") -> "Archive":
        return Archive(*map(np.concatenate, zip(self, other, strict=True)))

    def rows(self, which: np.ndarray | slice) -> "Archive":
        return Archive(*(column[which] for column in self))

    @property
    def returns(self) -> np.ndarray:
        return self.halves.mean(axis=2)

    @property
    def explores(self) -> np.ndarray:
        """For each group, whether it is made of exploration points, and not of draws."""
        return np.isnan(self.drawn[:, 0])

    @property
    def is_flat(self) -> bool:
        """Whether all the returns are the same, but in a few groups."""
        usual = np.median(self.halves) if self.halves.size else 0
        return (self.halves != usual).any(axis=(1, 2)).sum() < FEWEST_EVENTS

    def samples(self) -> "Archive":
        return self.rows(~self.explores)

    def latest(self) -> "Archive":
        """The last round, or as many more groups as make a fair sample."""
        return self.rows(slice(-max((self.round == self.round[-1]).sum(), 64), None))

    def noise(self) -> tuple[float, float]:
        """One episode's variance: the part that is each policy's own, and the part they share."""
        errors = np.diff(self.halves)[..., 0] * np.sqrt(self.episodes / 4)[:, None]
        own = errors.var(axis=1, ddof=1).mean()
        return own, max((errors.mean(axis=1) ** 2).mean() - own / GROUP, 0)

    def played(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> "Archive":
        """These groups of one round, with `halves` filled in."""
        groups, episodes = len(self.points), int(self.episodes[0])
        keys = episode_keys(rng, episodes, groups)
        returns = simulator.run(policy, self.points.swapaxes(0, 1), keys).returns
        halves = returns.reshape(GROUP, groups, 2, episodes // 2).mean(axis=3)
        return self._replace(halves=halves.swapaxes(0, 1))


def round_size(episodes: float, fewest_points: int, noise: float) -> tuple[int, int]:
    """Split a round's episodes into (groups, episodes for each member).

    `noise` is one episode's variance in the log likelihood. Each policy should be measured to
    within about 1, so that cross-validation can tell misfit from noise.
    """
    points = np.clip(episodes / max(noise / 2, 2), fewest_points, GROUP * MOST_GROUPS)
    each = 2 * round(np.clip(episodes / points, 2, min(2 + 30 * noise, MOST_EPISODES)) / 2)
    return int(np.clip(episodes / each / GROUP + 1, FEWEST_GROUPS, MOST_GROUPS)), each


def design(
    draws: np.ndarray,
    log_likelihoods: np.ndarray,
    modes: np.ndarray,
    candidates: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """An archive's `points` and `drawn`: the draws, with exploration points in some groups.

    Draws alone could never show that the fit is too low somewhere. So two groups in seven are
    thrown beyond them, or go to a mode or a candidate.
    """
    count = len(draws) // GROUP
    beyond = _thrown(draws, rng.uniform(0, 1.5, len(draws)), rng)
    for number, mode in enumerate(modes, 2):  # the modes get the larger share
        is_there = rng.random(len(draws)) < 1.5 / number
        beyond[is_there] = _thrown(mode, rng.random(is_there.sum()) ** 2, rng)
    if len(candidates):
        beyond[::GROUP] = rng.choice(candidates, count)
    explores = np.arange(count) % 7 >= (4 if len(modes) else 5)
    points = np.where(explores.repeat(GROUP)[:, None], beyond, draws).reshape(count, GROUP, -1)
    return points, np.where(explores[:, None], np.nan, log_likelihoods.reshape(count, GROUP))


def _thrown(points: np.ndarray, reaches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some of `points`, each moved at random by its reach times their standard deviation."""
    shape, count = Gaussian.fit(points, 1.0), len(reaches)
    offsets = shape.colour(rng.standard_normal((count, points.shape[1]))) - shape.mean
    return rng.choice(points, count) + reaches[:, None] * offsets
