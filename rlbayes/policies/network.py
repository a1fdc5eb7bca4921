"""The function from an observation to a distribution over actions, and its derivatives.

    features φ(s)  →  optionally h = tanh(W₁ᵀφ)  →  outputs z  →  softmax(z), or N(z, σ²)

The parameters are the rows of each weight matrix in turn, one row a feature with the bias last, and
then log 2σ for each component of a continuous action. Features are sparse (an index and a value for
each active one), so a table of a thousand states costs no more than one of ten.
"""

import math
from typing import NamedTuple

import numpy as np

from rlbayes.fastmath import jit

DENSE, TABULAR, TRIANGULAR = range(3)
TRIANGLES = 10
LOG_SPREAD = math.log(0.5)  # log σ when its parameter is zero


class Network(NamedTuple):
    """A policy's shape, in the form that compiled functions take."""

    encoding: int  # DENSE, TABULAR or TRIANGULAR
    hidden: int  # tanh units, or 0
    features: int  # how many there are, with the bias
    active: int  # how many can be non-zero at once
    outputs: int
    is_gaussian: bool
    input_gain: float
    output_gain: float
    levels: np.ndarray  # categories in each component of the observation; 0 if it is continuous
    center: np.ndarray
    scale: np.ndarray
    choices: np.ndarray  # categories in each component of the action


def count_features(encoding: int, levels: np.ndarray) -> tuple[int, int]:
    """How many features there are, and how many are active at once."""
    continuous, categories = int((levels == 0).sum()), int(levels.sum())
    if encoding == TABULAR:
        return math.prod(levels.tolist()), 1
    if encoding == TRIANGULAR:
        return TRIANGLES * continuous + categories, len(levels) + continuous
    return continuous + categories + 1, len(levels) + 1


