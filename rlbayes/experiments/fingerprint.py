"""Digests that change when a result could, so that `compare` never reuses the wrong run.

A function's pickle differs from one Python process to the next, so an environment is known by what
it holds, by its code, and by how it behaves.
"""

import contextlib
import copy
import hashlib
import os
import random
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numba.core.dispatcher import Dispatcher

from rlbayes.rollouts.source import Source

PROBE_STEPS = 200
MOST_DEPTH = 60
MOST_CALLS = 4
PACKAGE = Path(__file__).parents[1]
INSTALLED = (f"{PACKAGE}{os.sep}", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
GENERATORS = np.random.Generator, np.random.RandomState, random.Random  # seldom seeded yet
BOOKKEEPING = "__module__", "__firstlineno__", "__slotnames__"


def digest(text: str) -> str:
    """Sixteen hexadecimal digits."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def of_package() -> str:
    """A digest of rlbayes's own source."""
    files = sorted(PACKAGE.rglob("*.py"))
    return digest("".join(file.read_text("utf-8") for file in files))


def of_environment(source: Source) -> str:
    """A digest of the environment's options, attributes and code, and of one short seeded walk."""
    env = source.make()
    try:
        # An object that has been trained on carries its past, until the walk overwrites it. A new
        # environment is read first, before a wrapper can note the time of day.
        if source.is_object:
            walk, layers = _walk(env), _layers(env)
        else:
            layers, walk = _layers(env), _walk(env)
    finally:
        if not source.is_object:
            env.close()
    return digest(repr([source.is_id, _plain(source.kwargs, {}), layers, walk]))


def _walk(env: gym.Env[Any, Any]) -> list[Any]:
    actions, walk = copy.deepcopy(env.action_space), []
    actions.seed(0)
    with contextlib.suppress(Exception):  # each run will report a failure itself
        walk.append(_plain(env.reset(seed=0)[0], {}))
        for step in range(PROBE_STEPS):
            outcome = env.step(actions.sample())[:4]
            walk.append(_plain(outcome, {}))
            if outcome[2] or outcome[3]:
                walk.append(_plain(env.reset(seed=step + 1)[0], {}))
    return walk


def _layers(env: gym.Env[Any, Any]) -> list[Any]:
    held = {k: v for k, v in vars(env).items() if k != "env"}
    inner = _layers(env.env) if isinstance(env, gym.Wrapper) else []
    return [_plain([held, _bodies(type(env))], {}), *inner]


def _plain(value: Any, seen: dict[Any, Any], calls: int = 0, depth: int = 0) -> Any:
    """The numbers, text and code in `value`, without any address in memory."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return (
            value.shape,
            str(value.dtype),
            hashlib.sha256(np.asarray(value).tobytes()).hexdigest(),
        )
    if isinstance(value, gym.Space):
        return repr(value)
    if depth > MOST_DEPTH or isinstance(value, GENERATORS):
        return type(value).__name__
    if (id(value), calls) in seen:
        return seen[id(value), calls][1]
    seen[id(value), calls] = value, "itself"  # holding the value keeps its id from being reused
    is_call = isinstance(value, types.FunctionType)
    parts = [repr(_plain(x, seen, calls + is_call, depth + 1)) for x in _parts(value, calls)]
    is_unordered = isinstance(value, dict | set | frozenset)
    seen[id(value), calls] = value, digest(repr(sorted(parts) if is_unordered else parts))
    return seen[id(value), calls][1]


def _parts(value: Any, calls: int) -> Iterable[Any]:
    """What `value` is made of. Something that cannot be pickled is known only by its type."""
    if isinstance(value, dict):
        return [(k, v) for k, v in value.items() if k not in BOOKKEEPING]
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, type):
        return [value.__name__, _bodies(value) if _is_followed(value, calls) else None]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, types.FunctionType):
        names = _names(value.__code__) if _is_followed(value, calls) else []
        used = [cell.cell_contents for cell in value.__closure__ or ()]
        used += [value.__globals__.get(name) for name in names]
        modules = [vars(module) for module in used if isinstance(module, types.ModuleType)]
        used += [module.get(name) for module in modules for name in names]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
    if isinstance(value, property | staticmethod | classmethod | Dispatcher):
        return [getattr(value, name, None) for name in ("fget", "__func__", "py_func")]
    try:
        state = value.__reduce_ex__(4)
    except Exception:
        return [type(value).__name__]
    return [type(value), *(list(x) if isinstance(x, Iterator) else x for x in state)]


def _bodies(kind: type) -> list[dict[str, Any]]:
    return [dict(vars(each)) for each in kind.__mro__ if each not in gym.Wrapper.__mro__]


def _is_followed(code: Any, calls: int) -> bool:
    """Whether to read what a class or function names: the user's own, and not a whole library."""
    file = getattr(sys.modules.get(code.__module__), "__file__", None) or ""
    return calls < MOST_CALLS and code.__module__ != "builtins" and not file.startswith(INSTALLED)


def _names(code: types.CodeType) -> list[str]:
    """The global and attribute names in a function, and in the functions inside it."""
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]
