"""The search for a sparse reward: play many policies from a wide prior, and confirm the best.

Random actions rarely meet a sparse reward, since they undo each other. A policy drawn from a wide
prior acts the same way for a whole episode, and goes much further. The samplers search for modes in
this way. For "bac" such a start is a trap on a task that a gradient can solve, so `Search` runs it
only while learning is stalled.
"""

import math
from typing import NamedTuple

import numpy as np

from rlbayes.algorithms.comparing import mean_returns
from rlbayes.algorithms.standing import Score, Standing
from rlbayes.checks import episode_keys
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

OUTPUT_SCALE = 3.0  # the prior's standard deviation for the output weights
WHILE_FLAT, WHILE_STALLED = 2.0, 0.25  # draws for each episode of learning
MOST_DRAWS = 128  # while stalled, which is also how a solved task looks
PATIENCE = 15  # iterations before a run can count as stalled
CONFIRMATIONS = 4  # episodes
CONSTANTS_AFTER = 100  # episodes, so that trying constant actions costs about a tenth


class Finalists(NamedTuple):
    """The policies that did best in one episode each, with the best of them first."""

    points: np.ndarray
    keys: np.ndarray  # of those episodes
    returns: np.ndarray  # their means over further episodes


def random_search(
    simulator: Simulator,
    policy: Policy,
    points: np.ndarray,
    rng: np.random.Generator,
    most: int,
    to_beat: float | None = None,
) -> Finalists | None:
    """Play each point once, and again if it beats `to_beat` or, without that, some other point."""
    keys = episode_keys(rng, 1, len(points))
    returns = simulator.run(policy, points, keys).returns[:, 0]
    best = np.argsort(-returns, kind="stable")[:most]
    best = best[returns[best] > (returns.min() if to_beat is None else to_beat)]
    if not len(best):
        return None
    again = mean_returns(simulator, policy, points[best], CONFIRMATIONS, rng)
    return Finalists(points[best], keys[best], again)


class Search(NamedTuple):
    """How learning has gone, and what the search has cost."""

    first: float = 0.0  # the level of the first returns
    is_flat: bool = True  # whether every return so far has been the same
    is_stalled: bool = False  # whether the second half of the run has brought no real rise
    mark: float = 0.0  # the level at the last real rise, and the steps until then
    marked_at: int = 0
    draws: int = 0
    credit: float = 0.0  # draws that are due
    constant: float = math.nan  # what the best constant action earns at least, once that is known

    def after(self, returns: np.ndarray, standing: Standing, steps: int) -> "Search":
        """Take in a batch's returns."""
        first, is_flat, _, mark, marked_at, draws, credit, constant = self
        level, error = standing.score.mean, standing.score.error(standing.variance)
        is_flat = is_flat and np.allclose(returns, level, rtol=1e-12, atol=0)
        if standing.updates <= 3:  # the first batch alone is too small to measure from
            first, mark, marked_at = level, level, steps
        elif level - mark > 0.1 * abs(level - first) + error:
            mark, marked_at = level, steps
        is_stalled = steps > 2 * marked_at and standing.updates > PATIENCE
        if is_flat:
            credit += WHILE_FLAT * len(returns)
        elif is_stalled and draws < MOST_DRAWS:
            credit += WHILE_STALLED * len(returns)
        return Search(first, is_flat, is_stalled, mark, marked_at, draws, credit, constant)

    def with_constant(
        self, simulator: Simulator, policy: Policy, standing: Standing, rng: np.random.Generator
    ) -> "Search":
        """With `constant` measured, if that is due."""
        if standing.episodes < CONSTANTS_AFTER or self.is_flat or not math.isnan(self.constant):
            return self
        found = random_search(simulator, policy, network.constants(policy.network), rng, 1)
        score = Score(found.returns[0] if found else -math.inf, CONFIRMATIONS)
        return self._replace(constant=score.lower_bound(standing.variance))

    def run(
        self,
        simulator: Simulator,
        policy: Policy,
        recent: np.ndarray,
        standing: Standing,
        rng: np.random.Generator,
    ) -> tuple["Search", np.ndarray | None]:
        """Spend the credit. Give back a draw that beats the `recent` returns, if there is one."""
        net, count, best_mean = policy.network, int(self.credit), standing.best_score.mean
        if count < 2:
            return self, None
        count = min(count, MOST_DRAWS)
        spent = self._replace(credit=0.0, draws=0 if self.is_flat else self.draws + count)
        scales = np.ones(net.size)
        scales[net.output_start :], scales[net.spread_start :] = OUTPUT_SCALE, 0
        draws = scales * rng.normal(size=(count, net.size))
        found = random_search(simulator, policy, draws, rng, 1, max(recent.max(), best_mean))
        if found is None or found.returns[0] <= best_mean + recent.std():
            return spent, None
        if not self.is_flat:  # a few episodes of its own may have been lucky ones
            both = [found.points[0], standing.average]
            if np.diff(mean_returns(simulator, policy, both, CONFIRMATIONS, rng)) >= 0:
                return spent, None
        spent = spent._replace(is_flat=False, is_stalled=False, marked_at=simulator.steps)
        return spent, found.points[0]
