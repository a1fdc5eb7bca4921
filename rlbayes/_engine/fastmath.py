"""Arithmetic and random numbers for compiled loops.

A call to the C library's `sin` or `exp` stops the compiler from turning a loop into vector
instructions. These float32 polynomials have no calls and no branches. Random numbers are a hash of
(episode, step, channel), so they do not depend on the order in which episodes are simulated. Whole
numbers invert their distribution function at one uniform number, so episodes with the same key get
close results even where the distribution differs a little.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from rlbayes._jit import inline, noinline

f32: Any = np.float32
u32: Any = np.uint32
i32: Any = np.int32
LARGEST_MEAN = 1e7  # of a Poisson count. float32 holds every whole number up to 1.6e7.


def _reinterpret(source: Any, target: Any) -> Any:
    def typer(_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typer)


_from_bits = _reinterpret(numba.int32, numba.float32)
to_bits = _reinterpret(numba.float32, numba.int32)


@inline
def clip(x: float, low: float, high: float) -> float:
    """`x` held between `low` and `high`. NaN passes through."""
    x = f32(low) if x < f32(low) else f32(x)
    return f32(high) if x > f32(high) else x


@inline
def wrap(x: float) -> float:
    """The angle in [-π, π] that equals `x`."""
    turns = np.rint(f32(x) * f32(0.5 / math.pi))
    return (f32(x) - turns * f32(6.28125)) - turns * f32(2 * math.pi - 6.28125)


@inline
def _half_turns(x: float) -> tuple[float, float]:
    """(r, sign) with x = r + kπ, |r| ≤ π/2 and sign = (-1)^k."""
    k = np.rint(f32(x) * f32(1 / math.pi))
    r = (f32(x) - k * f32(3.140625)) - k * f32(math.pi - 3.140625)
    return r, f32(1) if k == f32(2) * np.rint(f32(0.5) * k) else f32(-1)


@inline
def sin(x: float) -> float:
    """Sine, within 3e-7 for |x| < 1000."""
    r, sign = _half_turns(x)
    s = r * r
    p = f32(-0.16666657) + s * (f32(0.008333017) + s * (f32(-1.980661e-4) + s * f32(2.600054e-6)))
    return sign * (r + r * s * p)


@inline
def cos(x: float) -> float:
    """Cosine, within 3e-7 for |x| < 1000."""
    r, sign = _half_turns(x)
    s = r * r
    p = f32(-0.49999932) + s * (f32(0.04166399) + s * (f32(-1.385593e-3) + s * f32(2.319439e-5)))
    return sign * (f32(1) + s * p)


@inline
def exp(x: float) -> float:
    """The exponential, within 1e-5 of its size. Arguments beyond ±80 count as ±80."""
    y = clip(x, -80, 80) * f32(1 / math.log(2))
    k = np.rint(y)
    r = y - k
    p = f32(0.24022242) + r * (f32(0.05550733) + r * (f32(0.009671513) + r * f32(0.001326473)))
    return (f32(1) + r * (f32(0.693147) + r * p)) * _from_bits(i32((i32(k) + 127) << 23))


@inline
def log(x: float) -> float:
    """The logarithm of a positive number, within 1e-6 of its size."""
    k = i32(i32(to_bits(f32(x)) - 0x3F3504F3) >> 23)  # x = m 2^k with m between √½ and √2
    m = _from_bits(i32(to_bits(f32(x)) - i32(k << 23)))
    r = (m - f32(1)) / (m + f32(1))
    s = r * r
    series = f32(2) + s * (f32(2 / 3) + s * (f32(2 / 5) + s * f32(2 / 7)))
    return r * series + f32(k) * f32(math.log(2))


@inline
def _mix(x: int) -> int:
    """A bijection of 32-bit words in which each input bit flips half the output bits."""
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32(u32(x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@inline
def step_key(low: int, high: int, step: int) -> int:
    """The key of one step, from the two halves of its episode's key. The reset is step -1."""
    return u32(_mix(u32(u32(low) + u32(u32(step) * u32(0x9E3779B9)))) ^ u32(high))


@inline
def uniform(key: int, channel: int) -> float:
    """A uniform number in (0, 1). Each channel 0, 1, 2, ... of a key is an independent draw."""
    bits = _mix(u32(u32(key) + u32(u32(channel) * u32(0x85EBCA6B))))
    return (f32(i32(bits >> u32(9))) + f32(0.5)) * f32(2.0**-23)


@inline
def normal(key: int, channel: int) -> float:
    """A standard normal number, by Box and Muller's method. It uses up one channel."""
    radius = np.sqrt(f32(-2) * log(uniform(key, channel)))
    return radius * cos(f32(math.pi) * uniform(key, channel + 0x40000000))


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
