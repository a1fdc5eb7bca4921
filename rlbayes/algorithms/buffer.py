"""The MCMC paper's way to gather data: fill a buffer with fresh steps, and pick a batch of them."""

import math

import numpy as np

from rlbayes.checks import episode_keys
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Episodes, Simulator


def check_sizes(buffer: int | None, batch: int | None) -> None:
    """Refuse a batch that has no buffer to come from, or is larger than it."""
    if batch is not None and (buffer is None or batch > buffer):
        raise ValueError("batch is picked from the buffer, so set a buffer at least as large.")


def fill(
    simulator: Simulator,
    policy: Policy,
    theta: np.ndarray,
    rng: np.random.Generator,
    episodes: int,
    steps: int | None = None,
) -> Episodes:
    """Simulate `episodes` episodes or, given `steps`, exactly that many steps' worth.

    As in the authors' code, the episode that overflows the buffer is cut there. The steps beyond
    the cut still count as taken, and its return is that of the whole episode.
    """

    def play(count: int) -> Episodes:
        return simulator.run(policy, theta, episode_keys(rng, count), trace=True).reshaped(-1)

    if steps is None:
        return play(episodes)
    whole = play(math.ceil(steps / (simulator.horizon or steps)))
    while (filled := len(whole.rewards)) < steps:
        more = play(math.ceil((steps - filled) * len(whole.lengths) / filled))
        whole = Episodes.joined([whole, more])
    whole = whole.select(whole.lengths.cumsum() - whole.lengths < steps)
    lengths = np.diff(np.minimum(whole.lengths.cumsum(), steps), prepend=0)
    trace = {name: getattr(whole, name)[:steps] for name in ("observations", "choices", "rewards")}
    return Episodes(whole.returns, lengths, **trace)


def pick(steps: int, batch: int | None, rng: np.random.Generator) -> np.ndarray | slice:
    """Which steps make up the batch."""
    return slice(None) if batch is None else rng.choice(steps, batch, replace=False, shuffle=False)
