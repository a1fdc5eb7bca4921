"""Dynamics written once, as two functions over a block of episodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numba
import numpy as np
from numpy.typing import ArrayLike

from rlbayes.fastmath import wide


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


def kernel(function: Callable[[Block], None] | None = None, *, cache: bool = False) -> Any:
    """Compile a `reset` or `step` function of one `Block`.

    Args:
        function: The function, in the subset of Python that Numba compiles.
        cache: Keep the compiled code on disk. Numba then notices changes to the function's own
            file, but not to other files that it calls.
    """
    decorate = partial(wide, cache=cache)
    return decorate if function is None else decorate(function)


class CompiledEnv(gym.Env[Any, Any]):
    """A Gymnasium environment whose dynamics also run on the compiled path.

    Register a subclass with `gymnasium.register`, and pass its id to rlbayes.

    Args:
        reset: A `kernel` that fills `state`, which starts as zeros.
        step: A `kernel` that advances `state`, and fills `reward` and `terminated`.
        observation_space: A one-dimensional float32 `Box`, or a `Discrete` that starts at 0.
        action_space: A `Discrete`, a `MultiDiscrete` or a `Box` of floats.
        hidden_rows: How many rows of `state` follow the observation.
        constants: Numbers that the kernels read from `Block.constants`.
    """

    def __init__(
        self,
        reset: Any,
        step: Any,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        *,
        hidden_rows: int = 0,
        constants: ArrayLike = (),
    ) -> None:
        if not all(map(numba.extending.is_jitted, (reset, step))):
            raise TypeError("Decorate reset and step with @rlbayes.compiled.kernel.")
        seen, shape = observation_space, observation_space.shape or ()
        is_vector = isinstance(seen, gym.spaces.Box) and len(shape) == 1 and seen.dtype == "float32"
        if not (is_vector or (isinstance(seen, gym.spaces.Discrete) and seen.start == 0)):
            raise ValueError(
                "A compiled environment observes a one-dimensional float32 Box, or a Discrete that "
                f"starts at 0, not {seen}. Write an ordinary gymnasium.Env for other spaces."
            )
        self.observation_space, self.action_space = observation_space, action_space
        self.kernels = (reset, step)
        self.constants = np.array(constants, np.float32).ravel()
        self.rows = int(np.prod(shape)) + hidden_rows
        self._block = Block(
            1,
            np.zeros((self.rows, 1), np.float32),
            np.zeros((int(np.prod(action_space.shape or ())), 1), np.float32),
            np.zeros(1, np.uint32),
            np.zeros(1, np.float32),
            np.zeros(1, np.bool_),
            self.constants,
        )

    @property
    def state(self) -> np.ndarray:
        """The state variables, as a view that can be read and written between steps."""
        return self._block.state[:, 0]

    @state.setter
    def state(self, values: ArrayLike) -> None:
        self._block.state[:, 0] = values

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._block.state[:] = 0
        return self._call(self.kernels[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space, block = self.action_space, self._block
        if isinstance(space, gym.spaces.Box):
            action = np.clip(action, space.low, space.high)
        elif not space.contains(action):
            raise ValueError(f"The action {action!r} is not in {space}.")
        block.action[:, 0] = np.ravel(action)
        observation = self._call(self.kernels[1])
        return observation, float(block.reward[0]), bool(block.terminated[0]), False, {}

    def _call(self, function: Any) -> Any:
        self._block.key[0] = self.np_random.bit_generator.random_raw() >> 32
        self._block.terminated[0], self._block.reward[0] = False, 0
        function(self._block)
        shape = self.observation_space.shape
        return self.state[: shape[0]].copy() if shape else int(self.state[0])


def box(low: ArrayLike, high: ArrayLike) -> gym.spaces.Box:
    """A float32 `Box` with these bounds."""
    return gym.spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
