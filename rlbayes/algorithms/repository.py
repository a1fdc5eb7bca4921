"""The trajectories that the quadrature paper's methods keep, and learn from again and again."""

from typing import Literal, NamedTuple

import numpy as np

from rlbayes.policies import network
from rlbayes.policies.network import Network
from rlbayes.rollouts.simulator import Episodes

Keep = Literal["best", "latest"]


class Scored(NamedTuple):
    scores: np.ndarray  # each trajectory's ∇log Pr(ξ), of equation 13
    log_pr: np.ndarray  # its log Pr(ξ), of equation 12
    steps: network.Steps


class Repository(NamedTuple):
    """Trajectories, and the lowest return that was seen, whether it was kept or not."""

    episodes: Episodes = Episodes()
    lowest: float = np.inf

    def updated(self, episode: Episodes, size: int, keep: Keep) -> "Repository":
        """Lines 5 and 6 of Algorithm 1: once there are `size`, a better one replaces the worst."""
        stored, earned = self.episodes, float(episode.returns[0])
        lowest = min(self.lowest, earned)
        if len(stored.returns) == size:
            if keep == "best" and earned <= stored.returns.min():
                return Repository(stored, lowest)
            leaving = stored.returns.argmin() if keep == "best" else 0
            stored = stored.select(np.arange(size) != leaving)
        return Repository(Episodes.joined([stored, episode]), lowest)

    def values(self, normalize: bool) -> np.ndarray:
        """Y: the returns or, normalised, their places from the lowest seen to the highest kept."""
        if not normalize:
            return self.episodes.returns
        above = self.episodes.returns - self.lowest
        return above / (above.max() or 1)

    def scores(self, net: Network, theta: np.ndarray) -> Scored:
        """The trajectories as the policy θ sees them."""
        stored, lengths = self.episodes, self.episodes.lengths
        steps, log_p = network.steps(net, theta, stored.observations, stored.choices)
        log_pr = np.add.reduceat(log_p, lengths.cumsum() - lengths)
        return Scored(network.backward(net, theta, *steps, lengths), log_pr, steps)
