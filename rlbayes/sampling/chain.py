"""A Markov chain whose proposals are fixed: all that adapts has done so in the warm-up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlbayes.rollouts.simulator import Simulator
from rlbayes.sampling import moves
from rlbayes.sampling.moves import Shape
from rlbayes.sampling.population import Population
from rlbayes.sampling.target import Noise, Target


class Chain(NamedTuple):
    """What a warmed-up population has taught about how to move."""

    target: Target
    shape: Shape
    steps: np.ndarray
    shares: np.ndarray
    episodes: int
    thin: int

    @classmethod
    def of(cls, population: Population, thin: int) -> "Chain":
        target = population.target
        shape = Shape.of(population.points, population.values, target.prior_scale)
        return cls(target, shape, population.steps, population.shares, population.episodes, thin)

    def draws(
        self, start: np.ndarray, simulator: Simulator, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, Noise]]:
        """Every `thin`-th point, each with the noise seen so far."""
        point, seen, edges = start[None], Noise(), self.shares.cumsum()[:-1]
        while True:
            for kind in edges.searchsorted(rng.random(self.thin)):
                step, scale = self.steps[kind], self.target.prior_scale
                proposed = moves.propose(point, kind, step, self.shape, scale, rng)
                point, _, _, noise = moves.move(
                    point, proposed, self.target, simulator, 1.0, self.episodes, rng
                )
                seen = seen.plus(noise)
            yield point[0], seen
