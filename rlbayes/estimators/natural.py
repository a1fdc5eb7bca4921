"""The natural gradient, as a regression of advantages on each step's score.

A Gaussian process with the Fisher kernel says that a step's advantage is uᵀω, plus noise. The
quadrature paper goes on to the gradient Gω. But ω itself is the natural gradient (Kakade, 2001),
and a step along it changes the policy by an amount that can be set in advance.
"""

import numpy as np

from rlbayes.estimators.critic import standard_deviations
from rlbayes.policies import network
from rlbayes.policies.network import Network

# The prior on ω is worth this many steps with a unit score, and this share of the data. It keeps a
# weight that few steps bear on from following their noise.
PRIOR_STEPS, PRIOR_SHARE = 10.0, 0.05
WIDEST = 8.0  # an input's scale, in standard deviations of the latest observations
ITERATIONS = 20  # of conjugate gradients
LARGEST_WEIGHT = 8.0  # on a standardised input, as a root mean square over the hidden units


class ScoreRegression:
    """Bayesian linear regression on the scores of some steps, each with a weight.

    The matrix of scores is never formed, so the memory does not grow with steps × parameters.
    With `by_output`, the weights into each unit have a prior of their own. A Gaussian policy needs
    that, because the scores of its means grow as 1/σ and the others do not.
    """

    def __init__(
        self, layers: list[network.LayerScore], weights: np.ndarray, by_output: bool = False
    ) -> None:
        self.roots = np.sqrt(weights).astype(np.float32)
        self.layers = [
            (inputs.astype(np.float32), slopes.astype(np.float32) * self.roots[:, None])
            for inputs, slopes in layers
        ]
        self.ends = np.cumsum([inputs.shape[1] * slopes.shape[1] for inputs, slopes in layers])
        diagonals = [(inputs**2).T @ slopes**2 for inputs, slopes in self.layers]
        usual = np.concatenate([np.tile(each.mean(axis=0), len(each)) for each in diagonals])
        self.precision = PRIOR_STEPS + PRIOR_SHARE * (usual if by_output else usual.mean())

    def fit(self, advantages: np.ndarray) -> np.ndarray:
        """The posterior mean of ω, from advantages with a standard deviation of 1."""
        from scipy.sparse.linalg import LinearOperator, cg  # slow to import

        sds = 1 / np.sqrt(self.precision, dtype=float)  # ω is solved for in units of its prior

        def normal_matrix_times(x: np.ndarray) -> np.ndarray:
            return sds * self._transposed_times(self._times(sds * x)) + x

        system = LinearOperator((self.ends[-1],) * 2, normal_matrix_times, dtype=float)
        gradient = self._transposed_times(advantages.astype(np.float32) * self.roots)
        return np.asarray(sds * cg(system, sds * gradient, rtol=1e-2, maxiter=ITERATIONS)[0])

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


def standardised(net: Network, rows: np.ndarray) -> Network:
    """A dense network whose center and scale suit `rows`, so that ω's prior has no units."""
    if net.encoding != network.DENSE:
        return net
    sds = standard_deviations(net, rows)
    return net._replace(center=rows.mean(axis=0), scale=net.scale.clip(sds, WIDEST * sds))


def desaturation(own: Network, standard: Network, theta: np.ndarray) -> np.ndarray | float:
    """A change, for the `standard` network, that turns down any input that has outgrown its scale.

    Such an input saturates every hidden unit, and leaves no gradient. Near its `own` center, where
    the policy was learned, the change does nothing.
    """
    if not own.hidden:
        return 0.0
    change = np.zeros_like(theta)
    weights, rows = network.input_weights(own, theta)
    moves, _ = network.input_weights(own, change)
    sizes = np.sqrt((weights[rows] ** 2).mean(axis=1)) * standard.scale / own.scale
    excess = (own.levels == 0) * (1 - LARGEST_WEIGHT / np.maximum(sizes, LARGEST_WEIGHT))
    moves[rows] = -excess[:, None] * weights[rows]
    return network.rescaled(own, standard, change)


def entropy_direction(net: Network, theta: np.ndarray) -> np.ndarray:
    """The natural gradient of the entropy of π(·|s), which needs no estimate.

    With logits z, −log π is −z up to a constant, and z is linear in the output weights. So the
    regression of −log π on the scores is exact, and gives minus those weights. For a
    Gaussian it is ½ on each log σ. That is multiplied by −log σ, so that here too the pull grows
    with certainty. It ends at σ = 1, where the actions cover their range.
    """
    direction = np.zeros_like(theta)
    if net.is_gaussian:
        direction[net.spread_start :] = -(theta[net.spread_start :] + network.LOG_SPREAD) / 2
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
