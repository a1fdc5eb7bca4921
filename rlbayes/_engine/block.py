"""The block of episodes that a kernel works on, and the way to call one."""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.typed import List

from rlbayes._engine.fastmath import f32, step_key
from rlbayes._engine.lanes import WIDTH
from rlbayes._jit import inline, jit

SLOTS = 256  # the most episodes in a block
SPARE_ROWS = 8


class Block(NamedTuple):
    """The episodes being simulated side by side. Episode `i` is column `i` of each array.

    Attributes:
        n: How many columns are in use. Loop over `range(n)`.
        state: float32, one row a state variable. The first rows are the observation.
        action: float32, one row a component of the action, already inside the action space.
        key: This step's key for `uniform` and `normal`.
        reward: `step` writes the reward here. It starts as 0.
        terminated: `step` writes True here when the episode is over. It starts as False.
        constants: float32, the environment's own numbers. Read only.
    """

    n: int
    state: np.ndarray
    action: np.ndarray
    key: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    constants: np.ndarray


_ROW, _ROWS = numba.float32[::1], numba.float32[:, ::1]
_FIELDS = [numba.int64, _ROWS, _ROWS, numba.uint32[::1], _ROW, numba.boolean[::1], _ROW]
KERNEL = numba.void(numba.types.NamedTuple(_FIELDS, Block))  # the signature of reset and step


@jit
def _listed(first: Any, second: Any) -> Any:
    held = List()
    held.append(first)
    held.append(second)
    return held


@cache
def pointer(signature: Any, *functions: Any) -> Any:
    """One function or two in a typed list. Passing one bare would cost 0.1 ms at every call."""
    for function in functions:
        function.compile(signature)
    kind = numba.types.FunctionType(signature)
    return _listed.compile((kind, kind))(functions[0], functions[-1])  # type: ignore[attr-defined]


@jit
def aligned(size: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(size + WIDTH, f32)
    skip = -np.int64(room.ctypes.data // 4) % WIDTH
    return room[skip : skip + size]


@jit
def aligned_rows(rows: int, slots: int) -> np.ndarray:
    """A matrix of `aligned` zeros."""
    return aligned(rows * slots).reshape(rows, slots)


@jit
def new_block(
    slots: int, rows: int, actions: int, constants: np.ndarray
) -> tuple[Block, np.ndarray]:
    """A block of zeros, and spare rows behind its state, where a bad index does no harm."""
    room = aligned_rows(rows + SPARE_ROWS, slots)
    block = Block(
        slots,
        room[:rows],
        aligned_rows(actions, slots),
        aligned(slots).view(np.uint32),
        aligned(slots),
        np.zeros(slots, np.bool_),
        constants,
    )
    return block, room[rows:]


@jit
def last_row_used(spare: np.ndarray) -> int:
    """The last of the spare rows that a kernel has written to, or -1."""
    last = -1
    for row in range(len(spare)):
        is_used = False
        for i in range(spare.shape[1]):
            is_used |= spare[row, i] != 0
        last = row if is_used else last
    return last


@inline
def call(kernel: Any, b: Block, n: int) -> None:
    """Run `kernel` on the first `n` columns."""
    kernel(Block(n, b.state, b.action, b.key, b.reward, b.terminated, b.constants))


@inline
def transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """Copy the top left corner of `source` into `target`, turned."""
    for r in range(rows):
        for c in range(columns):
            target[c, r] = source[r, c]


@jit
def start_states(reset: Any, rows: int, constants: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The first state of each episode, a row each. Parameter vectors that share keys share this."""
    b, _ = new_block(min(len(keys), SLOTS), rows, 1, constants)
    starts = np.empty((len(keys), rows), f32)
    for first in range(0, len(keys), b.n):
        n = min(b.n, len(keys) - first)
        b.state[:] = 0
        for i in range(n):
            b.key[i] = step_key(keys[first + i], keys[first + i] >> np.uint64(32), -1)
        call(reset, b, n)
        transpose(b.state, starts[first:], rows, n)
    return starts
