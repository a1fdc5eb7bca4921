"""A few episodes of a job, which show later whether an environment still poses its task.

That decides whether a job may resume, whether a worker's results count, and whether a saved run is
reused. The best episode and the worst meet the prizes and the penalties. A sample of the others,
which thins out as the job goes on, meets the rest.
"""

import gc
import math
import pickle
import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rlbayes.policies.policy import BasePolicy
from rlbayes.rollouts.simulator import Batch, Episodes, Simulator

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
REPLAYS = 30  # that must all agree with each other, before a job is refused


class Witness(NamedTuple):
    """One episode: what fixes it, and what came of it."""

    parameters: np.ndarray
    key: np.ndarray
    deterministic: bool
    total: float
    length: int
    cut: int = 0

    @classmethod
    def of(cls, batch: Batch, first: int, part: Episodes, at: int) -> "Witness":
        """Episode `at` of a part that begins with the batch's job `first`."""
        job, keys = first + at, batch.keys
        theta, key = batch.parameters[job // keys.shape[1]], keys.flat[job % keys.size]
        outcome = float(part.returns[at]), int(part.lengths[at])
        return cls(theta.copy(), np.array([[key]]), batch.deterministic, *outcome, batch.cut)

    def replayed(self, simulator: Simulator, policy: BasePolicy) -> tuple[float, int]:
        """The return and the length that it has now, in this process. Its steps are not counted."""
        batch = Batch(policy, self.parameters[None], self.key, self.deterministic, cut=self.cut)
        (played,) = simulator.aside().play(batch, range(1))
        return played.returns.item(), played.lengths.item()

    def agrees(self, outcome: tuple[float, int]) -> bool:
        return outcome[1] == self.length and math.isclose(outcome[0], self.total, rel_tol=1e-6)


def extremes(known: list[Witness], batch: Batch, first: int, part: Episodes) -> list[Witness]:
    """The worst episode and the best, among those `known` and those of `part`."""
    low, high = int(part.returns.argmin()), int(part.returns.argmax())
    worst = known[0] if known and known[0].total <= part.returns[low] else None
    best = known[1] if known and known[1].total >= part.returns[high] else None
    return [
        worst or Witness.of(batch, first, part, low),
        best or Witness.of(batch, first, part, high),
    ]


def sample(batch: Batch, first: int, part: Episodes, earlier: int) -> list[Witness]:
    """The episodes of `part` whose numbers are squares, if so many came before it."""
    roots = range(math.isqrt(earlier) + 1, math.isqrt(earlier + len(part.lengths)) + 1)
    return [Witness.of(batch, first, part, root**2 - earlier - 1) for root in roots]


def all_agree(witnesses: Iterable[Witness], simulator: Simulator, policy: BasePolicy) -> bool:
    """Whether each of the episodes comes out as it did."""
    return all(witness.agrees(witness.replayed(simulator, policy)) for witness in witnesses)


def shows_another_task(witness: Witness, simulator: Simulator, policy: BasePolicy) -> bool:
    """Whether the episode steadily comes out otherwise. Noise that no seed fixes would not."""
    if witness.agrees(outcome := witness.replayed(simulator, policy)):
        return False
    # Rare noise seldom changes the outcome, but it leaves some generator further on each time.
    found = (each for each in gc.get_objects() if type(each) in GENERATORS)
    states = pickle.dumps(generators := list(found))
    replays = (witness.replayed(simulator, policy) for _ in range(REPLAYS))
    return all(each == outcome and pickle.dumps(generators) == states for each in replays)
