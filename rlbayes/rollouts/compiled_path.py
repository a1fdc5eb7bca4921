"""The simulator for environments whose dynamics are compiled."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from rlbayes import checks
from rlbayes.envs.base import Block, CompiledEnv
from rlbayes.policies.policy import BasePolicy
from rlbayes.policies.spaces import Actions
from rlbayes.rollouts import driver
from rlbayes.rollouts.simulator import (
    ENDLESS,
    NOTHING,
    SimulationError,
    Simulator,
    UnusableEnvironmentError,
)

_row, _rows = numba.float32[::1], numba.float32[:, ::1]
_BLOCK = numba.types.NamedTuple(
    [numba.int64, _rows, _rows, numba.uint32[::1], _row, numba.boolean[::1], _row], Block
)
STEPS_PER_CALL = 20_000_000  # Python notices Ctrl-C only between calls
STEPS_PER_THREAD = 250_000  # with less work than this, starting a thread does not pay


class CompiledSimulator(Simulator):
    """Runs a `CompiledEnv`'s kernels over blocks of episodes, in float32."""

    def __init__(self, env: CompiledEnv, horizon: int | None, threads: int | None) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.horizon = horizon or getattr(env, "horizon", None)
        self.threads = threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        reset, step = (driver.pointer(function, _BLOCK) for function in env.kernels)
        actions = Actions(env.action_space)
        limits = np.array([actions.center, actions.scale, actions.low, actions.high], np.float32)
        cut_at = horizon or checks.MAX_EPISODE_STEPS
        self._reset = (reset, env.rows, env.constants)
        self._dynamics = (step, env.constants, limits, cut_at, horizon is not None)
        self._update: tuple[Any, Any] = (None, None)

    def _fill(
        self,
        policy: BasePolicy,
        parameters: np.ndarray,
        keys: np.ndarray,
        is_greedy: bool,
        trace: bool,
        returns: np.ndarray,
        lengths: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        episodes, jobs = keys.shape[1], returns.size
        if keys.size * self._reset[1] > checks.MAX_STORED_NUMBERS:
            raise ValueError(f"{keys.size:,} start states are too many to keep. Split the call.")
        keys, returns, lengths = keys.ravel(), returns.ravel(), lengths.ravel()
        starts = driver.start_states(*self._reset, keys)
        actors = (policy.network, parameters, policy.shares, is_greedy, trace)

        def run(first: int, count: int) -> driver.Log:
            results = returns[first : first + count], lengths[first : first + count]
            status, job, step, log = driver.simulate(
                *self._dynamics, *actors, starts, keys, episodes, first, *results
            )
            self._check(status, first + job, step)
            return log

        if trace:
            return driver.sort_trace(*run(0, jobs), lengths, policy.observations.size)
        work = jobs * (self.horizon or 1000)
        threads = min(self.threads, work // STEPS_PER_THREAD, jobs // 128)
        calls = max(1, threads, min(work // STEPS_PER_CALL, jobs // 64))
        count = -(-jobs // calls)
        if threads < 2:
            for first in range(0, jobs, count):
                run(first, count)
        else:
            count = -(-jobs // (calls + -calls % threads))
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(lambda first: run(first, count), range(0, jobs, count)))
        return NOTHING, NOTHING, NOTHING

    def run_online(
        self, policy: BasePolicy, update: Any, theta: np.ndarray, memory: np.ndarray, key: int
    ) -> float:
        if self._update[0] is not update:
            vector, matrix = numba.float64[::1], numba.float64[:, ::1]
            kinds = (vector, vector, matrix, matrix, numba.float64, numba.boolean)
            self._update = update, driver.pointer(update, numba.typeof(policy.network), *kinds)
        keys = np.array([key], np.uint64)
        starts = driver.start_states(*self._reset, keys)
        status, length, total = driver.simulate_online(
            *self._dynamics, policy.network, self._update[1], theta, memory, starts, keys
        )
        self._check(status, 0, length)
        self.steps += length
        self.episodes += 1
        return total

    def _check(self, status: int, job: int, step: int) -> None:
        if status == driver.FINE:
            return
        if status == driver.TOO_LONG:
            raise UnusableEnvironmentError(ENDLESS)
        if status == driver.TOO_LARGE:
            checks.fits_in_memory("The trace", np.inf, "Trace fewer episodes.")
        fault = "reward" if status == driver.BAD_REWARD else "observation"
        raise SimulationError(
            f"At step {step} of episode {self.episodes + job + 1}, the environment's {fault} was "
            "NaN, infinite or outside its space. Check the step kernel."
        )
