"""The fast way to a policy's outputs, for linear and tanh policies on real-valued observations."""

from typing import Any

import numpy as np

from rlbayes import lanes
from rlbayes.fastmath import f32, inline, jit
from rlbayes.lanes import WIDTH
from rlbayes.policies.network import DENSE, LOG_SPREAD, Network

SPARE_ROWS = 3


@inline
def is_dense(net: Network) -> bool:
    """Whether `dense_outputs` can serve: every input is a real number that is used as it is."""
    return net.encoding == DENSE and net.features == len(net.levels) + 1


@jit
def scaling(net: Network) -> np.ndarray:
    """For each input, what to add to it and then what to multiply it by."""
    pairs = np.empty((len(net.center), 2), f32)
    for j in range(len(pairs)):
        pairs[j, 0], pairs[j, 1] = -net.center[j], 1 / net.scale[j]
    return pairs


@inline
def _weight(weights: np.ndarray, row: int) -> Any:
    return lanes.load(weights, row * WIDTH)


@inline
def _four_sums(w: np.ndarray, at: int, stride: int, x: np.ndarray, count: int) -> Any:
    """Σⱼ w[at + j stride] x[j] and the bias after it, for `at` and the three rows that follow."""
    end = at + count * stride
    a, b, c, d = _weight(w, end), _weight(w, end + 1), _weight(w, end + 2), _weight(w, end + 3)
    for j in range(count):
        row, term = at + j * stride, lanes.load(x, j * WIDTH)
        a, b = a + _weight(w, row) * term, b + _weight(w, row + 1) * term
        c, d = c + _weight(w, row + 2) * term, d + _weight(w, row + 3) * term
    return a, b, c, d


@inline
def _two_sums(w: np.ndarray, at: int, stride: int, x: np.ndarray, count: int) -> Any:
    end = at + count * stride
    a, b = _weight(w, end), _weight(w, end + 1)
    row = j = 0
    while row != end - at:  # with no count in sight, the compiler does not unroll this short loop
        term = lanes.load(x, j)
        a, b = a + _weight(w, at + row) * term, b + _weight(w, at + row + 1) * term
        row, j = row + stride, j + WIDTH
    return a, b


@inline
def dense_outputs(
    net: Network,
    scaling: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    state: np.ndarray,
    scratch: np.ndarray,
    z: np.ndarray,
    n: int,
) -> None:
    """`network.forward` in vector instructions, for one tile of `WIDTH` episodes at a time.

    `weights[sources[tile], :, lane]` is an episode's parameters, from `fold_gains`. The rows of
    `state` and `z` must be whole tiles long. Sums are made in fours and twos, so `weights` and
    `scratch` (shape (2, rows, WIDTH)) need `SPARE_ROWS` more rows than they use.
    """
    seen, units, slots = len(net.levels), net.hidden, z.shape[1]
    inputs, hidden, size = scratch[0], scratch[1], weights.shape[1]
    last, count = (hidden, units) if units else (inputs, seen)
    tiles = (n + WIDTH - 1) // WIDTH
    for tile in range(tiles):
        first, column = sources[tile] * size, tile * WIDTH
        for j in range(seen):
            x = lanes.load(state, j * slots + column) + lanes.spread(scaling[j, 0])
            lanes.store(inputs, j * WIDTH, x * lanes.spread(scaling[j, 1]))
        for h in range(0, units, 4):
            a, b, c, d = _four_sums(weights, first + h, units, inputs, seen)
            lanes.store(hidden, h * WIDTH, lanes.tanh(a))
            lanes.store(hidden, (h + 1) * WIDTH, lanes.tanh(b))
            lanes.store(hidden, (h + 2) * WIDTH, lanes.tanh(c))
            lanes.store(hidden, (h + 3) * WIDTH, lanes.tanh(d))
        for k in range(0, net.outputs, 2):
            a, b = _two_sums(weights, first + net.features * units + k, net.outputs, last, count)
            lanes.store(z, k * slots + column, a)
            if k + 1 < net.outputs:
                lanes.store(z, (k + 1) * slots + column, b)
        for k in range(net.outputs, len(z)):
            log_spread = _weight(weights, first + size - SPARE_ROWS - len(z) + k)
            lanes.store(z, k * slots + column, log_spread)


@inline
def fold_gains(net: Network, theta: np.ndarray, folded: np.ndarray) -> None:
    """Write `theta` with the network's fixed factors multiplied in."""
    second = net.features * net.hidden
    spreads = len(theta) - net.outputs * net.is_gaussian
    for j in range(len(theta)):
        gain = net.input_gain if j < second else net.output_gain
        folded[j] = gain * theta[j] if j < spreads else min(max(theta[j] + LOG_SPREAD, -30), 30)
