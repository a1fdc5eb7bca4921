"""The fast way to a policy's outputs, for linear and tanh policies on real-valued observations.

Episodes come in tiles of `WIDTH`, and each has its own column of weights. A column holds, in turn:

    a starting value for each output
    for each four inputs, four weights for each hidden unit or, with none, each summed output
    the hidden units' biases
    for each summed output, a weight for each hidden unit

Inputs and units are padded to fours with zero weights, so no inner loop is short. Only differences
between logits matter, so each component's first is subtracted from the others, and is not summed.
"""

from typing import Any, NamedTuple

import numpy as np

from rlbayes import lanes
from rlbayes.fastmath import apart, f32, inline, jit
from rlbayes.lanes import WIDTH
from rlbayes.policies.network import DENSE, LOG_SPREAD, Network

FOUR = 4 * WIDTH


class Layout(NamedTuple):
    """What `fold` and `outputs` share."""

    size: int  # weights in a column
    biases: int  # where those of the hidden units start
    units: int  # with the padding
    rows: np.ndarray  # the row of the state behind each input, with the padding
    shift: np.ndarray  # added to each input
    summed: np.ndarray  # the outputs that depend on the observation
    reference: np.ndarray  # for each of those, the logit that is subtracted from it, or -1


@inline
def is_dense(net: Network) -> bool:
    """Whether `outputs` can serve: every input is a real number that is used as it is."""
    return net.encoding == DENSE and 1 < net.features == len(net.levels) + 1


@jit
def layout(net: Network) -> Layout:
    """The layout of this network's weights."""
    count = net.outputs if net.is_gaussian else net.outputs - len(net.choices)
    summed, reference = np.empty(count, np.int64), np.empty(count, np.int64)
    first = k = 0
    for size in net.choices:
        for output in range(first + 1, first + size):
            summed[k], reference[k], k = output, first, k + 1
        first += size
    for k in range(count * net.is_gaussian):
        summed[k], reference[k] = k, -1
    inputs, units = (len(net.levels) + 3) // 4 * 4, (net.hidden + 3) // 4 * 4
    rows, shift = np.empty(inputs, np.int64), np.empty(inputs, f32)
    for j in range(inputs):
        rows[j] = min(j, len(net.levels) - 1)
        shift[j] = -net.center[rows[j]]
    biases = net.outputs * (1 + net.is_gaussian) + inputs * (units if units else count)
    return Layout(biases + units * (1 + count), biases, units, rows, shift, summed, reference)


@inline
def _last_layer(net: Network, plan: Layout, theta: np.ndarray, term: int, k: int) -> float:
    """The weight from `term` to summed output `k`."""
    row = net.features * net.hidden + term * net.outputs
    offset = theta[row + plan.reference[k]] if plan.reference[k] >= 0 else 0.0
    return float(net.output_gain * (theta[row + plan.summed[k]] - offset))


@apart
def fold(net: Network, plan: Layout, theta: np.ndarray, column: np.ndarray) -> None:
    """Write `theta`, with all fixed factors multiplied in, into a `column` that began as zeros."""
    seen, hidden, count = len(net.levels), net.hidden, len(plan.summed)
    starts = net.outputs * (1 + net.is_gaussian)
    for k in range(net.outputs, starts):
        column[k] = min(max(theta[len(theta) - starts + k] + LOG_SPREAD, -30), 30)
    for k in range(count):
        column[plan.summed[k]] = _last_layer(net, plan, theta, hidden if hidden else seen, k)
        for h in range(hidden):
            weight = lanes.TANH_OUT * _last_layer(net, plan, theta, h, k)
            column[plan.biases + (1 + k) * plan.units + h] = weight
    for j in range(seen):
        at, inverse = (
            starts + j // 4 * 4 * (plan.units if hidden else count) + j % 4,
            1 / net.scale[j],
        )
        for h in range(hidden):
            column[at + 4 * h] = lanes.TANH_IN * inverse * net.input_gain * theta[j * hidden + h]
        for k in range(0 if hidden else count):
            column[at + 4 * k] = inverse * _last_layer(net, plan, theta, j, k)
    for h in range(hidden):
        column[plan.biases + h] = lanes.TANH_IN * net.input_gain * theta[seen * hidden + h]


@inline
def _places(plan: Layout, j: int, slots: int) -> Any:
    """Where four inputs are in the state, and what to add to each."""
    rows, shift = plan.rows, plan.shift
    at = rows[j] * slots, rows[j + 1] * slots, rows[j + 2] * slots, rows[j + 3] * slots
    return at, (shift[j], shift[j + 1], shift[j + 2], shift[j + 3])


