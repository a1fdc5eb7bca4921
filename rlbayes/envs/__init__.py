"""Environments whose dynamics are compiled. Importing this registers ours with Gymnasium."""

from collections.abc import Callable

import gymnasium as gym

from rlbayes.envs.acrobot import Acrobot
from rlbayes.envs.base import CompiledEnv
from rlbayes.envs.cartpole import GymnasiumCartPole
from rlbayes.envs.mountain_car import MountainCar
from rlbayes.envs.pendulum import Pendulum

for _name, _entry_point, _limit in [
    ("RandomMDP-v0", "random_mdp:RandomMDP", None),
    ("CartPole-v0", "cartpole:CartPole", 200),
    ("HeatingCoil-v0", "heating_coil:HeatingCoil", 20),
    ("RingRoad-v0", "ring_road:RingRoad", 3000),
]:
    gym.register(f"rlbayes/{_name}", f"rlbayes.envs.{_entry_point}", max_episode_steps=_limit)

# The twins of Gymnasium's own environments, by the entry point that each stands in for.
TWINS: dict[str, Callable[[], CompiledEnv]] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": GymnasiumCartPole,
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": Acrobot,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": MountainCar,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": Pendulum,
}
