"""A few episodes of a job, which show later whether an environment still poses its task.

That decides whether a job may resume, whether a worker's results count, and whether a saved run is
reused. The best episode and the worst are kept, because they meet the prizes and the penalties.
"""

import inspect
import math
import pickle
import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rlbayes.policies.policy import BasePolicy
from rlbayes.rollouts.gymnasium_path import layers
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

    @classmethod
    def of(cls, batch: Batch, first: int, part: Episodes, at: int) -> "Witness":
        """Episode `at` of a part that begins with the batch's job `first`."""
        job, keys = first + at, batch.keys
        theta, key = batch.parameters[job // keys.shape[1]], keys.flat[job % keys.size]
        outcome = float(part.returns[at]), int(part.lengths[at])
        return cls(theta.copy(), np.array([[key]]), batch.deterministic, *outcome)

    def replayed(self, simulator: Simulator, policy: BasePolicy) -> tuple[float, int]:
        """The return and the length that it has now, in this process. Its steps are not counted."""
        batch = Batch(policy, self.parameters[None], self.key, self.deterministic)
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


def all_agree(witnesses: Iterable[Witness], simulator: Simulator, policy: BasePolicy) -> bool:
    """Whether each of the episodes comes out as it did."""
    return all(witness.agrees(witness.replayed(simulator, policy)) for witness in witnesses)


def shows_another_task(witness: Witness, simulator: Simulator, policy: BasePolicy) -> bool:
    """Whether the episode steadily comes out otherwise. Noise that no seed fixes would not."""

    def generators() -> bytes:
        """Their states, which show such noise even where it seldom changes the outcome."""
        members = (
            x for layer in layers(simulator.env) for _, x in inspect.getmembers_static(layer)
        )
        own = [each for each in members if isinstance(each, GENERATORS)]
        return pickle.dumps([own, np.random.get_state(), random.getstate()])

    if witness.agrees(outcome := witness.replayed(simulator, policy)):
        return False
    first = outcome, generators()
    return all((witness.replayed(simulator, policy), generators()) == first for _ in range(REPLAYS))
