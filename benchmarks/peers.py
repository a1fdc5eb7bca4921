"""Stable-Baselines3's PPO and sb3-contrib's ARS, at the settings that RL Baselines3 Zoo publishes.

The figures are those of `hyperparams/ppo.yml` and `hyperparams/ars.yml` in DLR-RM/rl-baselines3-zoo
at commit 22e3ff2.
"""

from typing import Any

import numpy as np
import torch
from sb3_contrib import ARS
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.judge import Judge

# task: (steps, copies of the environment, whether it is normalised, the model's arguments)
Recipe = tuple[int, int, bool, dict[str, Any]]

# fmt: off
PPO_RECIPES: dict[str, Recipe] = {
    "CartPole-v1": (100_000, 8, False, dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left)),
    "Acrobot-v1": (1_000_000, 16, True, dict(n_steps=256, gae_lambda=0.94, gamma=0.99, n_epochs=4)),
    "MountainCar-v0": (1_000_000, 16, True, dict(
        n_steps=16, gae_lambda=0.98, gamma=0.99, n_epochs=4)),
    "Pendulum-v1": (100_000, 4, False, dict(
        n_steps=1024, gae_lambda=0.95, gamma=0.9, n_epochs=10, learning_rate=1e-3,
        use_sde=True, sde_sample_freq=4)),
    "LunarLander-v3": (1_000_000, 16, False, dict(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01)),
    "Swimmer-v4": (1_000_000, 4, True, dict(
        n_steps=1024, batch_size=256, gae_lambda=0.98, gamma=0.9999, learning_rate=6e-4)),
}
_NETWORK = dict(
    learning_rate=0.018, n_top=1, delta_std=0.1, zero_policy=False, policy_kwargs={"net_arch": [16]}
)
ARS_RECIPES: dict[str, Recipe] = {
    "CartPole-v1": (50_000, 1, False, dict(policy="LinearPolicy", n_delta=2)),
    "Acrobot-v1": (500_000, 1, True, dict(_NETWORK, n_delta=4)),
    "MountainCar-v0": (500_000, 1, True, dict(_NETWORK, n_delta=8)),
    "Pendulum-v1": (2_000_000, 1, True, dict(_NETWORK, n_delta=4)),
    "LunarLander-v3": (2_000_000, 1, True, dict(_NETWORK, n_delta=6)),
    "Swimmer-v4": (2_000_000, 1, False, dict(
        policy="LinearPolicy", learning_rate=0.02, delta_std=0.01, n_delta=1, n_top=1)),
}
# fmt: on


def run(method: str, task: str, seed: int) -> dict[str, Any]:
    """Train "ppo" or "ars" on one thread, and return the judge's record."""
    torch.set_num_threads(1)
    is_ppo = method == "ppo"
    steps, copies, normalise, arguments = (PPO_RECIPES if is_ppo else ARS_RECIPES)[task]
    env: VecEnv = make_vec_env(task, n_envs=copies, seed=seed)
    if normalise:
        env = VecNormalize(env, norm_reward=is_ppo, gamma=arguments.get("gamma", 0.99))
    arguments = {"policy": "MlpPolicy", **arguments}
    model = (PPO if is_ppo else ARS)(env=env, seed=seed, device="cpu", **arguments)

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
