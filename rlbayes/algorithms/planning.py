"""Searching for a policy inside a model, by "smc".

The search has coordinates of its own, in which the logged observations have a standard deviation
of 1, and the actions of a half. Its networks act with no noise.
"""

import copy
import math
from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.algorithms.smc import RULE_FACTOR, SMC
from rlbayes.models.dynamics import Dynamics
from rlbayes.models.fit import inputs
from rlbayes.models.logs import Log
from rlbayes.models.model import DISAGREEMENT, Model
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.compiled_path import CompiledSimulator
from rlbayes.rollouts.simulator import Episodes

WIDE, NARROW = 3.0, 1.0  # a network's prior sds, for a new search and for one that refines
SHARP, QUIET = 1000.0, -20.0  # a factor on logits, and a log sd, that leave nothing to chance
LONGEST_SEARCHED, LONGEST_JUDGED = 300, 2000  # steps in an episode
OTHER_STARTS = 8  # rows from within episodes weigh as much as this many logged starts
TAME = 3.0  # standard deviations from the center, beyond which a row is no start
SLOW = 50  # steps of a compiled policy, for one of a rule in Python


class Coordinates:
    """From a point of the search to a policy's parameters, and back."""

    def __init__(self, policy: Policy, found: Dynamics, shift: np.ndarray) -> None:
        net, taken, size = policy.network, policy.actions, len(shift)
        self.given, self.policy = net._replace(center=net.center - shift), copy.copy(policy)
        self.policy.network = self.given
        self.units, self.origin = np.ones(net.size), np.zeros(net.size)
        outputs = slice(net.output_start, net.spread_start)
        widths = np.where(taken.scale, taken.scale, 1)
        if policy.has_scores:
            sizes = 2 * found.scale[size:-1] / widths if net.is_gaussian else SHARP
            self.units[outputs].reshape(-1, net.outputs)[:] = sizes
            self.units[net.spread_start :], self.origin[net.spread_start :] = 0, QUIET
        if net.encoding == network.DENSE:
            center = found.center[:size] - shift
            self.policy.network = net._replace(center=center, scale=found.scale[:size])
            if net.is_gaussian:
                usual = (found.center[size:-1] - taken.center) / widths
                self.origin[outputs][-net.outputs :] = usual / net.output_gain

    def parameters(self, points: np.ndarray) -> np.ndarray:
        nets = self.policy.network, self.given
        return np.array([network.rescaled(*nets, self.origin + self.units * x) for x in points])

    def point(self, theta: np.ndarray) -> np.ndarray:
        theta = network.rescaled(self.given, self.policy.network, theta)
        return (theta - self.origin) / np.where(self.units, self.units, np.inf)


class _View:
    """A simulator as "smc" needs one: for points, and with episodes cut short."""

    def __init__(self, inside: CompiledSimulator, coordinates: Coordinates, cut: int) -> None:
        self.inside, self.coordinates, self.cut = inside, coordinates, min(cut, LONGEST_SEARCHED)

    def run(self, policy: Policy, points: np.ndarray, keys: np.ndarray) -> Episodes:
        thetas = self.coordinates.origin + self.coordinates.units * points
        return self.inside.run(policy, thetas, keys, cut=self.cut)


