"""The race's tasks, and the judge that scores every entrant in Gymnasium's own environment."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

# Gymnasium's own "solved" returns. It gives none for Pendulum.
THRESHOLDS = {
    "CartPole-v1": 475.0,
    "Acrobot-v1": -100.0,
    "MountainCar-v0": -110.0,
    "Pendulum-v1": -200.0,
    "LunarLander-v3": 200.0,
    "Swimmer-v4": 360.0,
}
SLOW_TASKS = ("LunarLander-v3", "Swimmer-v4")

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
    """Notes when an entrant first solves its task. The time spent judging is not the entrant's.

    Checks start at 2,000 steps and come each time the count of steps has grown by a quarter.
    """

    def __init__(self, task: str) -> None:
        self.task = task
        self.next_check = 2000.0
        self.solved: dict[str, float] = {}
        self.started = time.process_time()

    def watch(self, steps: int, actor: Actor) -> None:
        if self.solved or steps < self.next_check:
            return
        paused = time.process_time()
        self.next_check = 1.25 * steps
        episodes = 10 if self.task in SLOW_TASKS else 50
        if score(self.task, actor, episodes, stream=0) >= THRESHOLDS[self.task]:
            self.solved = {"solved_steps": steps, "solved_cpu": paused - self.started}
        self.started += time.process_time() - paused

    def finish(self, steps: int, actor: Actor) -> dict[str, Any]:
        cpu = time.process_time() - self.started
        self.next_check = 0
        self.watch(steps, actor)
        final = score(self.task, actor, 100, stream=1)
        return {"final_return": final, "steps": steps, "cpu": cpu, **self.solved}
