"""Between Gymnasium's spaces and the rows of numbers that policies work on."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlbayes._jit import jit

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
HUGE = 1e30  # a bound beyond this is the dtype's largest number, standing in for infinity


def _leaves(space: Space[Any], value: Any = None) -> Iterator[tuple[Any, Any]]:
    """The array spaces inside `space`, in a fixed order, each with its part of `value`."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], None if value is None else value[key])
    elif isinstance(space, spaces.Tuple):
        for part, item in zip(space, [None] * len(space) if value is None else value, strict=True):
            yield from _leaves(part, item)
    elif isinstance(space, ARRAY_SPACES):
        yield space, value
    else:
        raise ValueError(
            f"rlbayes cannot observe {space}. It takes Box, Discrete, MultiDiscrete and "
            "MultiBinary spaces, and Tuples and Dicts of them. Convert the observation with "
            "gymnasium.wrappers.TransformObservation."
        )


def _filled(space: Any, numbers: Iterator[float]) -> Any:
    """A member of `space` that takes its numbers in the order of `_leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: _filled(space[key], numbers) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(_filled(part, numbers) for part in space)
    values = np.fromiter(numbers, float, math.prod(space.shape))
    return values.reshape(space.shape).astype(space.dtype)[()]


def _columns(space: Any) -> np.ndarray:
    """Rows (levels, low, high), one column a component. A continuous one has 0 levels."""
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        return np.array([np.zeros(len(low)), low, high])
    start: Any
    if isinstance(space, spaces.MultiBinary):
        levels, start = np.full(math.prod(space.shape), 2), 0
    else:
        levels = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        start = np.ravel(space.start)
    low = start + np.zeros(len(levels))
    return np.array([levels, low, low + levels - 1])


@jit
def first_invalid(levels: np.ndarray, rows: np.ndarray) -> int:
    """The first row that is not finite, or names a category that does not exist. -1 if none."""
    for t in range(len(rows)):
        for j in range(len(levels)):
            x = rows[t, j]
            if not np.isfinite(x) or (levels[j] and not (0 <= x < levels[j] and x == int(x))):
                return t
    return -1


class Observations:
    """Writes an observation as a row: real numbers as they are, and categories as 0, 1, 2, ..."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        parts = [_columns(leaf) for leaf, _ in _leaves(space)]
        levels, self.low, self.high = np.concatenate(parts, axis=1)
        self.levels = levels.astype(np.int64)
        self.size = len(levels)
        self.start = np.where(levels > 0, self.low, 0)
        self._is_array = isinstance(space, ARRAY_SPACES)

    def rows(self, observations: list[Any]) -> np.ndarray:
        """One row for each of a list of observations."""
        return self.checked(self.flattened(observations))

    def flattened(self, observations: Any) -> np.ndarray:
        """As `rows`, but unchecked, and with categories as the environment numbers them."""
        if not self._is_array:
            observations = [
                np.concatenate([np.ravel(part) for _, part in _leaves(self.space, observation)])
                for observation in observations
            ]
        rows = np.array(observations, float).reshape(len(observations), -1)
        if rows.shape[1] != self.size:
            raise ValueError(f"An observation has {rows.shape[1]} numbers, unlike {self.space}.")
        return rows

    def parse(self, given: Any) -> tuple[np.ndarray, bool]:
        """Rows for one observation or a batch, and whether it was a batch."""
        try:
            listed = self.flattened(given) if self._is_list_of_observations(given) else None
            leaves = _leaves(self.space, given) if listed is None else ()
            arrays = [(leaf, np.asarray(value, float)) for leaf, value in leaves]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"{reprlib.repr(given)} is not an observation of {self.space}, or a batch of them "
                f"({error!r}). Note that env.reset() returns a pair, (observation, info)."
            ) from None
        if listed is not None:
            return self.checked(listed), True
        parts, batches = [], set()
        for leaf, part in arrays:
            if leaf.shape not in (part.shape, part.shape[1:]):
                raise ValueError(
                    f"An observation of {leaf} has shape {leaf.shape}, and a batch has one more "
                    f"axis in front. This one has shape {part.shape}."
                )
            batches.add(part.shape != leaf.shape)
            parts.append(part.reshape(-1, math.prod(leaf.shape)))
        return self.checked(np.concatenate(parts, axis=1)), any(batches)

    def _is_list_of_observations(self, given: Any) -> bool:
        """Gymnasium batches a nested space part by part, but people also list whole ones."""
        if self._is_array or isinstance(given, tuple | Mapping):
            return False
        return isinstance(given[0], tuple | Mapping) or np.ndim(given[0]) > 0

    def rebuilt(self, rows: np.ndarray) -> list[Any]:
        """The observations that the rows stand for."""
        space: Any = self.space
        if self._is_array:
            return list((rows + self.start).reshape(-1, *space.shape).astype(space.dtype))
        return [_filled(space, iter(row)) for row in rows + self.start]

    def checked(self, rows: np.ndarray) -> np.ndarray:
        """From `flattened` to `rows`."""
        rows = np.ascontiguousarray(rows - self.start)
        if (invalid := first_invalid(self.levels, rows)) >= 0:
            culprit = rows[invalid] + self.start
            raise ValueError(f"The observation {culprit} is NaN, infinite or outside {self.space}.")
        return rows


