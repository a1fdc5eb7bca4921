"""Checks of what users pass in, and the streams of random numbers that a seed stands for."""

import enum
import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

MAX_PARAMETERS = 100_000
MAX_EPISODE_STEPS = 100_000
MAX_EPISODES_PER_CALL = 100_000_000
MAX_STORED_NUMBERS = 500_000_000


def whole(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int between `low` and `high`. 1e6 is a whole number; 2.5 and True are not."""
    allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    message = f"{name} must be a whole number {allowed}, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(message)
    number: Any = value
    if not (math.isfinite(number) and number == int(number) and low <= number <= high):
        raise ValueError(message)
    return int(number)


def positive(name: str, value: Any) -> float:
    """`value` as a finite float above zero."""
    message = f"{name} must be a finite number above 0, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(message)
    if not 0 < float(value) < math.inf:
        raise ValueError(message)
    return float(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. The text "False" would count as true, so it is refused."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, allowed: Collection[str]) -> str:
    """`value`, if it is one of the `allowed` names."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(allowed)}.")
    return value


def fits_in_memory(what: str, count: float, remedy: str) -> None:
    """Refuse to keep more than `MAX_STORED_NUMBERS` numbers."""
    if count > MAX_STORED_NUMBERS:
        raise ValueError(
            f"{what} would take {count:,.0f} numbers, and the limit is {MAX_STORED_NUMBERS:,}. "
            + remedy
        )


class Stream(enum.IntEnum):
    """What a seed is used for. Streams of one seed share no random numbers."""

    EPISODES = 0
    TRAINING = 1
    TESTS = 2
    TUNING = 3
    WARM_UP = 4
    CHAINS = 5
    POLICY = 6


def generator(seed: int, stream: Stream, *path: int) -> np.random.Generator:
    """The generator for one use of `seed`."""
    sequence = np.random.SeedSequence(whole("seed", seed, 0), spawn_key=(stream, *path))
    return np.random.default_rng(sequence)


def episode_keys(rng: np.random.Generator, episodes: int, groups: int = 1) -> np.ndarray:
    """One 64-bit key an episode, shape (groups, episodes). A key fixes all of an episode's luck."""
    return rng.bit_generator.random_raw(groups * episodes).reshape(groups, episodes)
