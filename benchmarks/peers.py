"""Stable-Baselines3's PPO, DQN and SAC, at the settings that RL Baselines3 Zoo publishes.

The figures are those of `hyperparams/` in DLR-RM/rl-baselines3-zoo at commit 22e3ff2. The budgets
are the Zoo's too, but for PPO on Acrobot, whose recipe has no schedule and is done long before.
"""

from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.judge import Judge
from booktools.studies.race import TASKS, Check

# task: (copies of the environment, whether it is normalised, the model's arguments)
# fmt: off
RECIPES: dict[str, tuple[int, bool, dict[str, Any]]] = {
    "CartPole-v1": (8, False, dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left)),
    "Acrobot-v1": (16, True, dict(n_steps=256, gae_lambda=0.94, gamma=0.99, n_epochs=4)),
    "MountainCar-v0": (16, True, dict(n_steps=16, gae_lambda=0.98, gamma=0.99, n_epochs=4)),
    "Pendulum-v1": (4, False, dict(
        n_steps=1024, gae_lambda=0.95, gamma=0.9, n_epochs=10, learning_rate=1e-3,
        use_sde=True, sde_sample_freq=4)),
    "LunarLander-v3": (16, False, dict(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01)),
}
_SHARED = dict(
    learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, train_freq=4,
    target_update_interval=250, gradient_steps=-1, exploration_fraction=0.12,
    exploration_final_eps=0.1)
# task: (steps, DQN's arguments). Each network has two layers of 256 units.
DQN_RECIPES: dict[str, tuple[int, dict[str, Any]]] = {
    "CartPole-v1": (50_000, dict(
        learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
        target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
        exploration_final_eps=0.04)),
    "Acrobot-v1": (100_000, _SHARED),
    "MountainCar-v0": (120_000, dict(
        learning_rate=4e-3, batch_size=128, buffer_size=10_000, learning_starts=1000, gamma=0.98,
        target_update_interval=600, train_freq=16, gradient_steps=8, exploration_fraction=0.2,
        exploration_final_eps=0.07)),
    "LunarLander-v3": (100_000, _SHARED),
}
# fmt: on


def version(method: str) -> str:
    """The code that a result comes from."""
    return f"stable-baselines3 {stable_baselines3.__version__}"


def _entrant(method: str, task: str, seed: int) -> tuple[Any, VecEnv, int]:
    """The untrained model, its environment and its budget."""
    copies, normalise, arguments = RECIPES[task] if method == "ppo" else (1, False, {})
    env: VecEnv = make_vec_env(task, n_envs=copies, seed=seed)
    if normalise:
        env = VecNormalize(env, gamma=arguments["gamma"])
    kind: Any = getattr(stable_baselines3, method.upper())
    steps = TASKS[task].steps
    if method == "dqn":
        steps, arguments = DQN_RECIPES[task]
        arguments = arguments | {"policy_kwargs": {"net_arch": [256, 256]}}
    elif method == "sac":  # on Pendulum
        steps, arguments = 20_000, {"learning_rate": 1e-3}
    return kind("MlpPolicy", env, seed=seed, device="cpu", **arguments), env, steps


def run(method: str, task: str, seed: int) -> list[Check]:
    """Train on one thread, and return the judge's curve."""
    torch.set_num_threads(1)
    model, env, steps = _entrant(method, task, seed)

    def actor(observations: np.ndarray) -> np.ndarray:
        seen = env.normalize_obs(observations) if isinstance(env, VecNormalize) else observations
        return np.asarray(model.predict(seen, deterministic=True)[0])

    class Watch(BaseCallback):
        def _on_rollout_start(self) -> None:
            judge.watch(model.num_timesteps, actor)

        def _on_step(self) -> bool:
            return True

    judge = Judge(task)
    model.learn(steps, callback=Watch())
    return judge.finish(model.num_timesteps, actor)
