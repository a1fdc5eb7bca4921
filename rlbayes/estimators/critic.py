"""A Gaussian process on the value function, and the advantages that it gives.

The process is held as Bayesian linear regression on random Fourier features (Rahimi and Recht,
2007). Its targets are λ-returns, which depend on the values in turn, so the fit is a fixed point:
the one that least-squares temporal-difference learning finds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.estimators.returns import ages, rewards_to_go
from rlbayes.policies import network
from rlbayes.policies.network import Network
from rlbayes.rollouts.simulator import Episodes

FEATURES = 256  # random Fourier features
FREQUENCIES = 0.6, 3.0  # the range of the kernel's inverse widths, in standard deviations
MOST_TRENDS = 128  # inputs that also get a linear and a quadratic term
MOST_PAIRED = 12  # inputs, for each pair of them to get a term too
RIDGE, TABLE_RIDGE = 1e-4, 1.0  # the prior's precision: for each step, and for each state


def standard_deviations(net: Network, rows: np.ndarray) -> np.ndarray:
    """Each component's. One that stands still, up to rounding, gets the policy's own scale."""
    sds = rows.std(axis=0)
    return np.where(sds > 1e-9 * abs(rows).max(axis=0), sds, net.scale)


def features(net: Network, rows: np.ndarray, clock: np.ndarray, rng: np.random.Generator) -> Any:
    """A row for each step. They are drawn anew at each call, so that their errors average out."""
    from scipy import sparse  # slow to import

    elapsed = clock[:, 1:2]
    if net.encoding == network.TABULAR:
        states = np.unique(network.features(net, rows)[0][:, 0], return_inverse=True)[1]
        table = sparse.csr_array((np.ones(len(rows)), states, np.arange(len(rows) + 1)))
        return sparse.hstack([table, table * elapsed / 2, clock], format="csr")

    checks.fits_in_memory(
        "The critic", len(rows) * 3 * FEATURES, "Use shorter episodes or batches."
    )
    center, sd = rows.mean(axis=0), standard_deviations(net, rows)
    standard = network.build(network.DENSE, 0, net.levels, center, sd, net.choices)
    index, value = network.features(standard, rows)
    inputs = network.as_matrix(standard, index, value.clip(-5, 5).astype(np.float32))[:, :-1]
    low, high = np.log(FREQUENCIES)
    sizes = np.exp(rng.uniform(low, high, FEATURES)) / np.sqrt(len(net.levels))
    directions = (rng.normal(size=(inputs.shape[1] + 1, FEATURES)) * sizes).astype(np.float32)
    angles = inputs @ directions[:-1]
    angles += (elapsed - 0.5).astype(np.float32) * directions[-1]
    angles += rng.uniform(0, 2 * np.pi, FEATURES).astype(np.float32)
    trends = inputs[:, rng.permutation(inputs.shape[1])[:MOST_TRENDS]]
    trends = trends.toarray() if sparse.issparse(trends) else trends
    pairs = np.triu_indices(trends.shape[1], 1) if trends.shape[1] <= MOST_PAIRED else ([], [])
    trends = np.hstack([trends, trends**2 / 2, trends[:, pairs[0]] * trends[:, pairs[1]] / 2])
    parts = [np.cos(angles, out=angles), trends, 5 * clock]
    nearness = clock[:, 2:3] - clock[:, 2].mean()
    if nearness.std() > 1e-9:  # what a state earns at each step adds up over the steps left
        parts.append(trends * (nearness / nearness.std()).astype(np.float32))
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _clock(episodes: Episodes, discount: float) -> np.ndarray:
    """A constant, the share of the time limit that has passed, and how near the limit is.

    An environment may also terminate at a fixed time. Where episodes end by themselves, a clock
    would foretell that as well as the state does, and take the credit from actions that put it off.
    """
    age, longest = ages(episodes.lengths), episodes.lengths.max()
    left, full = longest - age, np.count_nonzero(episodes.lengths == longest)
    near_limit = discount**left, np.exp(-left / 20), np.exp(-left / 4)
    clock = np.column_stack([np.ones(len(age)), age / longest, *near_limit])
    if not (episodes.truncated.any() or full > 1) or 5 * full * longest < len(age):
        clock[:, 1:] = 0
    return clock


class Critic:
    """The values of the steps of some episodes.

    If the task `goes_on` past a time limit, a truncated episode is worth its last observation.
    """

    def __init__(
        self,
        net: Network,
        episodes: Episodes,
        discount: float,
        rng: np.random.Generator,
        goes_on: bool = False,
    ) -> None:
        self.lengths, self.discount, rows = episodes.lengths, discount, episodes.observations
        self.is_open = goes_on & episodes.truncated & ~episodes.terminated
        clock = _clock(episodes, discount)
        if self.is_open.any():
            rows = np.vstack([rows, episodes.last_observations[self.is_open]])
            clock = np.eye(1, clock.shape[1]).repeat(len(rows), axis=0)
        self.features = features(net, rows, clock, rng)
        self.regress = _regression(self.features[: len(episodes.observations)])

    def predict(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self.features @ weights.astype(self.features.dtype), float)

    def advantages(self, rewards: np.ndarray, decay: float) -> np.ndarray:
        """Each step's λ-return less its value, with λ = `decay`, under the posterior mean."""
        from scipy.sparse.linalg import LinearOperator, gmres

        lengths, discount, steps = self.lengths, self.discount, len(rewards)
        last_steps, size = lengths.cumsum() - 1, self.features.shape[1]
        unit = abs(rewards).max() or 1.0  # the features are float32, which has a narrow range

        def gains(values: np.ndarray, earned: np.ndarray | float) -> np.ndarray:
            following = np.roll(values[:steps], -1)
            following[last_steps] = 0
            following[last_steps[self.is_open]] = values[steps:]
            errors = earned + discount * following - values[:steps]
            return rewards_to_go(errors, lengths, discount * decay)

        def refit(weights: np.ndarray, earned: np.ndarray | float) -> np.ndarray:
            values = self.predict(weights)
            return self.regress(values[:steps] + gains(values, earned))

        # `refit` is affine in the weights, so w = refit(w) is a linear system. GMRES solves it in
        # 20 refits at most, where plain repetition would take as many as the horizon is long.
        system = LinearOperator((size, size), lambda w: w - refit(w, 0.0), dtype=float)
        first = refit(np.zeros(size), rewards / unit)
        weights, _ = gmres(system, first, rtol=1e-4, restart=20, maxiter=1)
        return gains(self.predict(weights) * unit, rewards)

    def noise(self, advantages: np.ndarray) -> np.ndarray:
        """How large advantages tend to be at each step's state, relative to the typical state."""
        sizes = np.log(abs(advantages) / (abs(advantages).mean() or 1) + 0.1)
        return np.exp(self.predict(self.regress(sizes - sizes.mean()))[: len(sizes)].clip(-2, 3))


def _regression(features: Any) -> Callable[[np.ndarray], np.ndarray]:
    """From targets to the posterior mean of the weights, with one factorisation for all calls."""
    from scipy import linalg, sparse
    from scipy.sparse.linalg import factorized

    (steps, size), gram = features.shape, features.T @ features
    if sparse.issparse(gram):
        solve = factorized((gram + TABLE_RIDGE * sparse.eye_array(size)).tocsc())
        return lambda targets: solve(features.T @ targets)
    factor = linalg.lu_factor(gram + RIDGE * steps * np.eye(size))
    return lambda targets: linalg.lu_solve(
        factor, features.T @ targets.astype(np.float32), check_finite=False
    )
