"""One number as a function of the inputs: a linear term, and perhaps a layer of hidden units.

    f(x) = uᵀx + Σₖ vₖ √(1 + (wₖᵀx)²)

Each unit is a rounded |·|, so a few of them make a kink, a bowl or a wave. Levenberg and
Marquardt's method finds the most probable weights. MacKay's evidence rule (1992) sets the noise and
the hidden layer's priors as it goes, so units and inputs that do not matter drop out. The prior on
u stays broad: a slow plant's time constants lie in weights that are small.
"""

from collections.abc import Callable

import numpy as np

from rlbayes._engine import WIDTH

UNITS = 12
ITERATIONS, WARM_UP, EVERY = 33, 8, 4  # after the warm-up, the priors are set at every fourth
OUTLIER = 3.0  # standard deviations, at which a row counts half
FINEST = 1e-4  # no noise is taken to be below this, since the kernels work in float32
LINEAR_SD, BIAS_SD, LOGIT_SD = 3.0, 2.0, 10.0  # of the priors that are fixed
# From predictions to a loss, and its first and second derivatives by each of them.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class Regression:
    """A fit in progress. The hidden units see the first `near` inputs, and the last input is 1."""

    def __init__(self, x: np.ndarray, near: int, units: int, rng: np.random.Generator) -> None:
        self.x, self.near, self.units, self.rng = x, near, units, rng
        self.seen = np.column_stack([x[:, :near], x[:, -1]])
        self.linear, self.outer = x.shape[1], x.shape[1] + units  # the weights are u, v, then w
        inner = rng.normal(0, near**-0.5, (near, units))
        through = x[rng.integers(len(x), size=units), :near]  # each unit bends within the data
        biases = -(through * inner.T).sum(axis=1)
        self.weights = np.concatenate([np.zeros(self.outer), inner.ravel(), biases])
        sds = np.repeat([LINEAR_SD, 1, BIAS_SD], [self.linear, units * (near + 1), units])
        self.precision, self.damping = sds**-2, float(units > 0)

    def _forward(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictions, the hidden units, and their inputs."""
        sums = self.seen @ weights[self.outer :].reshape(self.near + 1, self.units)
        hidden, (u, v) = np.sqrt(1 + sums**2), np.split(weights[: self.outer], [self.linear])
        return self.x @ u + hidden @ v, hidden, sums

    def _jacobian(self, hidden: np.ndarray, sums: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The derivative of each prediction by each weight, times that row's `root`."""
        slopes = sums / hidden * self.weights[self.linear : self.outer]
        inner = np.einsum("ti,tk->tik", self.seen * root[:, None], slopes).reshape(len(root), -1)
        return np.hstack([self.x * root[:, None], hidden * root[:, None], inner])

    def _improve(self, loss: Loss) -> np.ndarray:
        """Take one damped Gauss-Newton step. Returns the curvature of the loss before it."""
        from scipy.linalg.lapack import dposv  # Cholesky's method, with little overhead

        predicted, hidden, sums = self._forward(self.weights)
        value, slope, curvature = loss(predicted)
        root = np.sqrt(curvature + 1e-30)
        jacobian = self._jacobian(hidden, sums, root)
        hessian = jacobian.T @ jacobian
        gradient = jacobian.T @ (slope / root) + self.precision * self.weights
        value += self.precision @ self.weights**2 / 2
        for _ in range(12 if self.units else 1):
            *_, step, has_failed = dposv(hessian + np.diag(self.precision + self.damping), gradient)
            trial = self.weights - (0 if has_failed else step)
            if loss(self._forward(trial)[0])[0] + self.precision @ trial**2 / 2 < value:
                self.weights, self.damping = trial, self.damping / 4
                break
            self.damping = 4 * self.damping + 1e-3
        return hessian

    def _reweigh_priors(self, hessian: np.ndarray) -> float:
        """MacKay's rule, for v and for each input's w. Returns how many weights the data fix."""
        padded = hessian + np.diag(self.precision + 1e-12 * hessian.diagonal())
        determined = (1 - self.precision * np.linalg.inv(padded).diagonal()).clip(0, 1)
        groups, shape = slice(self.linear, len(padded) - self.units), (self.near + 1, self.units)
        counts, squares = (x[groups].reshape(shape).sum(1) for x in (determined, self.weights**2))
        wanted = (counts + 0.01) / (squares + 1e-12)
        self.precision[groups] = wanted.clip(1e-3, 1e6).repeat(self.units)
        return float(determined.sum())

    def fit_numbers(self, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Fit `y`, with a share for each row. Returns the precision that each row ended with."""
        shares = shares * shares.sum() / (shares**2).sum()  # they now sum to the effective rows
        trust, variance = shares, 1e-2
        for iteration in range(ITERATIONS if self.units else 4):
            hessian = self._improve(_squared_error(y, trust / variance))
            if self.units and (iteration < WARM_UP or iteration % EVERY):
                continue
            freedom = max(1 - self._reweigh_priors(hessian) / shares.sum(), 0.5)
            errors = (self._forward(self.weights)[0] - y) ** 2
            last, variance = variance, max(trust @ errors / trust.sum() / freedom, FINEST**2)
            trust = shares / (1 + errors / (OUTLIER**2 * variance))
            if iteration >= 2 * WARM_UP and variance > 0.97 * last:
                break
        return trust / variance

    def fit_events(self, happened: np.ndarray, shares: np.ndarray) -> None:
        """Fit the log odds of an event."""
        self.precision[: self.outer] = LOGIT_SD**-2
        for _ in range(ITERATIONS // 2):
            self._improve(_log_loss(happened, shares))

    def randomise(self, precisions: np.ndarray) -> None:
        """Draw u and v from a standard prior, in the directions of which the rows say nothing.

        There is one wherever an action never varied, or followed from the observation.
        """
        features = np.hstack([self.x, self._forward(self.weights)[1]])
        values, vectors = np.linalg.eigh(features.T * precisions @ features)
        kept = self.rng.normal(size=self.outer) / (1 + values.clip(0))
        self.weights[: self.outer] += vectors @ kept

    def table(self, width: int, last: int) -> np.ndarray:
        """The weights for `width` inputs with the 1 at `last`: a row an input, and then v."""
        table, units = np.zeros((width + 1, WIDTH)), slice(1, 1 + self.units)
        u, v, inner = np.split(self.weights, [self.linear, self.outer])
        table[[*range(self.linear - 1), last], 0], table[-1, units] = u, v
        table[[*range(self.near), last], units] = inner.reshape(self.near + 1, self.units)
        return table


def predict(tables: np.ndarray, x: np.ndarray) -> np.ndarray:
    """f(x), with a row for each row of `x` and a column for each table."""
    sums = x @ tables[:, :-1]
    return (sums[..., 0] + (np.sqrt(1 + sums**2) @ tables[:, -1, :, None])[..., 0]).T


def _squared_error(y: np.ndarray, precision: np.ndarray) -> Loss:
    return lambda f: (precision @ (f - y) ** 2 / 2, precision * (f - y), precision)


def _log_loss(happened: np.ndarray, shares: np.ndarray) -> Loss:
    def loss(f: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        chance = (1 + np.tanh(f / 2)) / 2
        value = shares @ (np.logaddexp(0, f) - happened * f)
        return value, shares * (chance - happened), shares * chance * (1 - chance)

    return loss
