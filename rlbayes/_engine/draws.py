"""Whole random numbers for kernels.

Each inverts its distribution function at one uniform number. So it uses up one channel, and
episodes with the same key get close results even where the distribution differs a little.
"""

import math
from typing import Any

import numpy as np

from rlbayes._engine.fastmath import uniform
from rlbayes._jit import noinline

LARGEST_MEAN = 1e7  # float32 holds every whole number up to 1.6e7


@noinline
def poisson(key: int, channel: int, mean: float) -> float:
    """A Poisson count, as a float. It is NaN unless `mean` is from 0 to ten million."""
    rate = float(mean)
    if not 0 <= rate <= LARGEST_MEAN:
        return np.nan
    count = max(math.floor(rate - 7 * math.sqrt(rate)), 0)  # any less is too rare to be drawn
    log_chance = count * math.log(rate) - math.lgamma(count + 1) if count else 0.0
    chance = math.exp(log_chance - rate)
    left = uniform(key, channel) - chance
    while left > 0 and chance > 0:
        count += 1
        chance *= rate / count
        left -= chance
    return float(count)


@noinline
def categorical(key: int, channel: int, weights: Any) -> int:
    """An index into an array or tuple of `weights`, with chances in proportion to them."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index]
    left = uniform(key, channel) * total
    for index in range(len(weights) - 1):
        left -= weights[index]
        if left < 0:
            return index
    return len(weights) - 1
