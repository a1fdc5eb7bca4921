"""The natural gradient, as a regression of advantages on each step's score.

A Gaussian process with the Fisher kernel says that a step's advantage is uᵀω, plus noise. The
quadrature paper goes on to the gradient Gω. But ω itself is the natural gradient (Kakade, 2001),
and a step along it changes the policy by an amount that can be set in advance.
"""

import numpy as np

from rlbayes.policies import network
from rlbayes.policies.network import Network

# The prior on ω is worth this many steps with a unit score, and this share of the data. It keeps a
# weight that few steps bear on from following their noise.
PRIOR_STEPS, PRIOR_SHARE = 10.0, 0.05
ITERATIONS = 20  # of conjugate gradients


class ScoreRegression:
    """Bayesian linear regression on the scores of some steps, each with a weight.

    The matrix of scores is never formed, so the memory does not grow with steps × parameters.
    """

    def __init__(self, layers: list[network.LayerScore], weights: np.ndarray) -> None:
        self.roots = np.sqrt(weights).astype(np.float32)
        self.layers = [
            (inputs.astype(np.float32), slopes.astype(np.float32) * self.roots[:, None])
            for inputs, slopes in layers
        ]
        self.ends = np.cumsum([inputs.shape[1] * slopes.shape[1] for inputs, slopes in layers])
        diagonals = [((inputs**2).T @ slopes**2).ravel() for inputs, slopes in self.layers]
        self.precision = PRIOR_STEPS + PRIOR_SHARE * float(np.concatenate(diagonals).mean())

    def fit(self, advantages: np.ndarray) -> np.ndarray:
        """The posterior mean of ω, from advantages with a standard deviation of 1."""
        from scipy.sparse.linalg import LinearOperator, cg  # slow to import

        def normal_matrix_times(omega: np.ndarray) -> np.ndarray:
            return self._transposed_times(self._times(omega)) + self.precision * omega

        system = LinearOperator((self.ends[-1],) * 2, normal_matrix_times, dtype=float)
        gradient = self._transposed_times(advantages.astype(np.float32) * self.roots)
        return np.asarray(cg(system, gradient, rtol=1e-2, maxiter=ITERATIONS)[0])

    def divergence(self, change: np.ndarray) -> float:
        """½ changeᵀ G change, which to second order is the mean KL divergence that it causes."""
        return float(np.mean(self._times(change) ** 2)) / 2

    def _times(self, omega: np.ndarray) -> np.ndarray:
        total = np.zeros(len(self.roots), np.float32)
        parts = np.split(omega.astype(np.float32), self.ends[:-1])
        for (inputs, slopes), part in zip(self.layers, parts, strict=True):
            total += np.einsum("tk,tk->t", inputs @ part.reshape(inputs.shape[1], -1), slopes)
        return total

    def _transposed_times(self, values: np.ndarray) -> np.ndarray:
        parts = [(inputs.T @ (slopes * values[:, None])).ravel() for inputs, slopes in self.layers]
        return np.concatenate(parts, dtype=float)


def entropy_direction(net: Network, theta: np.ndarray) -> np.ndarray:
    """The natural gradient of the entropy of π(·|s), which needs no estimate.

    With logits z, −log π is −z up to a constant, and z is linear in the output weights. So the
    regression of −log π on the scores is exact, and gives minus those weights.
    """
    direction = np.zeros_like(theta)
    if net.is_gaussian:  # past σ = 1 the actions are clipped, so they grow no more varied
        direction[net.spread_start :] = (theta[net.spread_start :] + network.LOG_SPREAD < 0) / 2
    else:
        direction[net.output_start :] = -theta[net.output_start :]
    return direction


def divergence(net: Network, first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> float:
    """The KL divergence between two policies, averaged over its two directions and over `rows`."""
    outputs = [network.activations(net, theta, rows)[3] for theta in (first, second)]
    if net.is_gaussian:
        (mean, log_sd), (other_mean, other_log_sd) = (np.hsplit(z, 2) for z in outputs)
        precision = (np.exp(-2 * log_sd) + np.exp(-2 * other_log_sd)) / 2
        both_ways = (mean - other_mean) ** 2 * precision + np.cosh(2 * (log_sd - other_log_sd)) - 1
    else:
        p, q = (network.softmax(net, z) for z in outputs)
        both_ways = (p - q) * (outputs[0] - outputs[1])
    return float(both_ways.sum()) / (2 * len(rows))
