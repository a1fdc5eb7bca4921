"""A fitted model as numbers, and the kernels that play it.

The inputs of each regression are, in turn:

    the observation and the action, standardised
    the history: the change in the observation and the action, for each earlier step
    1
    by how far the observation and the action lie beyond the range of the log

The last are zero in every row of the log, so each draw keeps the weights that the prior gave them.
That is why the draws part company where the data end.

The state is the observation as it is shown, the draw, the start, and then the inputs up to the 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlbayes._engine import WIDTH, clip, exp, f32, inline, rounded_ridges, uniform
from rlbayes._jit import jit
from rlbayes.compiled import Block, kernel

DRAW, START, INPUTS = range(3)  # rows of the state, counted from the end of the observation


class Dynamics(NamedTuple):
    """All that the kernels read. Outputs are the changes, the reward and the log odds of an end."""

    center: np.ndarray  # of each observation, each action and the reward
    scale: np.ndarray
    stride: np.ndarray  # a typical change in each observation, in units of its scale
    seen: np.ndarray  # rows low and high: the log's range of observations and actions, standardised
    limits: np.ndarray  # rows low and high: what no observation passes, standardised
    bounds: np.ndarray  # the same in its own units
    is_whole: np.ndarray  # whether each observation and action is a whole number
    starts: np.ndarray  # (start, input)
    weights: np.ndarray  # (draw, output, input, WIDTH)
    tree: np.ndarray  # see `noise.grow`
    noise: np.ndarray  # (draw, row, output)
    endings: np.ndarray  # a row for each terminal step: the observation after it, and its reward

    @property
    def near(self) -> int:
        """How many numbers an observation and an action have together."""
        return self.seen.shape[1]

    @property
    def history(self) -> int:
        return self.starts.shape[1] // self.near

    def constants(self, is_curious: bool = False) -> np.ndarray:
        """One flat array: where each field begins and ends, two sizes, a flag, and the fields."""
        sizes = self.starts.shape[1], len(self.weights), is_curious
        edges = np.cumsum([len(self) + 1 + len(sizes), *(field.size for field in self)])
        return np.concatenate([edges, sizes, *(field.ravel() for field in self)], dtype=np.float32)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """Rows of inputs up to the history, with the 1 and the rest added."""
        near = inputs[:, : self.near]
        return np.hstack([inputs, np.ones((len(inputs), 1)), near - near.clip(*self.seen)])


_CENTER, _SCALE, _STRIDE, _SEEN, _LIMITS, _BOUNDS, _IS_WHOLE = range(7)
_STARTS, _WEIGHTS, _TREE, _NOISE, _ENDINGS, _END, _INPUTS, _DRAWS, _IS_CURIOUS = range(7, 16)


@jit
def _field(constants: np.ndarray, number: int) -> np.ndarray:
    return constants[int(constants[number]) : int(constants[number + 1])]


@inline
def _pick(key: int, channel: int, count: int) -> int:
    return min(int(uniform(key, channel) * count), count - 1)


@jit
def _show(b: Block, size: int) -> None:
    """Write the observations in their own units."""
    c = b.constants
    center, scale, bounds = _field(c, _CENTER), _field(c, _SCALE), _field(c, _BOUNDS)
    for j in range(size):
        is_whole, row = _field(c, _IS_WHOLE)[j], b.state[size + INPUTS + j]
        for i in range(b.n):
            shown = center[j] + scale[j] * row[i]
            b.state[j, i] = clip(np.rint(shown) if is_whole else shown, bounds[j], bounds[size + j])


@kernel(cache=True)
def reset(b: Block) -> None:
    c = b.constants
    size, inputs, starts = len(_field(c, _STRIDE)), int(c[_INPUTS]), _field(c, _STARTS)
    for i in range(b.n):
        start = _pick(b.key[i], 1, len(starts) // inputs)
        b.state[size + DRAW, i] = _pick(b.key[i], 0, int(c[_DRAWS]))
        b.state[size + START, i] = start
        for j in range(inputs):
            b.state[size + INPUTS + j, i] = starts[start * inputs + j]
    _show(b, size)


@inline
def _complete(x: np.ndarray, seen: np.ndarray, inputs: int) -> None:
    """As `Dynamics.features`, for one row and in place."""
    near, x[inputs] = len(seen) // 2, 1
    for j in range(near):
        x[inputs + 1 + j] = x[j] - clip(x[j], seen[j], seen[near + j])


@inline
def _noise_row(tree: np.ndarray, x: np.ndarray, key: int) -> int:
    at = 0
    while tree[at] >= 0:
        at = 4 * int(tree[at + 2 + (x[int(tree[at])] > tree[at + 1])])
    return int(tree[at + 2]) + _pick(key, 0, int(tree[at + 3]))


@inline
def _last_reward(endings: np.ndarray, x: np.ndarray, size: int) -> float:
    """That of the logged ending that is nearest."""
    least, reward = math.inf, f32(0)
    for at in range(0, len(endings), size + 1):
        distance = f32(0)
        for j in range(size):
            distance += (endings[at + j] - x[j]) ** 2
        if distance < least:
            least, reward = distance, endings[at + size]
    return reward


@kernel(cache=True)
def step(b: Block) -> None:
    """It adds to `reward`. A curious model pays for the gap between two draws' predictions."""
    c, size = b.constants, len(_field(b.constants, _STRIDE))
    center, scale, stride = _field(c, _CENTER), _field(c, _SCALE), _field(c, _STRIDE)
    seen, limits, is_whole = _field(c, _SEEN), _field(c, _LIMITS), _field(c, _IS_WHOLE)
    weights, tree, noise = _field(c, _WEIGHTS), _field(c, _TREE), _field(c, _NOISE)
    endings, inputs, draws = _field(c, _ENDINGS), int(c[_INPUTS]), int(c[_DRAWS])
    near, state = size + len(b.action), b.state[size + INPUTS :]
    x, y = np.empty(inputs + 1 + near, f32), np.empty(size + 1, f32)
    table, rows = (len(x) + 1) * WIDTH, len(noise) // (draws * (size + 1))
    for i in range(b.n):
        for j in range(inputs):
            x[j] = state[j, i]
        for j in range(size, near):
            action: Any = b.action[j - size, i]
            x[j] = ((np.rint(action) if is_whole[j] else action) - center[j]) / scale[j]
        _complete(x, seen, inputs)

        draw, gap = int(b.state[size + DRAW, i]), f32(0)
        first, row = draw * (size + 2) * table, draw * rows + _noise_row(tree, x, b.key[i])
        for j in range(size + 1):
            y[j] = rounded_ridges(weights, first + j * table, x)
        if c[_IS_CURIOUS]:
            other = (draw + 1) % draws * (size + 2) * table
            for j in range(size):
                gap += abs(y[j] - rounded_ridges(weights, other + j * table, x))
        for j in range(size + 1):
            y[j] += noise[row * (size + 1) + j]

        for j in range(near, inputs):  # the history moves back by a step
            state[j, i] = x[j - near]
        for j in range(size):
            state[j, i] = clip(x[j] + stride[j] * y[j], limits[j], limits[size + j])
            if inputs > near:
                state[near + j, i] = (state[j, i] - x[j]) / stride[j] if stride[j] else 0
            x[j] = state[j, i]
        reward = center[near] + scale[near] * y[size]
        if len(endings):
            _complete(x, seen, inputs)
            odds = exp(rounded_ridges(weights, first + (size + 1) * table, x))
            if uniform(b.key[i], 1) * (1 + odds) < odds:
                b.terminated[i], reward = True, _last_reward(endings, x, size)
        b.reward[i] += gap if c[_IS_CURIOUS] else reward
    _show(b, size)
