"""What the two rollout paths have in common."""

import abc
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlbayes import checks
from rlbayes.policies.policy import BasePolicy

NOTHING = np.empty(0)


@dataclass(frozen=True, repr=False)
class Episodes:
    """Simulated episodes. A trace holds every step, one episode after another.

    Attributes:
        returns: The undiscounted return of each episode.
        lengths: The number of steps in each episode.
        observations: With a trace, the flattened observation before each step.
        actions: With a trace, the action at each step.
        rewards: With a trace, the reward for each step.
    """

    returns: np.ndarray
    lengths: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    def split(self, trace: np.ndarray) -> list[np.ndarray]:
        """Cut `observations`, `actions` or `rewards` into one array an episode."""
        if len(trace) != self.lengths.sum():
            raise ValueError("There is no trace to split. Call evaluate with trace=True.")
        return np.split(trace, self.lengths.cumsum()[:-1])

    def __repr__(self) -> str:
        return (
            f"Episodes(shape={self.returns.shape}, mean return {self.returns.mean():.4g}, "
            f"mean length {self.lengths.mean():.4g})"
        )


class SimulationError(RuntimeError):
    """The environment failed. The message says where."""


class UnusableEnvironmentError(ValueError):
    """The environment is of a kind that cannot be trained on, as opposed to having failed."""


ENDLESS = (
    f"An episode ran for {checks.MAX_EPISODE_STEPS:,} steps without ending. Give the environment a "
    'time limit: env_kwargs={"max_episode_steps": ...} or gymnasium.wrappers.TimeLimit.'
)


class Simulator(abc.ABC):
    """An open environment, which counts every step and episode that it simulates."""

    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int | None  # the time limit, if it is known
    steps = 0
    episodes = 0

    def run(
        self,
        policy: BasePolicy,
        parameters: np.ndarray,
        keys: np.ndarray,
        *,
        deterministic: bool = False,
        trace: bool = False,
    ) -> Episodes:
        """Simulate one episode for each pair of a parameter vector and a key.

        `keys` has shape (groups, episodes), and row i of `parameters` meets row i % groups of it.
        For an averaged policy, `parameters` are its members and make up one actor. The `actions`
        of the trace are the policy's choices, before they are scaled and clipped.
        """
        parameters = parameters.reshape(-1, parameters.shape[-1])
        shape = (1 if len(policy.shares) else len(parameters), keys.shape[1])
        if shape[0] * shape[1] > checks.MAX_EPISODES_PER_CALL:
            raise ValueError(
                f"One call may simulate at most {checks.MAX_EPISODES_PER_CALL:,} episodes, not "
                f"{shape[0]:,} × {shape[1]:,}. Split it into several."
            )
        returns, lengths = np.zeros(shape), np.zeros(shape, np.int64)
        steps = self._fill(policy, parameters, keys, deterministic, trace, returns, lengths)
        self.steps += int(lengths.sum())
        self.episodes += lengths.size
        return Episodes(returns, lengths, *steps)

    @abc.abstractmethod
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
        """Write `returns` and `lengths`, and hand back the trace."""

    @abc.abstractmethod
    def run_online(
        self, policy: BasePolicy, update: Any, theta: np.ndarray, memory: np.ndarray, key: int
    ) -> float:
        """Simulate one episode while `theta` changes, and return its return.

        After each step comes the compiled call
        `update(network, theta, memory, rows, choice, reward, terminated)`, which may change `theta`
        and `memory`. `rows` holds the observations before and after the step. `terminated` is
        False at a time limit.
        """

    def close(self) -> None:  # noqa: B027 (the compiled path holds nothing open)
        """Close the environments that this simulator opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
