"""The compiled loops that join a policy to an environment's kernels.

The kernels arrive as function pointers, so each loop is compiled once for all environments.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba.typed import List

from rlbayes.checks import MAX_STORED_NUMBERS
from rlbayes.envs.base import Block
from rlbayes.fastmath import boolean, clip, f32, i32, inline, jit, step_key, to_bits, wide
from rlbayes.lanes import WIDTH
from rlbayes.policies import acting, dense
from rlbayes.policies.network import Network

FINE, BAD_OBSERVATION, BAD_REWARD, TOO_LONG, TOO_LARGE = range(5)
SLOTS = 256
Log = tuple[np.ndarray, np.ndarray]  # a column for each step, and the job that took it


@numba.njit(cache=True)
def _listed(function: Any) -> Any:
    held = List()
    held.append(function)
    return held


@cache
def pointer(function: Any, *arguments: Any) -> Any:
    """`function` in a typed list. Passing it bare would cost 0.1 ms at every call of a loop."""
    kind = numba.types.FunctionType(numba.void(*arguments))
    function.compile(kind.signature)
    return _listed.compile((kind,))(function)


@jit
def _aligned(size: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(size + WIDTH, f32)
    skip = -np.int64(room.ctypes.data // 4) % WIDTH
    return room[skip : skip + size]


@jit
def _rows(rows: int, slots: int) -> np.ndarray:
    return _aligned(rows * slots).reshape(rows, slots)


@jit
def _new_block(slots: int, rows: int, actions: int, constants: np.ndarray) -> Block:
    return Block(
        slots,
        _rows(rows, slots),
        _rows(actions, slots),
        _aligned(slots).view(np.uint32),
        _aligned(slots),
        np.zeros(slots, np.bool_),
        constants,
    )


@inline
def _call(kernel: Any, b: Block, n: int) -> None:
    kernel(Block(n, b.state, b.action, b.key, b.reward, b.terminated, b.constants))


@jit
def start_states(reset: Any, rows: int, constants: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The first state of each episode, a row each. Parameter vectors that share keys share this."""
    b = _new_block(min(len(keys), SLOTS), rows, 1, constants)
    starts = np.empty((len(keys), rows), f32)
    for first in range(0, len(keys), b.n):
        n = min(b.n, len(keys) - first)
        b.state[:] = 0
        for i in range(n):
            b.key[i] = step_key(keys[first + i], keys[first + i] >> np.uint64(32), -1)
        _call(reset[0], b, n)
        acting.transpose(b.state, starts[first:], rows, n)
    return starts


@inline
def _is_below(row: np.ndarray, first: int, last: int, limit: float) -> bool:
    """Whether |x| < limit along part of a row. Bits rise with size, and NaN's are highest."""
    top = i32(0)
    for i in range(np.uint64(first), np.uint64(last)):
        top = max(top, i32(to_bits(row[i]) & 0x7FFFFFFF))
    return top < to_bits(f32(limit))


@inline
def _is_valid(levels: np.ndarray, state: np.ndarray, first: int, last: int) -> bool:
    """Whether these columns' observations are finite, and name states that exist."""
    valid = True
    for j in range(len(levels)):
        valid &= _is_below(state[j], first, last, levels[j] if levels[j] else np.inf)
        for i in range(np.uint64(first), np.uint64(last if levels[j] else first)):
            valid &= state[j, i] >= 0
    return valid


@inline
def _send(limits: np.ndarray, choice: np.ndarray, action: np.ndarray, n: int) -> None:
    """Scale and clip choices into actions. `limits` has rows center, scale, low and high."""
    for j in range(len(action)):
        center, scale, low, high = limits[0, j], limits[1, j], limits[2, j], limits[3, j]
        for i in range(n):
            action[j, i] = clip(center + scale * choice[j, i], low, high)