class Planner:
    """Takes about `steps` steps in `model` for each search. All parameters are `policy`'s."""

    def __init__(
        self, model: Model, log: Log, policy: Policy, steps: int, rng: np.random.Generator
    ) -> None:
        found, size = model.fit.dynamics, policy.observations.size
        self.found, self.rng = found, rng
        # A network sees the observations less their center, so that float32 loses nothing of them.
        shift = np.where(found.is_whole[:size], np.rint(found.center[:size]), found.center[:size])
        shift *= policy.has_scores & (policy.observations.levels == 0)
        center = found.center - np.pad(shift, (0, len(found.center) - size))
        self.model = model.altered(center=center, bounds=found.bounds - shift)
        self.coordinates, self.policy = Coordinates(policy, found, shift), copy.copy(policy)
        self.policy.network = self.coordinates.given

        # A few episodes show few starts, so a policy must also do well from rows soon after them.
        ages = log.ages - (model.history - 1)
        rows = np.flatnonzero(log.is_linked & (ages >= 0) & (ages <= model.horizon / 4))
        others = inputs(found, log, rng.choice(rows, 1000), model.history)
        others = others[abs(others[:, :size]).max(axis=1) < TAME]
        real = np.tile(found.starts, (1 + 200 // len(found.starts), 1))
        starts = np.vstack([real, others[: len(real) * OTHER_STARTS // len(found.starts)]])
        self.simulator = CompiledSimulator(self.model.altered(starts=starts), model.horizon, 1)
        self.steps = steps // SLOW if self.simulator.is_slow(policy) else steps

    def _smc(self, view: Any, center: np.ndarray, sd: float, share: float) -> np.ndarray:
        """The best point that a share of the steps finds, and then some of the last particles."""
        policy, steps = self.coordinates.policy, share * self.steps
        particles, last = int(np.clip(8 * len(center), 16, 64)), view.inside.steps + steps
        stages = np.clip(steps / (4 * particles * view.cut), 4, 10 + len(center))
        sd /= WIDE * RULE_FACTOR if policy.has_priors else 1  # a wide search covers a rule's priors
        pace: Any = {"keep": 0.3, "half_life": stages / 4, "growth": 4}
        method = SMC(particles=particles, prior_scale=sd, scale_layers=False, **pace)
        state = method.start(view, policy.with_parameters(center), self.rng)
        while not state.stages or (view.inside.steps < last and state.stages < 2 * stages):
            state = method.step(state, view, policy, self.rng)[0]
        return np.vstack([state.parameters, self.rng.permutation(state.particles)[:8]])

    def _better(self, *points: np.ndarray) -> np.ndarray:
        return points[self.values(self.coordinates.parameters(np.array(points))).argmax()]

    def search(self, best: np.ndarray) -> np.ndarray:
        """Search afresh, and refine that or `best`. Returns the result, and then some near it."""
        view = _View(self.simulator, self.coordinates, self.model.horizon)
        point = self.coordinates.point(best)
        if not (self.found.scale[-1] or len(self.found.endings)):  # all policies earn the same
            return self.coordinates.parameters(point[None])
        point = self._better(self._smc(view, 0 * point, WIDE, 0.5)[0], point)
        found = self._smc(view, point, NARROW, 0.5)
        found[0] = self._better(found[0], point)
        return self.coordinates.parameters(found)

    def explore(self, steps: int) -> np.ndarray:
        """Policies that go, within so many steps, where the draws disagree most."""
        model, center = self.model, np.zeros(self.policy.network.size)
        spaces = model.observation_space, model.action_space
        curious = Model(model.fit, *spaces, model.horizon, reward=DISAGREEMENT)
        view = _View(CompiledSimulator(curious, model.horizon, 1), self.coordinates, steps)
        return self.coordinates.parameters(self._smc(view, center, WIDE, 0.25))

    def _keys(self) -> np.ndarray:
        count = self.steps // (50 * min(self.model.horizon, LONGEST_JUDGED))
        return checks.episode_keys(self.rng, int(np.clip(count, 8, 1000)))

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """Each policy's mean return, on common random numbers."""
        played = self.simulator.run(self.policy, thetas, self._keys(), cut=LONGEST_JUDGED)
        return played.returns.mean(axis=1)

    def beats_constants(self, theta: np.ndarray) -> bool:
        """Whether the policy does clearly better than any that holds one action."""
        plain, keys = random_policy(self.policy), self._keys()
        pairs = (plain, network.constants(plain.network)), (self.policy, theta)
        held, (own,) = (self.simulator.run(*x, keys, cut=LONGEST_JUDGED).returns for x in pairs)
        gains = own - held[held.mean(axis=1).argmax()]
        return bool(gains.mean() > 2 * gains.std() / math.sqrt(len(gains)))

    def discord(self, theta: np.ndarray) -> float:
        """The sd of the policy's return among the draws, as a share of its gain over chance."""
        keys, chance = self._keys(), random_policy(self.policy)

        def mean(model: Model, policy: Policy, theta: np.ndarray) -> float:
            inside = CompiledSimulator(model, model.horizon, 1)
            return inside.run(policy, theta, keys, cut=LONGEST_JUDGED).returns.mean()

        own = [mean(draw, self.policy, theta) for draw in self.model.draws]
        base = mean(self.model, chance, chance.parameters)
        return float(np.std(own, ddof=1) / (abs(np.mean(own) - base) or math.inf))

    def expected(self, theta: np.ndarray, first: np.ndarray, steps: int) -> tuple[float, float]:
        """The mean return in so many steps from this observation, and that of random actions."""
        found, size, chance = self.found, len(first), random_policy(self.policy)
        first = (first - found.center[:size]) / found.scale[:size]
        start = found.starts[[abs(found.starts[:, :size] - first).sum(axis=1).argmin()]]
        start[:, :size], steps = first, min(steps, self.model.horizon)
        inside = CompiledSimulator(self.model.altered(starts=start), steps, 1)
        keys = checks.episode_keys(self.rng, 32)
        own = inside.run(self.policy, theta, keys).returns.mean()
        return own, inside.run(chance, chance.parameters, keys).returns.mean()


def random_policy(like: Policy) -> Policy:
    """A policy for the same spaces that acts at random."""
    ranges = like.actions.ranges if like.has_scores else None
    return Policy("linear", like.observations.space, like.actions.space, action_ranges=ranges)