class Actions:
    """Turns a policy's choices into actions.

    A discrete choice counts from 0. A continuous one is unbounded: -1 and 1 stand for the ends of
    its `ranges`, which by default are the bounds. Anything outside the bounds is clipped.
    """

    def __init__(self, space: Space[Any], ranges: Any = None) -> None:
        if not isinstance(space, ARRAY_SPACES):
            raise ValueError(
                f"rlbayes cannot act in {space}. It takes Discrete, MultiDiscrete, MultiBinary and "
                "Box spaces. Convert the action with gymnasium.wrappers.TransformAction."
            )
        self.space: Any = space
        levels, self.low, self.high = _columns(space)
        self.levels = levels.astype(np.int64)
        self.is_continuous, self.ranges = isinstance(space, spaces.Box), np.empty((0, 2))
        self.center, self.scale = self.low.copy(), np.ones(len(levels))
        if self.is_continuous:
            if ranges is None:
                ranges = self.ranges_within(HUGE)
            self.ranges = np.broadcast_to(ranges, (len(levels), 2)).astype(float)
            self.center, self.scale = self.ranges.mean(axis=1), np.diff(self.ranges)[:, 0] / 2
        self.limits = np.array([self.center, self.scale, self.low, self.high])
        self.is_whole = not np.issubdtype(self.space.dtype, np.floating)

    @property
    def rest(self) -> np.ndarray:
        """The continuous action that is nearest to zero."""
        return np.clip(0, self.low, self.high)

    def ranges_within(self, limit: float) -> np.ndarray:
        """The bounds where both are below `limit`, and elsewhere 1 to each side of `rest`."""
        is_bounded = (self.low > -limit) & (self.high < limit)
        return np.where(is_bounded, [self.low, self.high], [self.rest - 1, self.rest + 1]).T

    def encode(self, actions: list[Any]) -> np.ndarray:
        """A row of choices for each of some actions that the user's own code has picked."""
        parts, invalid = [np.asarray(action).ravel() for action in actions], -1
        for i, part in enumerate(parts):
            if part.dtype.kind not in "biuf" or len(part) != len(self.levels):
                invalid = i
        if invalid < 0:
            choices = (np.array(parts) - self.center) / self.scale
            invalid = first_invalid(self.levels, choices)
        if invalid >= 0:
            raise ValueError(
                f"The policy chose {actions[invalid]!r}, which is not an action of {self.space}."
            )
        return choices

    def decode(self, choices: np.ndarray) -> np.ndarray:
        """A batch of actions, from one row of choices for each."""
        actions = self.center + self.scale * choices
        if self.is_continuous:
            if self.is_whole:
                actions = np.rint(actions)
            actions = np.minimum(np.maximum(actions, self.low), self.high)
        return actions.astype(self.space.dtype).reshape(len(choices), *self.space.shape)


def describe(space: Space[Any]) -> list[Any]:
    """`space` as lists, numbers and text, which `rebuild` reads."""
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, describe(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [describe(part) for part in space]]
    kind = next(kind for kind in ARRAY_SPACES if isinstance(space, kind))
    return [kind.__name__, str(space.dtype), list(space.shape or ()), _columns(space).tolist()]


def rebuild(description: list[Any]) -> Space[Any]:
    """The space that `describe` described."""
    kind, *rest = description
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in rest[0]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(part) for part in rest[0]])
    dtype, shape, columns = rest
    levels, low, high = (np.reshape(row, shape) for row in columns)
    if kind == "Box":
        if np.issubdtype(dtype, np.integer):  # 2**63 - 1 was rounded up on its way to a float
            high = np.minimum(high, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
        return spaces.Box(low.astype(dtype), high.astype(dtype), tuple(shape), np.dtype(dtype).type)
    if kind == "Discrete":
        return spaces.Discrete(int(levels), start=int(low), dtype=np.dtype(dtype).type)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(levels, np.dtype(dtype).type, start=low)
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
