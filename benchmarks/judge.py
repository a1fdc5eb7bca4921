"""The judge that scores every entrant of the race in Gymnasium's own environment."""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from booktools.studies.race import TASKS, Check

GROWTH, FINAL_EPISODES = 1.25, 100
FIRST_CHECK = 2000 / GROWTH**13  # 110 steps, on the grid that passes through 2,000

Actor = Callable[[np.ndarray], np.ndarray]


def score(task: str, actor: Actor, episodes: int, stream: int) -> float:
    """Mean return of `actor`, a function from a batch of observations to a batch of actions."""
    envs = [gym.make(task) for _ in range(episodes)]
    seeds = np.random.SeedSequence(2026, spawn_key=(stream,)).generate_state(episodes)
    live = {env: env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)}
    total = 0.0
    while live:
        for env, action in zip(list(live), actor(np.array(list(live.values()))), strict=True):
            live[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del live[env]
                env.close()
    return total / episodes


class Judge:
    """Draws an entrant's learning curve. The time spent judging is not the entrant's."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.checks: list[Check] = []
        self._next_check = float(FIRST_CHECK)
        self._started = time.process_time()

    def watch(self, steps: int, actor: Actor) -> None:
        """Take a check, if one is due. They fall on one grid for every entrant."""
        if steps >= self._next_check:
            self._check(steps, actor, TASKS[self.task].episodes, stream=0)
        while self._next_check <= steps:
            self._next_check *= GROWTH

    def finish(self, steps: int, actor: Actor) -> list[Check]:
        """The curve. Its last point is the final policy, on episodes that no check has used."""
        self.checks = [check for check in self.checks if check.steps < steps]
        self._check(steps, actor, FINAL_EPISODES, stream=1)
        return self.checks

    def _check(self, steps: int, actor: Actor, episodes: int, stream: int) -> None:
        paused = time.process_time()
        mean = score(self.task, actor, episodes, stream)
        self.checks.append(Check(steps, round(paused - self._started, 4), round(mean, 2)))
        self._started += time.process_time() - paused