@jit
def features(net: Network, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the value of each row's active features."""
    index = np.zeros((len(rows), net.active), np.int64)
    value = np.full((len(rows), net.active), net.input_gain)
    first = slot = 0
    for j, levels in enumerate(net.levels):
        center, inverse = net.center[j], 1 / net.scale[j]
        if net.encoding == TABULAR:
            for t in range(len(rows)):
                index[t, 0] = index[t, 0] * levels + int(rows[t, j])
        elif levels:
            for t in range(len(rows)):
                index[t, slot] = first + int(rows[t, j])
            first, slot = first + levels, slot + 1
        elif net.encoding == DENSE:
            for t in range(len(rows)):
                index[t, slot] = first
                value[t, slot] *= (rows[t, j] - center) * inverse
            first, slot = first + 1, slot + 1
        else:  # beyond the range, the outermost triangle stays at 1
            for t in range(len(rows)):
                x = min(max((rows[t, j] - center) * inverse, -1.0), 1.0)
                place = (x + 1) * (TRIANGLES - 1) / 2
                left = min(int(place), TRIANGLES - 2)
                index[t, slot], index[t, slot + 1] = first + left, first + left + 1
                value[t, slot], value[t, slot + 1] = 1 - (place - left), place - left
            first, slot = first + TRIANGLES, slot + 2
    if net.encoding == DENSE:
        index[:, slot] = first
    return index, value


@jit
def forward(
    net: Network, parameters: np.ndarray, owner: np.ndarray, index: np.ndarray, value: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Hidden units and outputs, with row t under `parameters[owner[t]]`.

    A Gaussian policy's outputs are its means, then the logarithms of its standard deviations.
    """
    count, outputs = len(index), net.outputs
    hidden = np.zeros((count, net.hidden))
    z = np.zeros((count, outputs * (1 + net.is_gaussian)))
    first_layer, width = (hidden, net.hidden) if net.hidden else (z, outputs)
    second = net.features * width
    for t in range(count):
        p = owner[t]
        for k in range(width):
            total = 0.0
            for m in range(net.active):
                total += value[t, m] * parameters[p, np.uint64(index[t, m] * width + k)]
            first_layer[t, k] = total
        if net.hidden:
            for h in range(width):
                hidden[t, h] = math.tanh(hidden[t, h])
            for k in range(outputs):
                total = parameters[p, second + width * outputs + k]
                for h in range(width):
                    total += hidden[t, h] * parameters[p, second + h * outputs + k]
                z[t, k] = net.output_gain * total
        if net.is_gaussian:
            for k in range(outputs):
                z[t, outputs + k] = min(max(parameters[p, k - outputs] + LOG_SPREAD, -30), 30)
    return hidden, z


@jit
def softmax(net: Network, z: np.ndarray) -> np.ndarray:
    """The probabilities of each component's choices, side by side."""
    p = np.empty_like(z)
    first = 0
    for size in net.choices:
        for t in range(len(z)):
            top, total = z[t, first], 0.0
            for k in range(first + 1, first + size):
                top = max(top, z[t, k])
            for k in range(first, first + size):
                p[t, k] = 1.0 if z[t, k] == top else math.exp(z[t, k] - top)
                total += p[t, k]
            for k in range(first, first + size):
                p[t, k] /= total
        first += size
    return p


@jit
def average_output(
    net: Network, draws: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The weighted mean over `draws` of the probabilities, or of a Gaussian's outputs."""
    index, value = features(net, rows)
    mean = np.zeros((len(rows), net.outputs * (1 + net.is_gaussian)))
    for draw in range(len(draws)):
        z = forward(net, draws, np.full(len(rows), draw), index, value)[1]
        each = z if net.is_gaussian else softmax(net, z)
        for t in range(len(rows)):
            for k in range(mean.shape[1]):
                mean[t, k] += weights[draw] * each[t, k]
    return mean


@jit
def likelihood(net: Network, z: np.ndarray, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log π(a|s) of each row's choice, and its derivative with respect to the outputs."""
    log_p = np.zeros(len(z))
    if net.is_gaussian:
        slope = np.empty_like(z)
        for t in range(len(z)):
            for k in range(net.outputs):
                log_spread = z[t, net.outputs + k]
                precision = math.exp(-log_spread)
                miss = (choices[t, k] - z[t, k]) * precision
                log_p[t] -= 0.5 * miss * miss + log_spread + 0.5 * math.log(2 * math.pi)
                slope[t, k], slope[t, net.outputs + k] = miss * precision, miss * miss - 1
        return log_p, slope
    slope = softmax(net, z)
    first = 0
    for j, size in enumerate(net.choices):
        for t in range(len(z)):
            taken = first + int(choices[t, j])
            log_p[t] += math.log(max(slope[t, taken], 1e-300))
            slope[t, taken] = others = 0.0
            for k in range(first, first + size):
                others, slope[t, k] = others + slope[t, k], -slope[t, k]
            slope[t, taken] = others  # 1 − p, without the rounding
        first += size
    return log_p, slope


@jit
def single(net: Network, theta: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """(index, value, hidden, outputs) of `rows` under one parameter vector."""
    index, value = features(net, rows)
    hidden, z = forward(net, theta.reshape(1, -1), np.zeros(len(rows), np.int64), index, value)
    return index, value, hidden, z


@jit
def backward(
    net: Network,
    theta: np.ndarray,
    index: np.ndarray,
    value: np.ndarray,
    hidden: np.ndarray,
    slope: np.ndarray,
    lengths: np.ndarray,
) -> np.ndarray:
    """Carry slopes from the outputs to the parameters, summed over runs of `lengths` rows."""
    outputs = net.outputs
    width = net.hidden if net.hidden else outputs
    second = net.features * width
    gradient, inner = np.zeros((len(lengths), len(theta))), np.zeros(width)
    t = 0
    for run, length in enumerate(lengths):
        for _ in range(length):
            if net.hidden:
                inner[:] = 0
                for k in range(outputs):
                    outer = net.output_gain * slope[t, k]
                    gradient[run, second + width * outputs + k] += outer
                    for h in range(width):
                        at = second + h * outputs + k
                        gradient[run, at] += outer * hidden[t, h]
                        inner[h] += outer * theta[at] * (1 - hidden[t, h] ** 2)
            for k in range(width):
                pull = inner[k] if net.hidden else slope[t, k]
                for m in range(net.active):
                    gradient[run, np.uint64(index[t, m] * width + k)] += value[t, m] * pull
            if net.is_gaussian:
                for k in range(outputs):
                    gradient[run, k - outputs] += slope[t, outputs + k]
            t += 1
    return gradient


@jit
def log_probabilities(
    net: Network, theta: np.ndarray, rows: np.ndarray, choices: np.ndarray
) -> np.ndarray:
    """log π(a|s, θ) for each row."""
    return likelihood(net, single(net, theta, rows)[3], choices)[0]


@jit
def scores(
    net: Network,
    theta: np.ndarray,
    rows: np.ndarray,
    choices: np.ndarray,
    weights: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Σ weight · ∇log π(a|s, θ) over each run of `lengths` rows, and each row's log π(a|s, θ)."""
    index, value, hidden, z = single(net, theta, rows)
    log_p, slope = likelihood(net, z, choices)
    for t in range(len(rows)):
        for k in range(slope.shape[1]):
            slope[t, k] *= weights[t]
    return backward(net, theta, index, value, hidden, slope, lengths), log_p
