"""From what a user passes as `env` to a simulator on the right path."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rlbayes import checks, jobs
from rlbayes._jit import digest
from rlbayes.compiled import CompiledEnv, StandAloneEnv
from rlbayes.envs.twins import TWINS
from rlbayes.rollouts.compiled_path import CompiledSimulator
from rlbayes.rollouts.gymnasium_path import OLD_INTERFACE, GymnasiumSimulator, layers, time_limit
from rlbayes.rollouts.simulator import Simulator, UnusableEnvironmentError

EnvLike = str | gym.Env[Any, Any] | Callable[[], gym.Env[Any, Any]]


class Source:
    """A way to get at an environment. Unless it holds an object, it can be sent to a worker."""

    def __init__(self, env: EnvLike | EnvSpec, env_kwargs: Mapping[str, Any] | None = None) -> None:
        self.kwargs = dict(env_kwargs or {})
        self.env: Any = _spec(env) if isinstance(env, str) else env
        self.is_id = isinstance(self.env, EnvSpec)
        self.stands_alone = isinstance(env, StandAloneEnv)
        self.is_object = isinstance(env, gym.Env) or not callable(env)
        self.is_object &= not (self.is_id or self.stands_alone)
        maker = getattr(self.env, "entry_point", env)
        self._makes_new = isinstance(maker, str | type)  # as far as is known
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
        if self.stands_alone:
            return self.env.fresh()
        if not self.is_id:
            return _checked(self.env if isinstance(self.env, gym.Env) else self.env())
        # The passive checker only warns of faults that the simulator reports as errors.
        return _checked(gym.make(self.env, **{"disable_env_checker": True, **self.kwargs}))

    @contextmanager
    def open(self, threads: int | None = None, is_quiet: bool = False) -> Iterator[Simulator]:
        """A simulator. An environment that was made for it is closed afterwards."""
        if twin := self._twin():
            limit = self.kwargs.get("max_episode_steps") or self.env.max_episode_steps
            yield CompiledSimulator(twin, None if limit == -1 else limit, threads)
            return
        env = self.make()
        if isinstance(env, StandAloneEnv) and self.stands_alone and env.is_compiled:
            yield CompiledSimulator(env, env.horizon, threads)
            return
        if self.is_id and (dynamics := _bare_dynamics(env)):
            yield CompiledSimulator(dynamics, time_limit(env), threads)
            return
        simulator = GymnasiumSimulator(env, is_quiet)
        try:
            for layer in layers(env):
                if _is_updating(layer, gym.wrappers.NormalizeReward):
                    raise rescaled_rewards(layer)
                if _is_updating(layer, gym.wrappers.NormalizeObservation) and self.renew(simulator):
                    raise lost_statistics(layer)
            yield simulator
        finally:
            self._close(simulator.env)

    def renew(self, simulator: GymnasiumSimulator) -> bool:
        """Give `simulator` a new environment, unless the user keeps the one that it has."""
        self._close(simulator.env)
        if not self.is_object:
            simulator.env = self.make()
        return not self.is_object

    def _close(self, env: gym.Env[Any, Any]) -> None:
        """Close `env`, unless it is an object that the user keeps, as with `lambda: env`.

        Only a second call can tell whether a function hands out one object.
        """
        spare = None
        if not (self.is_object or self._makes_new):
            with suppress(Exception):  # one that cannot be open twice is a new one each time
                spare = self.make()
            self.is_object = spare is not None and spare.unwrapped is env.unwrapped
            self._makes_new = not self.is_object
        if self.is_object:
            return
        try:
            env.close()
        except Exception as error:  # the work done on it is still worth having
            jobs.warn(f"The environment failed to close: {error!r}")
        if spare is not None:
            with suppress(Exception):  # an engine that they share has been closed already
                spare.close()

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of rlbayes's own environments, which no edit of the user's changes."""
        return self.is_id and (
            str(self.env.entry_point).startswith("rlbayes.") or bool(self._twin())
        )

    def _twin(self) -> CompiledEnv | None:
        """The stand-in for one of Gymnasium's own, if no option asks for what it cannot do."""
        if not self.is_id or self.env.additional_wrappers or self.env.entry_point not in TWINS:
            return None
        options = {"render_mode": None, **self.env.kwargs, **self.kwargs}
        options.pop("max_episode_steps", None)
        is_plain = list(options) == ["render_mode"] and options["render_mode"] is None
        return _shared_twin(self.env.entry_point) if is_plain else None

    def options(self) -> dict[str, str | None]:
        """A digest of each of the `env_kwargs` that is text or numbers, and None for the others."""
        found: dict[str, str | None] = dict.fromkeys(self.kwargs)
        for name, value in self.kwargs.items():
            with suppress(TypeError, ValueError):
                data = (
                    value.encode() if isinstance(value, str) else np.asarray(value, float).tobytes()
                )
                found[name] = digest(data)
        return found

    def describe(self) -> str:
        """A name for messages and saved runs."""
        if self.is_id:
            return str(self.env.id)
        if isinstance(self.env, gym.Env):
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


def lost_statistics(wrapper: gym.Env[Any, Any]) -> UnusableEnvironmentError:
    """The error for a wrapper whose running statistics would end with the environment."""
    return UnusableEnvironmentError(
        f"{type(wrapper).__name__} changes the observations by what it has seen before, and a new "
        "environment starts afresh, so a policy would not see there what it was trained on. Leave "
        "the wrapper out, since rlbayes scales observations itself, or make the environment once "
        "and pass that object to every call."
    )


def rescaled_rewards(wrapper: gym.Env[Any, Any]) -> UnusableEnvironmentError:
    """The error for a wrapper whose rewards depend on earlier episodes."""
    return UnusableEnvironmentError(
        f"{type(wrapper).__name__} changes the rewards by what it has seen before, so a policy has "
        "no one return. Leave the wrapper out, since rlbayes needs no scaled rewards. If it is "
        "your own and part of the task, make the environment once and pass the object."
    )


def _is_updating(layer: Any, kind: type) -> bool:
    return isinstance(layer, kind) and getattr(layer, "update_running_mean", True)


def _spec(name: str) -> EnvSpec:
    """The registry's entry. A worker gets this, as an id registered in a notebook is news to it."""
    module, _, name = name.rpartition(":")
    if module:  # importing it registers the environment
        importlib.import_module(module)
    try:
        namespace, stem, version = parse_env_id(name)
        if version is None:
            version = find_highest_version(namespace, stem)
        return gym.spec(get_env_id(namespace, stem, version))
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
