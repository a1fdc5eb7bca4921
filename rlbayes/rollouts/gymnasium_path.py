"""The simulator for any Gymnasium environment.

Copies of the environment advance side by side, and the policy answers all of them in one call. A
Gymnasium vector environment would go on stepping the copies whose episodes have ended. Those steps
would be wasted, so the copies are stepped here, and only while they have work.
"""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlbayes import checks
from rlbayes.policies import acting
from rlbayes.policies.policy import NO_SHARES, BasePolicy
from rlbayes.rollouts.simulator import (
    ENDLESS,
    NOTHING,
    SimulationError,
    Simulator,
    UnusableEnvironmentError,
)

COPIES = 16
OLD_INTERFACE = (
    "This environment has the old Gym interface. In Gymnasium, reset(seed=...) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info). "
    "Update it, or wrap it with the shimmy package."
)


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The shortest limit among the `TimeLimit` wrappers around `env`."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


class GymnasiumSimulator(Simulator):
    """Steps `env`, and further copies from `make`. Without `make`, `env` is the user's own."""

    def __init__(
        self, env: gym.Env[Any, Any], make: Callable[[], gym.Env[Any, Any]] | None
    ) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.horizon = time_limit(env)
        self._envs, self._make = [env], make
        self._copies = COPIES if make else 1
        self._episodes_end = self.horizon is not None

    def close(self) -> None:
        while self._make and self._envs:
            self._envs.pop().close()

    def _open(self, count: int) -> list[gym.Env[Any, Any]]:
        while self._make and len(self._envs) < min(count, self._copies):
            env = self._make()
            if any(env.unwrapped is other.unwrapped for other in self._envs):
                self._copies = len(self._envs)  # the function hands out one object: no batches
            else:
                self._envs.append(env)
        return self._envs[:count]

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
        job_keys = keys[np.arange(len(returns)) % len(keys)].ravel()
        owners = np.arange(returns.size) // keys.shape[1]
        log: list[tuple[np.ndarray, ...]] = []
        stored = 0

        def decide(rows: np.ndarray, jobs: np.ndarray, ages: np.ndarray) -> np.ndarray:
            actors = policy.network, parameters, owners[jobs], policy.shares
            return acting.act(*actors, rows, job_keys[jobs], ages, is_greedy)

        def record(jobs: np.ndarray, rows: np.ndarray, choices: np.ndarray, *outcome: Any) -> None:
            nonlocal stored
            log.append((jobs.copy(), rows, choices, np.array(outcome[0])))
            stored += rows.size + choices.size
            checks.fits_in_memory("The trace", stored, "Trace fewer episodes.")

        self._play(policy, job_keys, decide, record if trace else None, returns, lengths)
        if not trace:
            return NOTHING, NOTHING, NOTHING
        jobs, rows, choices, rewards = (np.concatenate(part) for part in zip(*log, strict=True))
        order = np.argsort(jobs, kind="stable")
        return rows[order], choices[order], rewards[order]

    def run_online(
        self, policy: BasePolicy, update: Any, theta: np.ndarray, memory: np.ndarray, key: int
    ) -> float:
        keys = np.array([key], np.uint64)
        returns, lengths = np.zeros(1), np.zeros(1, np.int64)

        def decide(rows: np.ndarray, jobs: np.ndarray, ages: np.ndarray) -> np.ndarray:
            return acting.act(policy.network, theta[None], jobs, NO_SHARES, rows, keys, ages, False)

        def learn(_: np.ndarray, rows: np.ndarray, choices: np.ndarray, *outcome: Any) -> None:
            (reward,), seen, terminated = outcome
            both = np.concatenate([rows, policy.observations.rows(seen)])
            update(policy.network, theta, memory, both, choices, reward, bool(terminated))

        self._play(policy, keys, decide, learn, returns, lengths)
        self.steps += int(lengths[0])
        self.episodes += 1
        return float(returns[0])

    def _play(
        self,
        policy: BasePolicy,
        keys: np.ndarray,
        decide: Callable[..., np.ndarray],
        watch: Callable[..., None] | None,
        returns: np.ndarray,
        lengths: np.ndarray,
    ) -> None:
        """Play one episode for each key, and write its return and length."""
        returns, lengths = returns.ravel(), lengths.ravel()
        if not self._episodes_end and len(keys) > 1:  # one copy finds an endless episode soonest
            self._play(policy, keys[:1], decide, watch, returns, lengths)
            next_job = 1
        else:
            next_job = 0
        envs = self._open(len(keys) - next_job)
        jobs, ages = np.arange(next_job, next_job + len(envs)), np.zeros(len(envs), np.int64)
        next_job += len(envs)
        totals, encode, slot = [0.0] * len(envs), policy.observations.rows, 0
        try:
            seen = []
            for slot, env in enumerate(envs):
                seen.append(_reset(env, keys[jobs[slot]]))
            while envs:
                try:
                    rows = encode(seen)
                except ValueError:
                    for slot in range(len(seen)):  # find the culprit, for the message
                        encode([seen[slot]])
                    raise
                choices = decide(rows, jobs, ages)
                ages += 1
                seen, rewards, ended = [], [], []
                for slot, action in enumerate(policy.actions.decode(choices)):
                    outcome = envs[slot].step(action)
                    if len(outcome) != 5:
                        raise UnusableEnvironmentError(OLD_INTERFACE)
                    observation, reward, terminated, truncated, _ = outcome
                    reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
                    if not math.isfinite(reward):
                        raise ValueError(f"The reward was {reward}.")
                    totals[slot] += reward
                    seen.append(observation)
                    rewards.append(reward)
                    if terminated or truncated:
                        ended.append(slot)
                if watch:
                    watch(jobs, rows, choices, rewards, seen, terminated)
                for slot in reversed(ended):
                    returns[jobs[slot]], lengths[jobs[slot]] = totals[slot], ages[slot]
                    if next_job < len(keys):
                        jobs[slot], ages[slot], totals[slot] = next_job, 0, 0.0
                        seen[slot] = _reset(envs[slot], keys[next_job])
                        next_job += 1
                    else:
                        del envs[slot], totals[slot], seen[slot]
                        keep = np.arange(len(jobs)) != slot
                        jobs, ages = jobs[keep], ages[keep]
                if not self.horizon and envs and ages.max() >= checks.MAX_EPISODE_STEPS:
                    raise UnusableEnvironmentError(ENDLESS)
        except UnusableEnvironmentError:
            raise
        except Exception as error:
            where = f"step {ages[slot]} of episode {self.episodes + jobs[slot] + 1}"
            raise SimulationError(f"At {where}, {type(error).__name__}: {error}") from error
        self._episodes_end = True


def _reset(env: gym.Env[Any, Any], key: np.uint64) -> Any:
    # 31 bits suit every way of seeding that an environment may use inside.
    outcome = env.reset(seed=int(key) >> 33)
    if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], dict)):
        raise UnusableEnvironmentError(OLD_INTERFACE)
    return outcome[0]
