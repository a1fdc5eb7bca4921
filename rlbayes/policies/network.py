"""The function from an observation to a distribution over actions, and its derivatives.

    features φ(s)  →  optionally h = tanh(W₁ᵀφ)  →  outputs z  →  softmax(z), or N(z, σ²)

The parameters are the rows of each weight matrix in turn, one row a feature with the bias last, and
then log 2σ for each component of a continuous action. Features are sparse (an index and a value for
each active one), so a table of a thousand states costs no more than one of ten.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlbayes._jit import inline, jit

DENSE, TABULAR, TRIANGULAR, RULE = range(4)
TRIANGLES = 10
LOG_SPREAD = math.log(0.5)  # log σ when its parameter is zero


class Network(NamedTuple):
    """A policy's shape, in the form that compiled functions take."""

    encoding: int  # DENSE, TABULAR or TRIANGULAR; RULE if there is no network, but a function
    hidden: int  # tanh units, or 0
    features: int  # how many there are, with the bias
    active: int  # how many can be non-zero at once
    outputs: int
    is_gaussian: bool
    input_gain: float
    output_gain: float
    output_start: int  # where the weights into the outputs begin, after those into hidden units
    spread_start: int  # where a Gaussian's log 2σ begin
    size: int  # how many parameters there are
    levels: np.ndarray  # categories in each component of the observation; 0 if it is continuous
    center: np.ndarray
    scale: np.ndarray
    choices: np.ndarray  # categories in each component of the action; 0 if it is continuous


def build(
    encoding: int,
    hidden: int,
    levels: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    choices: np.ndarray,
) -> Network:
    """Count the features, and lay out the parameters."""
    continuous, categories = int((levels == 0).sum()), int(levels.sum())
    if encoding == TABULAR:
        features, active = math.prod(levels.tolist()), 1
    elif encoding == TRIANGULAR:
        features, active = TRIANGLES * continuous + categories, len(levels) + continuous
    else:
        features, active = continuous + categories + 1, len(levels) + 1
    is_gaussian = not choices.any()
    outputs = len(choices) if is_gaussian else int(choices.sum())
    output_start = features * hidden
    spread_start = output_start + (hidden + 1 if hidden else features) * outputs
    size = spread_start + outputs if is_gaussian else spread_start
    # These factors keep a unit's input near 1 under standard normal weights, at any width.
    gains = (1 / math.sqrt(active), 1 / math.sqrt(hidden)) if hidden else (1.0, 1.0)
    shape = encoding, hidden, features, active, outputs, is_gaussian
    return Network(*shape, *gains, output_start, spread_start, size, levels, center, scale, choices)


def shell(size: int, levels: np.ndarray, choices: np.ndarray) -> Network:
    """The shape of a rule with `size` parameters, for code that asks only for sizes and spaces."""
    net = build(DENSE, 0, levels, np.zeros(len(levels)), np.ones(len(levels)), choices)
    return net._replace(encoding=RULE, size=size)


