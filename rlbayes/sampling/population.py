"""Tempered sequential Monte Carlo: carry a population from the prior to the posterior.

The likelihood is raised to a power β that climbs from 0 to 1. Each stage raises it as far as the
weights allow, resamples, and moves the particles until they have forgotten their parents.
"""

import math
from typing import NamedTuple

import numpy as np

from rlbayes.algorithms.smc import inverse_temperature, resample
from rlbayes.sampling import moves
from rlbayes.sampling.moves import KINDS, Gaussian, Shape
from rlbayes.sampling.target import FEWEST_EPISODES, Noise, Target, penalised

KEEP = 0.6  # the share of the effective sample size that a stage leaves
ACCEPTANCE = 0.3  # what the step sizes adapt toward
LEAST_SHARE = 0.08  # of the moves of the best kind, that each other kind still gets
MOST_STAGES = 300
MOST_MOVES = 30  # in a stage before the last


class Population(NamedTuple):
    """Particles, and what has been learned about how to move them.

    A method's `origin` is the distribution that they follow at β = 0, if that is not the prior.
    """

    points: np.ndarray
    values: np.ndarray  # estimates of J/T
    beta: float = 0.0
    stages: int = 0
    log_mass: float = 0.0  # of the part of the posterior that they cover
    step_sizes: np.ndarray = np.ones(len(KINDS))
    jumps: np.ndarray = np.ones(len(KINDS))  # the mean squared jump of each kind of move
    noise: Noise = Noise()
    moves: int = 0  # that the last mixing took

    @classmethod
    def drawn(cls, origin: Gaussian, count: int, rng: np.random.Generator) -> "Population":
        return cls(origin.colour(rng.standard_normal((count, len(origin.mean)))), np.zeros(count))

    @property
    def shares(self) -> np.ndarray:
        """How often to use each kind of move: mostly the ones that have gone furthest."""
        merit = (self.jumps / (self.jumps.max() or 1)) ** 2 + LEAST_SHARE
        return merit / merit.sum()

    def episodes(self, most: int) -> int:
        """How many a move needs behind each estimate."""
        return self.noise.episodes(self.beta, most)

    def annealed(
        self, target: Target, rng: np.random.Generator, origin: Gaussian | None = None
    ) -> "Population":
        """After all the stages up to β = 1."""
        while self.beta < 1:
            self = self.tempered(target, rng, origin)
        return self

    def tempered(
        self, target: Target, rng: np.random.Generator, origin: Gaussian | None = None
    ) -> "Population":
        """After one stage: reweigh, resample and mix."""
        if self.stages == MOST_STAGES:
            raise ValueError(
                f"After {MOST_STAGES} stages the sampler had cooled only to a temperature of "
                f"{target.temperature / self.beta:.3g}. Use a higher temperature."
            )
        episodes = min(2 * FEWEST_EPISODES, target.max_episodes)
        while True:
            (samples,) = target.log_likelihoods(self.points[None], episodes, rng)
            ratios = samples + _prior_over_origin(self.points, target, origin)[:, None]
            rise = min(inverse_temperature(ratios.mean(axis=1), KEEP) or 1, 1 - self.beta)
            needed = Noise.of(samples).episodes(2 * rise, target.max_episodes)
            if needed <= episodes:
                break
            episodes = min(max(needed, 2 * episodes), target.max_episodes)
        log_weights = penalised(rise * ratios)
        survivors = resample(log_weights, rng)
        return self._replace(
            points=self.points[survivors],
            values=samples.mean(axis=1)[survivors],
            beta=1.0 if rise == 1 - self.beta else self.beta + rise,
            stages=self.stages + 1,
            log_mass=self.log_mass + np.logaddexp.reduce(log_weights) - math.log(len(survivors)),
        ).mixed(target, rng, 0.5, MOST_MOVES, origin)

    def burnt_in(self, target: Target, rng: np.random.Generator, most: int) -> "Population":
        """Mixed until the mean return has stopped drifting. If it never does, `moves` is `most`.

        Weights miss good policies that no particle has found yet, and only moves make up for that.
        """
        after = self.mixed(target, rng, 0.2, most)
        for _ in range(8):
            before, after = after, after.mixed(target, rng, 0.2, most)
            drift = abs(after.values.mean() - before.values.mean())
            error = after.values.std() * math.sqrt(2 / len(after.values))
            if after.moves == most or drift <= 1.5 * error + 1e-6:
                return after
        return after._replace(moves=most)

    def mixed(
        self,
        target: Target,
        rng: np.random.Generator,
        correlation: float,
        most: int,
        origin: Gaussian | None = None,
    ) -> "Population":
        """Moved until the return and each parameter correlate with their start below `correlation`.

        If that takes too long, `moves` is `most`.
        """
        (count, size), start = self.points.shape, self._standardised()
        chance = math.sqrt(math.log(size) / count)  # what the largest of many gains by chance
        for made in range(1, most):
            for half in np.array_split(np.arange(count), 2):
                self = self._moved(half, target, rng, origin)
            if (start * self._standardised()).mean(axis=0).max() < correlation + chance:
                return self._replace(moves=made)
        return self._replace(moves=most)

    def _moved(
        self, half: np.ndarray, target: Target, rng: np.random.Generator, origin: Gaussian | None
    ) -> "Population":
        """Move one half with proposals shaped by the other: a fit to itself would be biased."""
        old, scale = self.points[half], target.prior_scale
        shape = Shape.of(np.delete(self.points, half, 0), np.delete(self.values, half), scale)
        kinds = rng.choice(len(KINDS), len(half), p=self.shares)
        groups = [(kind, kinds == kind) for kind in np.unique(kinds)]
        proposals, log_ratios = np.empty_like(old), np.empty(len(old))
        for kind, mine in groups:
            proposed = moves.propose(old[mine], kind, self.step_sizes[kind], shape, scale, rng)
            proposals[mine], log_ratios[mine] = proposed
        before, after = (_prior_over_origin(x, target, origin) for x in (old, proposals))
        log_ratios += (1 - self.beta) * (before - after)
        points, values = self.points.copy(), self.values.copy()
        points[half], values[half], accepted, noise = moves.move(
            old, (proposals, log_ratios), target, self.beta, self.episodes(target.max_episodes), rng
        )

        distances = ((points[half] - old) ** 2 / (self.points.var(axis=0) + 1e-300)).mean(axis=1)
        sizes, jumps = self.step_sizes.copy(), self.jumps.copy()
        for kind, mine in groups:
            rate = min(mine.sum() / 40, 0.5)  # a few moves tell little
            jumps[kind] += rate * (distances[mine].mean() - jumps[kind])
            factor = math.exp(3 * rate * (accepted[mine].mean() - ACCEPTANCE))
            sizes[kind] = min(sizes[kind] * factor, 1.0)
        noise = self.noise.plus(noise, fading=math.exp(-len(half) / 1000))
        return self._replace(
            points=points, values=values, step_sizes=sizes, jumps=jumps, noise=noise
        )

    def including(
        self, modes: np.ndarray, target: Target, rng: np.random.Generator
    ) -> "Population":
        """With each mode's due share of the particles. A mode is given as some points on it.

        Another population is tempered from a Gaussian at each. All have estimated the mass that
        they cover, and they are merged in those proportions.
        """
        if not len(modes):
            return self
        parts, count = [self], len(self.points)
        for points in modes:
            for _ in range(2):  # from far away, tempering underestimates the mass
                origin = Gaussian.around(points, target.prior_scale, rng)
                part = Population.drawn(origin, count, rng).annealed(target, rng, origin)
                points = part.points
            parts.append(part)
        # Where two populations cover the same ground, they share it, so it is not counted twice.
        shapes, log_weights = [Gaussian.fit(part.points, target.prior_scale) for part in parts], []
        for own, part in enumerate(parts):
            claims = np.array([shape.log_density(part.points) for shape in shapes])
            log_weights.append(part.log_mass + claims[own] - np.logaddexp.reduce(claims))
        chosen = rng.permutation(resample(np.concatenate(log_weights), rng))[:count]
        return max(parts, key=lambda part: part.log_mass)._replace(
            points=np.concatenate([part.points for part in parts])[chosen],
            values=np.concatenate([part.values for part in parts])[chosen],
        )

    def retargeted(self, target: Target, count: int, rng: np.random.Generator) -> "Population":
        """`count` particles in no order, for a target that is near theirs and has no noise."""
        copies = np.arange(count) % len(self.points)
        values = target.log_likelihoods(self.points[None], 1, rng).ravel()
        chosen = copies[rng.permutation(resample((values - self.values)[copies], rng))]
        moved = self._replace(points=self.points[chosen], values=values[chosen])
        return moved.mixed(target, rng, 0.3, MOST_MOVES)

    def _standardised(self) -> np.ndarray:
        table = np.column_stack([self.points, self.values])
        sds = table.std(axis=0) + 1e-9 * abs(table).max(axis=0) + 1e-300
        return (table - table.mean(axis=0)) / sds


def _prior_over_origin(points: np.ndarray, target: Target, origin: Gaussian | None) -> np.ndarray:
    if origin is None:
        return np.zeros(len(points))
    prior = Gaussian.prior(points.shape[1], target.prior_scale)
    return prior.log_density(points) - origin.log_density(points)