@wide
def simulate(
    step: Any,
    constants: np.ndarray,
    limits: np.ndarray,
    horizon: int,
    is_limited: bool,
    net: Network,
    parameters: np.ndarray,
    shares: np.ndarray,
    is_greedy: bool,
    trace: bool,
    starts: np.ndarray,
    keys: np.ndarray,
    episodes: int,
    first_job: int,
    returns: np.ndarray,
    lengths: np.ndarray,
) -> tuple[int, int, int, Log]:
    """Run the jobs from `first_job` on that fill `returns`. A job is one actor's one episode.

    A slot whose episode has ended takes the next job at once. Returns (status, job, step, log),
    where the log holds the trace in the order in which it was simulated.
    """
    levels = net.levels
    seen, components, plan = len(levels), limits.shape[1], dense.layout(net)
    is_dense = dense.is_dense(net) and not len(shares)
    size = plan.size * is_dense
    # Each slot has its own copy of the weights, and these should stay in the processor's cache.
    tiles = min(max(4096 // size, 2), SLOTS // WIDTH) if is_dense else SLOTS // WIDTH
    n = ending = min(len(returns), tiles * WIDTH)
    tiles = (n + WIDTH - 1) // WIDTH
    slots = tiles * WIDTH
    b = _new_block(slots, starts.shape[1], components, constants)
    state, key, reward, terminated = b.state, b.key, b.reward, b.terminated
    low, high = _aligned(slots).view(np.uint32), _aligned(slots).view(np.uint32)
    born, total = _aligned(slots).view(np.int32), _aligned(2 * slots).view(np.float64)
    job, owner, sources = np.zeros(slots, np.int64), np.full(slots, -1), np.arange(tiles)
    flat = _aligned(size * slots)
    weights = flat.reshape(tiles, size, WIDTH)
    folded, hidden = _aligned(size), _aligned(plan.units * WIDTH)
    z = _rows(net.outputs * (1 + net.is_gaussian), slots)
    choice, scratch = _rows(components, slots), _aligned(slots)
    rows, ended = np.zeros((slots, seen)), np.arange(slots)
    width = seen + components + 1
    # As plain variables that the loop may rebind, these would have references counted every step.
    held = [(np.empty((width, 0), f32), np.empty(0, np.int32))]

    advance = step[0]
    next_job = logged = clock = 0
    deadline = horizon  # no episode reaches its time limit before this
    actor, episode = divmod(first_job, episodes)
    group, folded_actor = actor * episodes % len(keys), -1
    while True:
        for e in range(ending - 1, -1, -1):  # from the top, so that slot n - 1 is always live
            i = np.uint64(ended[np.uint64(e)])
            tile, lane = i // np.uint64(WIDTH), i % np.uint64(WIDTH)
            if next_job < len(returns):
                at = np.uint64(group + episode)
                for row in range(len(state)):
                    state[row, i] = starts[at, row]
                if is_dense and owner[i] != actor:
                    if folded_actor != actor:
                        dense.fold(net, plan, parameters[actor], folded)
                        folded_actor = actor
                    for row in range(size):
                        weights[tile, row, lane] = folded[row]
                low[i], high[i] = keys[at], keys[at] >> np.uint64(32)
                job[i], owner[i], born[i], total[i] = next_job, actor, clock, 0
                next_job, episode = next_job + 1, episode + 1
                if episode == episodes:
                    actor, episode, group = actor + 1, 0, (group + episodes) % len(keys)
            else:
                n -= 1
                if ended[e] != n:
                    for row in range(len(state)):
                        state[row, i] = state[row, n]
                    for row in range(size * (owner[i] != owner[n])):
                        weights[tile, row, lane] = weights[n // WIDTH, row, n % WIDTH]
                    low[i], high[i], job[i], owner[i] = low[n], high[n], job[n], owner[n]
                    born[i], total[i] = born[n], total[n]
            terminated[i] = False
        if n == 0:
            return FINE, 0, logged, held[0]
        if ending and is_dense and net.hidden:
            _find_twins(owner, sources)

        if not _is_valid(levels, state, 0, n):
            for slot in range(n):
                if not _is_valid(levels, state, slot, slot + 1):
                    return BAD_OBSERVATION, job[slot], clock - born[slot], held[0]
        for slot in range(n):
            key[slot] = step_key(low[slot], high[slot], clock - born[slot])
        if is_dense:
            dense.outputs(plan, flat, sources, state, hidden, z, n)
        else:
            acting.transpose(state, rows, seen, n)
            out = acting.general_outputs(net, parameters, owner, shares, rows[:n], key, is_greedy)
            acting.transpose(out, z, n, len(z))
        acting.choose(net, z, key, is_greedy, choice, scratch, n)
        _send(limits, choice, b.action, n)

        if trace:
            if logged + n > len(held[0][1]):
                if logged * width > MAX_STORED_NUMBERS:
                    return TOO_LARGE, 0, logged, held[0]
                held[0] = _grown(held[0], logged, len(returns) * min(horizon, 256))
            log, log_jobs = held[0]
            for row in range(seen):
                _append(state[row], log[row], logged, n)
            for row in range(components):
                _append(choice[row], log[seen + row], logged, n)
            _append(job, log_jobs, logged, n)
        for slot in range(n):
            reward[slot] = 0
        _call(advance, b, n)
        clock += 1
        if trace:
            _append(reward, held[0][0][width - 1], logged, n)
            logged += n

        is_finite, any_ended = _is_below(reward, 0, n, np.inf), False
        for slot in range(n):
            total[slot] += reward[slot]
        for slot in range(n):
            any_ended |= terminated[slot]
        for slot in range(0 if is_finite else n):
            if not np.isfinite(reward[slot]):
                return BAD_REWARD, job[slot], clock - born[slot], held[0]
        if clock >= deadline:
            oldest = clock
            for slot in range(n):
                is_late = clock - born[slot] >= horizon and not terminated[slot]
                if is_late and not is_limited:
                    return TOO_LONG, job[slot], horizon, held[0]
                terminated[slot] |= is_late
                oldest = min(oldest, clock if terminated[slot] else born[slot])
            any_ended, deadline = True, oldest + horizon
        ending = 0
        for slot in range(n if any_ended else 0):
            ended[np.uint64(ending)] = slot
            ending += terminated[slot]
        for e in range(ending):
            i = np.uint64(ended[e])
            returns[np.uint64(job[i])], lengths[np.uint64(job[i])] = total[i], clock - born[i]


@inline
def _find_twins(owner: np.ndarray, sources: np.ndarray) -> None:
    """Let a tile read the weights of the one before, when they are equal and so already cached."""
    for tile in range(1, len(sources)):
        is_twin = True
        for i in range(np.uint64(tile * WIDTH), np.uint64((tile + 1) * WIDTH)):
            is_twin &= owner[i] == owner[i - np.uint64(WIDTH)]
        sources[tile] = sources[tile - 1] if is_twin else tile


@inline
def _append(source: np.ndarray, target: np.ndarray, at: int, n: int) -> None:
    for i in range(n):
        target[np.uint64(at + i)] = source[i]


@jit
def _grown(old: Log, used: int, guess: int) -> Log:
    log, jobs = old
    capacity = max(2 * len(jobs), min(guess, 2**16)) + SLOTS
    new_log, new_jobs = np.empty((len(log), capacity), f32), np.empty(capacity, np.int32)
    for row in range(len(log)):
        _append(log[row], new_log[row], 0, used)
    _append(jobs, new_jobs, 0, used)
    return new_log, new_jobs


@jit
def sort_trace(
    log: np.ndarray, jobs: np.ndarray, lengths: np.ndarray, seen: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Observations, choices and rewards, one episode after another."""
    place, steps = np.empty(len(lengths), np.uint64), 0
    for job in range(len(lengths)):
        place[job], steps = steps, steps + lengths[job]
    components = len(log) - seen - 1
    rows, choices, rewards = np.empty((steps, seen)), np.empty((steps, components)), np.empty(steps)
    for t in range(steps):
        owner = np.uint64(jobs[t])
        at = place[owner]
        place[owner] += np.uint64(1)
        for j in range(seen):
            rows[at, j] = log[j, t]
        for j in range(components):
            choices[at, j] = log[np.uint64(seen + j), t]
        rewards[at] = log[np.uint64(seen + components), t]
    return rows, choices, rewards


@jit
def simulate_online(
    step: Any,
    constants: np.ndarray,
    limits: np.ndarray,
    horizon: int,
    is_limited: bool,
    net: Network,
    update: Any,
    theta: np.ndarray,
    memory: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
) -> tuple[int, int, float]:
    """One episode, with a call of `update` after each step. Returns (status, length, return)."""
    b = _new_block(1, starts.shape[1], limits.shape[1], constants)
    acting.transpose(starts, b.state, 1, len(b.state))
    rows, choice = np.zeros((2, len(net.levels))), np.zeros((limits.shape[1], 1), f32)
    owner, age, shares = np.zeros(1, np.int64), np.zeros(1, np.int64), np.empty((0, 0))
    total, parameters = 0.0, theta.reshape(1, -1)
    if not _is_valid(net.levels, b.state, 0, 1):
        return BAD_OBSERVATION, 0, total
    while age[0] < horizon and not b.terminated[0]:
        acting.transpose(b.state, rows, len(net.levels), 1)
        chosen = acting.act(net, parameters, owner, shares, rows[:1], keys, age, boolean(False))
        acting.transpose(chosen, choice, 1, len(choice))
        _send(limits, choice, b.action, 1)
        b.key[0] = step_key(keys[0], keys[0] >> np.uint64(32), age[0])
        b.reward[0] = 0
        step[0](b)
        age[0] += 1
        total += b.reward[0]
        if not np.isfinite(total):
            return BAD_REWARD, age[0], total
        if not _is_valid(net.levels, b.state, 0, 1):
            return BAD_OBSERVATION, age[0], total
        acting.transpose(b.state, rows[1:], len(net.levels), 1)
        update[0](net, theta, memory, rows, chosen, np.float64(b.reward[0]), b.terminated[0])
    return FINE if is_limited or b.terminated[0] else TOO_LONG, age[0], total
