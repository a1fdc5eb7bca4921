"""Searching for a policy inside a model, by "smc".

The search has coordinates of its own, in which the logged observations and actions are of about
unit size. Its networks act with no noise.
"""

import copy
import math
from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.algorithms.smc import RULE_FACTOR, SMC
from rlbayes.models import fitting
from rlbayes.models.logs import Log
from rlbayes.models.model import DISAGREEMENT, Model
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.compiled_path import CompiledSimulator
from rlbayes.rollouts.simulator import Episodes

WIDE, NARROW = 3.0, 0.5  # a network's prior sds, for a new search and for one that refines
SHARP = 1000.0  # logits this large leave nothing to chance
LONGEST_SEARCHED, LONGEST_JUDGED = 300, 2000  # steps in an episode
OTHER_STARTS = 8  # rows from the middle of episodes weigh as much as this many logged starts
TAME = 3.0  # standard deviations from the center, beyond which a row is no start
SLOW = 50  # steps of a compiled policy, for one of a rule in Python


class Planner:
    """Takes about `steps` steps in `model` for each search. All parameters are `policy`'s."""

    def __init__(
        self, model: Model, log: Log, policy: Policy, steps: int, rng: np.random.Generator
    ) -> None:
        self.model, self.policy, self.rng, found = model, policy, rng, model.fit.dynamics
        # A few episodes show few starts, so a policy must also do well from rows soon after them.
        ages, size = log.ages - (model.history - 1), policy.observations.size
        rows = np.flatnonzero(log.is_linked & (ages >= 0) & (ages <= model.horizon / 4))
        others = fitting.inputs(found, log, rng.choice(rows, 1000), model.history)
        others = others[abs(others[:, :size]).max(axis=1) < TAME]
        real = np.tile(found.starts, (1 + 200 // len(found.starts), 1))
        starts = np.vstack([real, others[: len(real) * OTHER_STARTS // len(found.starts)]])
        self.simulator = CompiledSimulator(model.altered(starts=starts), model.horizon, 1)
        self.steps = steps // SLOW if self.simulator.is_slow(policy) else steps

        net, taken = policy.network, policy.actions
        self.scaled, self.units, self.origin = (
            copy.copy(policy),
            np.ones(net.size),
            np.zeros(net.size),
        )
        outputs = slice(net.output_start, net.spread_start)
        if policy.has_scores:
            sizes = found.scale[size:-1] / taken.scale if net.is_gaussian else SHARP
            self.units[outputs].reshape(-1, net.outputs)[:] = sizes
            self.units[net.spread_start :], self.origin[net.spread_start :] = 1e-9, -20
        if net.encoding == network.DENSE:
            self.scaled.network = net._replace(center=found.center[:size], scale=found.scale[:size])
            if net.is_gaussian:
                usual = (found.center[size:-1] - taken.center) / taken.scale
                self.origin[outputs][-net.outputs :] = usual / net.output_gain

    def _parameters(self, points: np.ndarray) -> np.ndarray:
        nets = self.scaled.network, self.policy.network
        return np.array([network.rescaled(*nets, self.origin + self.units * x) for x in points])

    def _point(self, theta: np.ndarray) -> np.ndarray:
        theta = network.rescaled(self.policy.network, self.scaled.network, theta)
        return (theta - self.origin) / self.units * (self.origin != -20)

    def _smc(
        self, inside: CompiledSimulator, center: Any, sd: float, share: float, cut: int
    ) -> Any:
        """The best point that a share of the steps finds, and then some of the last particles."""
        is_rule, size = self.policy.has_priors, len(center)
        particles, steps = int(np.clip(8 * size, 16, 64)), inside.steps + share * self.steps
        stages = np.clip(share * self.steps / (4 * particles * cut), 4, 10 + size)
        sd /= WIDE * RULE_FACTOR if is_rule else 1  # so that a wide search covers a rule's priors
        method = SMC(
            particles=particles, prior_scale=sd, half_life=stages / 4, growth=4, scale_layers=False
        )
        view: Any = _View(self, inside, cut)
        state = method.start(view, self.scaled.with_parameters(center), self.rng)
        while inside.steps < steps and state.stages < 2 * stages:
            state = method.step(state, view, self.scaled, self.rng)[0]
        return np.vstack([state.parameters, self.rng.permutation(state.particles)[:8]])

    def search(self, best: np.ndarray) -> np.ndarray:
        """Search afresh, and refine that result or `best`. Returns the policy, then some near it."""
        cut, point = min(self.model.horizon, LONGEST_SEARCHED), self._point(best)
        points = np.array([self._smc(self.simulator, 0 * point, WIDE, 0.5, cut)[0], point])
        point = points[self.values(self._parameters(points)).argmax()]
        found = self._smc(self.simulator, point, NARROW, 0.5, cut)
        pair = np.array([found[0], point])
        found[0] = pair[self.values(self._parameters(pair)).argmax()]
        return self._parameters(found)

    def explore(self, steps: int) -> np.ndarray:
        """Policies that go, within so many steps, where the draws disagree most."""
        model, center = self.model, np.zeros(len(self.units))
        spaces = model.observation_space, model.action_space
        curious = Model(model.fit, *spaces, model.horizon, reward=DISAGREEMENT)
        inside, cut = CompiledSimulator(curious, model.horizon, 1), min(steps, LONGEST_SEARCHED)
        return self._parameters(self._smc(inside, center, WIDE, 0.25, cut))

    def _keys(self) -> np.ndarray:
        count = self.steps // (50 * min(self.model.horizon, LONGEST_JUDGED))
        return checks.episode_keys(self.rng, int(np.clip(count, 8, 1000)))

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """Each policy's mean return, on common random numbers."""
        played = self.simulator.run(self.policy, thetas, self._keys(), cut=LONGEST_JUDGED)
        return played.returns.mean(axis=1)

    def beats_constants(self, theta: np.ndarray) -> bool:
        """Whether the policy does clearly better than any that holds one action."""
        plain = Policy("linear", self.model.observation_space, self.model.action_space)
        pairs, keys = (
            [(plain, network.constants(plain.network)), (self.policy, theta)],
            self._keys(),
        )
        held, (own,) = (self.simulator.run(*x, keys, cut=LONGEST_JUDGED).returns for x in pairs)
        gains = own - held[held.mean(axis=1).argmax()]
        return gains.mean() > 2 * gains.std() / math.sqrt(len(gains))

    def expected(self, theta: np.ndarray, first: np.ndarray, steps: int) -> tuple[float, float]:
        """The mean return in so many steps from this observation, and that of random actions."""
        found, size = self.model.fit.dynamics, len(first)
        first = (first - found.center[:size]) / found.scale[:size]
        start = found.starts[[abs(found.starts[:, :size] - first).sum(axis=1).argmin()]]
        start[:, :size] = first
        steps, keys = min(steps, self.model.horizon), checks.episode_keys(self.rng, 32)
        inside, chance = (
            CompiledSimulator(self.model.altered(starts=start), steps, 1),
            random_policy(self.policy),
        )
        own = inside.run(self.policy, theta, keys).returns.mean()
        return own, inside.run(chance, chance.parameters, keys).returns.mean()


def random_policy(like: Policy) -> Policy:
    """A policy for the same spaces that acts at random."""
    ranges = like.actions.ranges if like.has_scores else None
    return Policy("linear", like.observations.space, like.actions.space, action_ranges=ranges)


class _View:
    """A simulator as "smc" needs one, for points in a planner's coordinates."""

    def __init__(self, planner: Planner, inside: CompiledSimulator, cut: int) -> None:
        self.planner, self.inside, self.cut = planner, inside, cut

    def run(self, policy: Policy, points: np.ndarray, keys: np.ndarray) -> Episodes:
        thetas = self.planner.origin + self.planner.units * points
        return self.inside.run(policy, thetas, keys, cut=self.cut)
