"""Returns with a learned baseline, in the manner of generalised advantage estimation.

With any fixed Q, and V(s) = Σₐ π(a|s) Q(s, a), an episode gives the estimate

    V(s₀) + Σₜ λᵗ (rₜ + V(sₜ₊₁) − Q(sₜ, aₜ)).

At λ = 1 this is the return less Σₜ (Q − V), which has mean zero: it is unbiased however poor Q is.
Below 1 it leans on Q, and inherits its errors. Q is linear in triangular features and in time.
"""

from typing import NamedTuple

import numpy as np

from rlbayes.estimators.returns import ages, rewards_to_go
from rlbayes.policies import network
from rlbayes.policies.network import Network
from rlbayes.rollouts.simulator import Episodes

CRITIC_REACH = 3  # a dense policy's scale is about one sd, and triangles should cover more


def critic_network(net: Network) -> Network:
    """Features for a value function. A linear one could not tell upright from leaning."""
    if net.encoding != network.DENSE:
        return net
    scale = CRITIC_REACH * net.scale
    return network.build(network.TRIANGULAR, 0, net.levels, net.center, scale, net.choices)


class ValueBaseline(NamedTuple):
    """A fitted Q, and the λ with which to use it."""

    weights: np.ndarray  # (feature, early or late, action)
    offset: float
    longest: int
    decay: float

    @classmethod
    def fit(cls, net: Network, episodes: Episodes, decay: float) -> "ValueBaseline":
        """Regress the reward-to-go on the features, from a trace of discrete choices."""
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import lsqr

        critic, lengths = critic_network(net), episodes.lengths.ravel()
        index, value = network.features(critic, episodes.observations)
        late = (ages(lengths) / lengths.max())[:, None]
        column = index * 2 * net.outputs + episodes.choices.astype(int)
        columns = np.hstack([column, column + net.outputs])
        values = np.hstack([value * (1 - late), value * late])
        starts = np.arange(0, values.size + 1, values.shape[1])
        shape = len(values), critic.features * 2 * net.outputs
        design = csr_array((values.ravel(), columns.ravel(), starts), shape=shape)
        ahead = rewards_to_go(episodes.rewards, lengths, 1.0)
        weights = lsqr(design, ahead - ahead.mean(), damp=1.0)[0].reshape(-1, 2, net.outputs)
        return cls(weights, float(ahead.mean()), int(lengths.max()), decay)

    def returns(self, net: Network, parameters: np.ndarray, episodes: Episodes) -> np.ndarray:
        """The estimate from each traced episode, in the shape of `episodes.returns`."""
        lengths, rows = episodes.lengths.ravel(), episodes.observations
        age = ages(lengths)
        late = np.minimum(age / self.longest, 1)[:, None]
        index, value = network.features(critic_network(net), rows)
        q = np.einsum("tm,tmea->tea", value, self.weights[index])
        q = self.offset + q[:, 0] * (1 - late) + q[:, 1] * late
        owner = np.arange(len(parameters)).repeat(episodes.lengths.sum(axis=1))
        z = network.outputs(net, parameters, owner, rows)
        v = (network.softmax(net, z) * q).sum(axis=1)
        taken = q[np.arange(len(q)), episodes.choices[:, 0].astype(int)]
        # Regrouped by step, the sum is Σₜ λᵗ (rₜ − Qₜ) + λ^max(t − 1, 0) Vₜ.
        terms = self.decay**age * (episodes.rewards - taken)
        terms += self.decay ** np.maximum(age - 1, 0) * v
        return np.add.reduceat(terms, lengths.cumsum() - lengths).reshape(episodes.returns.shape)