@inline
def _inputs(state: np.ndarray, places: Any, column: int) -> Any:
    at, shift = places
    return (
        lanes.load(state, at[0] + column) + lanes.spread(shift[0]),
        lanes.load(state, at[1] + column) + lanes.spread(shift[1]),
        lanes.load(state, at[2] + column) + lanes.spread(shift[2]),
        lanes.load(state, at[3] + column) + lanes.spread(shift[3]),
    )


@inline
def _plus_dot(total: Any, weights: np.ndarray, at: int, x: Any) -> Any:
    w = lanes.load_four(weights, at)
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]


@inline
def _linear(plan: Layout, weights: np.ndarray, state: np.ndarray, z: np.ndarray, n: int) -> None:
    at, slots = len(z) * WIDTH, z.shape[1]
    for j in range(0, len(plan.rows), 4):
        places = _places(plan, j, slots)
        for k in range(len(plan.summed)):
            row = plan.summed[k] * slots
            for column in range(0, n, WIDTH):
                total, x = lanes.load(z, row + column), _inputs(state, places, column)
                lanes.store(z, row + column, _plus_dot(total, weights, column * plan.size + at, x))
            at += FOUR


@inline
def _four_units(so_far: np.ndarray, offset: int, weights: np.ndarray, at: int, x: Any) -> Any:
    a, b, c, d = lanes.load_four(so_far, offset)
    a, b = _plus_dot(a, weights, at, x), _plus_dot(b, weights, at + FOUR, x)
    return a, b, _plus_dot(c, weights, at + 2 * FOUR, x), _plus_dot(d, weights, at + 3 * FOUR, x)


@inline
def _tanh_tile(
    plan: Layout,
    weights: np.ndarray,
    first: int,
    state: np.ndarray,
    hidden: np.ndarray,
    z: np.ndarray,
    column: int,
) -> None:
    """The last four inputs, tanh and the first output share a loop, so loads overlap with sums."""
    at, slots, end = first + len(z) * WIDTH, z.shape[1], plan.units * WIDTH
    so_far, offset = weights, first + plan.biases * WIDTH
    for j in range(0, len(plan.rows) - 4, 4):
        x = _inputs(state, _places(plan, j, slots), column)
        for h in range(0, end, FOUR):
            sums = _four_units(so_far, offset + h, weights, at + 4 * h, x)
            lanes.store_four(hidden, h, sums)
        so_far, offset, at = hidden, 0, at + 4 * end
    x = _inputs(state, _places(plan, len(plan.rows) - 4, slots), column)
    outer, total = at + 5 * end, lanes.spread(f32(0))
    a, b, c, d = _four_units(so_far, offset, weights, at, x)
    for h in range(0, end, FOUR):
        units = lanes.tanh_pair(a, b) + lanes.tanh_pair(c, d)
        if h + FOUR < end:  # the next sums are made while the divisions are under way
            a, b, c, d = _four_units(so_far, offset + h + FOUR, weights, at + 4 * (h + FOUR), x)
        total = _plus_dot(total, weights, outer + h, units)
        lanes.store_four(hidden, h, units)
    for k in range(len(plan.summed)):
        for h in range(0, end if k else 0, FOUR):
            total = _plus_dot(total, weights, outer + k * end + h, lanes.load_four(hidden, h))
        place = plan.summed[k] * slots + column
        lanes.store(z, place, lanes.load(z, place) + total)
        total = lanes.spread(f32(0))


@apart
def outputs(
    plan: Layout,
    weights: np.ndarray,
    sources: np.ndarray,
    state: np.ndarray,
    hidden: np.ndarray,
    z: np.ndarray,
    n: int,
) -> None:
    """`network.forward` in vector instructions, up to a constant in each component's logits.

    `weights` is (tiles, `plan.size`, WIDTH), flattened. A tanh policy reads those of
    `sources[tile]`, and needs `plan.units` × WIDTH numbers of scratch in `hidden`. The rows of
    `state` and `z` must be whole tiles long.
    """
    for k in range(len(z)):
        for column in range(0, n, WIDTH):
            start = lanes.load(weights, column * plan.size + k * WIDTH)
            lanes.store(z, k * z.shape[1] + column, start)
    if not plan.units:
        _linear(plan, weights, state, z, n)
    elif len(plan.summed):
        for column in range(0, n, WIDTH):
            first = sources[column // WIDTH] * plan.size * WIDTH
            _tanh_tile(plan, weights, first, state, hidden, z, column)
