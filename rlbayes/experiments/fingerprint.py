"""Digests that change when a result could, so that `compare` never reuses the wrong run.

A function's pickle differs from one Python process to the next, so an environment is known by what
it holds, by its code, and by how it behaves.
"""

import contextlib
import copy
import hashlib
import types
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rlbayes.rollouts.source import Source

PROBE_STEPS = 200


def digest(text: str) -> str:
    """Sixteen hexadecimal digits."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def of_package() -> str:
    """A digest of rlbayes's own source."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest("".join(file.read_text("utf-8") for file in files))


def of_environment(source: Source) -> str:
    """A digest of the environment's options, attributes and code, and of one short seeded walk."""
    env = source.make()
    try:
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        walk: list[Any] = []
        with contextlib.suppress(Exception):  # each run will report a failure itself
            walk.append(_plain(env.reset(seed=0)[0]))
            for step in range(PROBE_STEPS):
                outcome = env.step(actions.sample())[:4]
                walk.append(_plain(outcome))
                if outcome[2] or outcome[3]:
                    walk.append(_plain(env.reset(seed=step + 1)[0]))
        layers, layer = [], env
        while True:
            # An object that has been trained on carries its past in its attributes.
            held = {k: v for k, v in vars(layer).items() if k != "env"}
            classes = [kind for kind in type(layer).__mro__ if kind not in gym.Wrapper.__mro__]
            layers.append([_plain(held), [_plain(dict(vars(kind))) for kind in classes]])
            if not isinstance(layer, gym.Wrapper):
                break
            layer = layer.env
    finally:
        if not source.is_object:
            env.close()
    return digest(repr([source.is_id, _plain(source.kwargs), layers, walk]))


def _plain(value: Any, depth: int = 0) -> Any:
    """The numbers, text and code in `value`, without any address in memory."""
    if value is None or isinstance(value, bool | int | float | str | bytes | np.generic):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if depth > 6:
        return None
    value = getattr(value, "py_func", value) if callable(value) else value  # a compiled kernel
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        value = [value.__code__, value.__defaults__, cells, named]
        depth += 1  # follow one call from a method, but not on through a whole library
    elif isinstance(value, types.CodeType):
        value = [value.co_code, value.co_names, *value.co_consts]
    elif isinstance(value, dict):
        hidden = ("__module__", "__firstlineno__", "__slotnames__")
        return sorted(
            (str(k), repr(_plain(v, depth + 1))) for k, v in value.items() if k not in hidden
        )
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return repr(value) if isinstance(value, gym.Space) else type(value).__name__
