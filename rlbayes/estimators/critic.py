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

FEATURES = 256  # random Fourier features
FREQUENCIES = 0.6, 3.0  # the range of the kernel's inverse widths, in standard deviations
MOST_TRENDS = 128  # inputs that also get a linear and a quadratic term
RIDGE, TABLE_RIDGE = 1e-4, 1.0  # the prior's precision: for each step, and for each state


def features(
    net: Network, rows: np.ndarray, lengths: np.ndarray, discount: float, rng: np.random.Generator
) -> Any:
    """A row for each step. They are drawn anew at each call, so that their errors average out."""
    from scipy import sparse  # slow to import

    clock = _clock(lengths, discount)
    elapsed = clock[:, 1:2]
    if net.encoding == network.TABULAR:
        states = np.unique(network.features(net, rows)[0][:, 0], return_inverse=True)[1]
        table = sparse.csr_array((np.ones(len(rows)), states, np.arange(len(rows) + 1)))
        return sparse.hstack([table, table * elapsed / 2, clock], format="csr")

    checks.fits_in_memory(
        "The critic", len(rows) * 3 * FEATURES, "Use shorter episodes or batches."
    )
    center, sd = rows.mean(axis=0), rows.std(axis=0) + 1e-6 * net.scale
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
    parts = np.cos(angles, out=angles), trends, trends**2 / 2, 5 * clock
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _clock(lengths: np.ndarray, discount: float) -> np.ndarray:
    """A constant, the share of the time limit that has passed, and how near the limit is.

    If episodes seem to end by themselves, only the constant is kept. A clock would then foretell
    their ends as well as the state does, and take the credit from actions that put them off.
    """
    age, longest = ages(lengths), lengths.max()
    left, cut = longest - age, np.count_nonzero(lengths == longest)
    near_limit = discount**left, np.exp(-left / 20), np.exp(-left / 4)
    clock = np.column_stack([np.ones(len(age)), age / longest, *near_limit])
    if cut < 2 or 5 * cut * longest < len(age):
        clock[:, 1:] = 0
    return clock


class Critic:
    """Regression on the `features` of some steps."""

    def __init__(self, features: Any) -> None:
        self.features, self.regress = features, _regression(features)

    def predict(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self.features @ weights.astype(self.features.dtype), float)

    def advantages(
        self, rewards: np.ndarray, lengths: np.ndarray, discount: float, decay: float
    ) -> np.ndarray:
        """Each step's λ-return less its value, with λ = `decay`, under the posterior mean."""
        from scipy.sparse.linalg import LinearOperator, gmres

        last_steps, size = lengths.cumsum() - 1, self.features.shape[1]
        unit = abs(rewards).max() or 1.0  # the features are float32, which has a narrow range

        def gains(values: np.ndarray, earned: np.ndarray | float) -> np.ndarray:
            following = np.roll(values, -1)
            following[last_steps] = 0
            return rewards_to_go(earned + discount * following - values, lengths, discount * decay)

        def refit(weights: np.ndarray, earned: np.ndarray | float) -> np.ndarray:
            values = self.predict(weights)
            return self.regress(values + gains(values, earned))

        # `refit` is affine in the weights, so w = refit(w) is a linear system. GMRES solves it in
        # 20 refits at most, where plain repetition would take as many as the horizon is long.
        system = LinearOperator((size, size), lambda w: w - refit(w, 0.0), dtype=float)
        first = refit(np.zeros(size), rewards / unit)
        weights, _ = gmres(system, first, rtol=1e-4, restart=20, maxiter=1)
        return gains(self.predict(weights), rewards / unit) * unit

    def noise(self, advantages: np.ndarray) -> np.ndarray:
        """How large advantages tend to be at each step's state, relative to the typical state."""
        sizes = np.log(abs(advantages) / (abs(advantages).mean() or 1) + 0.1)
        return np.exp(self.predict(self.regress(sizes - sizes.mean())).clip(-2, 3))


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
