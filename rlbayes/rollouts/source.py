"""From what a user passes as `env` to a simulator on the right path."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, _find_spec

from rlbayes import checks
from rlbayes.envs import TWINS
from rlbayes.envs.base import CompiledEnv
from rlbayes.rollouts.compiled_path import CompiledSimulator
from rlbayes.rollouts.gymnasium_path import OLD_INTERFACE, GymnasiumSimulator, time_limit
from rlbayes.rollouts.simulator import Simulator

EnvLike = str | gym.Env[Any, Any] | Callable[[], gym.Env[Any, Any]]


class Source:
    """A way to get at an environment. Unless it holds an object, it can be sent to a worker."""

    def __init__(self, env: EnvLike | EnvSpec, env_kwargs: Mapping[str, Any] | None = None) -> None:
        self.kwargs = dict(env_kwargs or {})
        self.env: Any = _spec(env) if isinstance(env, str) else env
        self.is_id = isinstance(self.env, EnvSpec)
        self.is_object = not self.is_id and (isinstance(env, gym.Env) or not callable(env))
        if self.is_object:
            _checked(env)
        if (limit := self.kwargs.get("max_episode_steps")) not in (None, -1):  # -1 means no limit
            self.kwargs["max_episode_steps"] = checks.whole("max_episode_steps", limit, 1, 10**9)
        if self.kwargs and not self.is_id:
            raise ValueError(
                "env_kwargs goes with an environment id. Give the options to your own function or "
                "object instead."
            )

    def with_kwargs(self, changes: Mapping[str, Any]) -> "Source":
        """The same source, with some of its `env_kwargs` changed."""
        return Source(self.env, {**self.kwargs, **changes})

    def make(self) -> gym.Env[Any, Any]:
        """A Gymnasium environment: a new one, unless the user passed an object."""
        if self.is_object:
            return self.env
        if not self.is_id:
            return _checked(self.env())
        # The passive checker only warns of faults that the simulator reports as errors.
        return _checked(gym.make(self.env, **{"disable_env_checker": True, **self.kwargs}))

    def open(self, threads: int | None = None) -> Simulator:
        """A simulator, to be closed after use."""
        if twin := self._twin():
            limit = self.kwargs.get("max_episode_steps") or self.env.max_episode_steps
            return CompiledSimulator(twin, None if limit == -1 else limit, threads)
        env = self.make()
        if self.is_id and (dynamics := _bare_dynamics(env)):
            return CompiledSimulator(dynamics, time_limit(env), threads)
        return GymnasiumSimulator(env, None if self.is_object else self.make)

    def _twin(self) -> CompiledEnv | None:
        """The stand-in for one of Gymnasium's own, if no option asks for what it cannot do."""
        if not self.is_id or self.env.additional_wrappers or self.env.entry_point not in TWINS:
            return None
        options = {*self.env.kwargs, *self.kwargs} - {"max_episode_steps"}
        return None if options else _shared_twin(self.env.entry_point)

    def describe(self) -> str:
        """A name for messages and saved runs."""
        if self.is_id:
            return str(self.env.id)
        if self.is_object:
            return type(self.env.unwrapped).__name__
        return str(getattr(self.env, "__name__", type(self.env).__name__))


@cache
def _shared_twin(entry_point: str) -> CompiledEnv:
    return TWINS[entry_point]()


def _bare_dynamics(env: gym.Env[Any, Any]) -> CompiledEnv | None:
    """The compiled environment inside `env`, if no wrapper or method changes what it does."""
    while type(env) in (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing):
        env = env.env  # type: ignore[attr-defined]
    kind = type(env)
    is_plain = kind.step is CompiledEnv.step and kind.reset is CompiledEnv.reset
    return env if isinstance(env, CompiledEnv) and is_plain else None


def _spec(name: str) -> EnvSpec:
    """The registry's entry. A worker gets this, as an id registered in a notebook is news to it."""
    try:
        return gym.registry.get(name) or _find_spec(name)
    except gym.error.Error as error:
        ours = ", ".join(known for known in gym.registry if known.startswith("rlbayes/"))
        raise ValueError(
            f"Unknown environment {name!r}. {error} Choose from {ours}, or an id that "
            "gymnasium.pprint_registry() lists, such as CartPole-v1."
        ) from None


def _checked(env: Any) -> gym.Env[Any, Any]:
    if isinstance(env, gym.vector.VectorEnv):
        raise TypeError("Pass a function that makes one environment, not a vector environment.")
    if not isinstance(env, gym.Env):
        if hasattr(env, "step") and hasattr(env, "reset"):
            raise TypeError(f"{type(env).__name__} is not a gymnasium.Env. {OLD_INTERFACE}")
        raise TypeError(
            "env must be a Gymnasium id, a gymnasium.Env or a function that returns one. "
            f"Got {env!r}."
        )
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise TypeError(OLD_INTERFACE) from None
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise TypeError(f"The environment needs an {name} from gymnasium.spaces.")
    return env
