"""Small plants in everyday units, on which a learned model can be held against the truth."""

from typing import Any

import gymnasium as gym
import numba
import numpy as np
from scipy import linalg, stats

from rlbayes.compiled import Block, CompiledEnv, box, clip, kernel, normal, uniform

TANK, LEVEL = "Tank-v0", 1.2
TANK_PRIORS = {"base": stats.uniform(20, 70), "gain": stats.uniform(0, 400)}


@kernel(cache=True)
def _fill(b: Block) -> None:
    for i in range(b.n):
        b.state[0, i] = 0.8 + 0.2 * uniform(b.key[i], 0)


@kernel(cache=True)
def _drain(b: Block) -> None:
    for i in range(b.n):
        level, pump = b.state[0, i], b.action[0, i] / 100
        b.reward[i] = -10 * (level - LEVEL) ** 2 - 0.5 * pump**2
        change = 0.2 * pump - 0.1 * np.sqrt(level) + 0.03 * normal(b.key[i], 0)
        b.state[0, i] = clip(level + change, 0, 3)


def tank() -> CompiledEnv:
    """A pump, in percent, fills a tank that drains. The level, in metres, should be 1.2."""
    return CompiledEnv(_fill, _drain, box([0], [3]), box([0], [100]))


gym.register(TANK, "booktools.oracles.plants:tank", max_episode_steps=50)


@numba.njit
def pump(theta: np.ndarray, observation: np.ndarray) -> np.ndarray:
    """A proportional controller for the tank."""
    return np.array([theta[0] + theta[1] * (LEVEL - observation[0])])


class Heater(gym.Env[Any, Any]):
    """Watts warm an element that is not seen, and that warms a noisy sensor, in kelvin."""

    observation_space, action_space = box([250], [450]), box([0], [5000])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.sensor, self.element, self.t = 293.0, 293.0, 0
        return self._reading(), {}

    def _reading(self) -> np.ndarray:
        return np.array([self.sensor + 0.1 * self.np_random.normal()], "f")

    def step(self, action: Any) -> Any:
        reward, self.t = -abs(self.sensor - 320), self.t + 1
        self.sensor += 0.2 * (self.element - self.sensor)
        self.element += 0.05 * (293 - self.element) + 7e-4 * float(np.clip(action[0], 0, 5000))
        return self._reading(), reward, False, self.t == 100, {}


class Linear(gym.Env[Any, Any]):
    """A random linear plant with a quadratic cost, in random units from 0.001 to 1,000.

    `growth` is its largest eigenvalue, and its action's bounds are `room` times what it needs.
    """

    def __init__(
        self, seed: int, states: int = 3, actions: int = 1, growth: float = 1.02, room: float = 3
    ) -> None:
        rng = np.random.default_rng(seed)
        drift = np.eye(states) + 0.15 * rng.normal(size=(states, states))
        self.a = drift * growth / abs(np.linalg.eigvals(drift)).max()
        self.b = 0.3 * rng.normal(size=(states, actions))
        self.units, self.push, self.pay = (
            10 ** rng.uniform(-3, 3, n) for n in (states, actions, 1)
        )
        self.zero = 20 * rng.normal(size=states)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (states,))
        self.action_space, self.room = box(-room * self.push, room * self.push), room
        effort = 0.1 * np.eye(actions)
        cost = linalg.solve_discrete_are(self.a, self.b, np.eye(states), effort)
        self.gains = np.linalg.solve(effort + self.b.T @ cost @ self.b, self.b.T @ cost @ self.a)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(size=len(self.a)), 0
        return np.float32((self.x + self.zero) * self.units), {}

    def step(self, action: Any) -> Any:
        u, self.t = np.clip(action / self.push, -self.room, self.room), self.t + 1
        reward = -self.pay[0] * (self.x @ self.x + 0.1 * u @ u)
        self.x = self.a @ self.x + self.b @ u + 0.2 * self.np_random.normal(size=len(self.a))
        return np.float32((self.x + self.zero) * self.units), reward, False, self.t == 50, {}

    def optimal(self, observation: np.ndarray) -> np.ndarray:
        """The linear-quadratic regulator."""
        return -self.push * (self.gains @ (observation / self.units - self.zero))