def input_weights(net: Network, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view of a dense network's first layer, and the row of each component of the observation."""
    widths, columns = np.maximum(net.levels, 1), net.hidden or net.outputs
    return theta[: net.features * columns].reshape(-1, columns), widths.cumsum() - widths


def rescaled(old: Network, new: Network, theta: np.ndarray) -> np.ndarray:
    """The parameters of the same policy, for a dense network with another center and scale."""
    if new is old:
        return theta
    theta, is_real = theta.copy(), old.levels == 0
    weights, rows = input_weights(old, theta)
    weights[-1] += ((new.center - old.center) / old.scale)[is_real] @ weights[rows[is_real]]
    weights[rows[is_real]] *= (new.scale / old.scale)[is_real, None]
    return theta


def constants(net: Network) -> np.ndarray:
    """Parameters for a few policies that always take one action, spread over the actions' range."""
    levels = np.linspace(0, 1, 5 if net.is_gaussian else min(net.choices.max(), 8))[:, None]
    if net.is_gaussian:
        z = np.tile(2 * levels - 1, net.outputs)
    else:
        z = 50.0 * np.hstack([np.rint(levels * (n - 1)) == np.arange(n) for n in net.choices])
    points = np.zeros((len(z), net.size))
    if net.encoding == DENSE:  # the biases are the last row
        points[:, net.spread_start - net.outputs : net.spread_start] = z / net.output_gain
    else:
        active = 1 if net.encoding == TABULAR else len(net.levels)
        points[:, : net.spread_start] = np.tile(z, net.features) / active
    points[:, net.spread_start :] = -20
    return points


def effective_directions(net: Network) -> np.ndarray:
    """Orthonormal columns that span all changes to the parameters that can change the policy.

    Adding one number to all the logits of a choice is not such a change.
    """
    from scipy.linalg import block_diag, helmert

    if net.encoding == RULE or net.is_gaussian:
        return np.eye(net.size)
    contrasts = block_diag(*(helmert(choices).T for choices in net.choices))
    sources = (net.size - net.output_start) // net.outputs
    return block_diag(np.eye(net.output_start), *[contrasts] * sources)


@inline
def hidden_weight(net: Network, feature: int, unit: int) -> np.uint64:
    """The index of the weight from a feature to a hidden unit."""
    return np.uint64(feature * net.hidden + unit)


@inline
def output_weight(net: Network, source: int, output: int) -> np.uint64:
    """The index of the weight to an output from a hidden unit or, with none, from a feature."""
    return np.uint64(net.output_start + source * net.outputs + output)


@inline
def log_spread(parameter: float) -> float:
    """log σ, held where its exponential is safe in float32."""
    return min(max(parameter + LOG_SPREAD, -30), 30)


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
    hidden = np.zeros((len(index), net.hidden))
    z = np.zeros((len(index), 2 * net.outputs if net.is_gaussian else net.outputs))
    for t in range(len(index)):
        p = owner[t]
        for h in range(net.hidden):
            total = 0.0
            for m in range(net.active):
                total += value[t, m] * parameters[p, hidden_weight(net, index[t, m], h)]
            hidden[t, h] = math.tanh(total)
        for k in range(net.outputs):
            if net.hidden:
                total = parameters[p, output_weight(net, net.hidden, k)]  # the bias
                for h in range(net.hidden):
                    total += hidden[t, h] * parameters[p, output_weight(net, h, k)]
            else:
                total = 0.0
                for m in range(net.active):
                    total += value[t, m] * parameters[p, output_weight(net, index[t, m], k)]
            z[t, k] = net.output_gain * total
            if net.is_gaussian:
                z[t, net.outputs + k] = log_spread(parameters[p, net.spread_start + k])
    return hidden, z


@jit
def outputs(
    net: Network, parameters: np.ndarray, owner: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The outputs of `forward`, straight from the observations."""
    index, value = features(net, rows)
    return forward(net, parameters, owner, index, value)[1]


@jit
def most_probable(net: Network, z: np.ndarray) -> np.ndarray:
    """Each row's likeliest choice, from its logits, its probabilities or a Gaussian's outputs."""
    choices, first = np.empty((len(z), len(net.choices))), 0
    for j, size in enumerate(net.choices):
        for t in range(len(z)):
            choices[t, j] = z[t, j] if net.is_gaussian else z[t, first : first + size].argmax()
        first += size
    return choices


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
                log_sd = z[t, net.outputs + k]
                precision = math.exp(-log_sd)
                miss = (choices[t, k] - z[t, k]) * precision
                log_p[t] -= 0.5 * miss * miss + log_sd + 0.5 * math.log(2 * math.pi)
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
                others += slope[t, k]
                slope[t, k] = -slope[t, k]
            slope[t, taken] = others  # 1 − p, without the rounding
        first += size
    return log_p, slope


@jit
def activations(net: Network, theta: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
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
    gradient, inner = np.zeros((len(lengths), net.size)), np.zeros(net.hidden)
    t = 0
    for run, length in enumerate(lengths):
        for _ in range(length):
            for k in range(net.outputs):
                outer = net.output_gain * slope[t, k]
                if net.hidden:
                    gradient[run, output_weight(net, net.hidden, k)] += outer
                    for h in range(net.hidden):
                        at = output_weight(net, h, k)
                        gradient[run, at] += outer * hidden[t, h]
                        inner[h] += outer * theta[at] * (1 - hidden[t, h] ** 2)
                else:
                    for m in range(net.active):
                        gradient[run, output_weight(net, index[t, m], k)] += value[t, m] * outer
                if net.is_gaussian:
                    gradient[run, net.spread_start + k] += slope[t, net.outputs + k]
            for h in range(net.hidden):
                for m in range(net.active):
                    gradient[run, hidden_weight(net, index[t, m], h)] += value[t, m] * inner[h]
                inner[h] = 0
            t += 1
    return gradient


@jit
def log_probabilities(
    net: Network, theta: np.ndarray, rows: np.ndarray, choices: np.ndarray
) -> np.ndarray:
    """log π(a|s, θ) for each row."""
    return likelihood(net, activations(net, theta, rows)[3], choices)[0]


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
    if not len(rows) == len(choices) == len(weights) == lengths.sum():
        raise ValueError("scores needs one choice and weight a row, and lengths that count them.")
    index, value, hidden, z = activations(net, theta, rows)
    log_p, slope = likelihood(net, z, choices)
    for t in range(len(rows)):
        for k in range(slope.shape[1]):
            slope[t, k] *= weights[t]
    return backward(net, theta, index, value, hidden, slope, lengths), log_p


class Steps(NamedTuple):
    """What `backward` needs to turn steps into scores, with a row a step."""

    features: np.ndarray  # which ones are active
    value: np.ndarray
    hidden: np.ndarray
    slope: np.ndarray


def steps(
    net: Network, theta: np.ndarray, rows: np.ndarray, choices: np.ndarray
) -> tuple[Steps, np.ndarray]:
    """The forward pass over some steps, and each one's log π(a|s, θ)."""
    index, value, hidden, z = activations(net, theta, rows)
    log_p, slope = likelihood(net, z, choices)
    return Steps(index, value, hidden, slope), log_p


class LayerScore(NamedTuple):
    """One layer's part of step t's score is the outer product of row t of these two."""

    inputs: Any  # an array, or a sparse one
    slopes: np.ndarray


def as_matrix(net: Network, index: np.ndarray, value: np.ndarray) -> Any:
    """What `features` gives, with a row a step. It is sparse, unless all features are active."""
    from scipy.sparse import csr_array  # slow to import

    if net.active == net.features:
        return value
    starts = np.arange(0, value.size + 1, net.active)
    return csr_array((value.ravel(), index.ravel(), starts), shape=(len(value), net.features))


def layer_scores(
    net: Network, theta: np.ndarray, rows: np.ndarray, choices: np.ndarray
) -> tuple[list[LayerScore], np.ndarray]:
    """Each row's ∇log π(a|s, θ) as factors, in the order of the parameters, and its log π."""
    (index, value, hidden, slope), log_p = steps(net, theta, rows, choices)
    inputs, ones = as_matrix(net, index, value), np.ones((len(rows), 1))
    outer = net.output_gain * slope[:, : net.outputs]
    layers = [LayerScore(inputs, outer)]
    if net.hidden:
        weights = theta[net.output_start : net.spread_start].reshape(-1, net.outputs)[:-1]
        inner = outer @ weights.T * (1 - hidden**2)
        layers = [LayerScore(inputs, inner), LayerScore(np.hstack([hidden, ones]), outer)]
    if net.is_gaussian:
        layers.append(LayerScore(ones, slope[:, net.outputs :]))
    return layers, log_p
