"""A few random steps that show whether an id or a function stands for one environment.

A policy is trained on one instance and used on another, and each worker makes its own. That is
sound only if all instances pose the same task.
"""

import io
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlbayes import checks
from rlbayes._jit import digest
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.gymnasium_path import GymnasiumSimulator, layers
from rlbayes.rollouts.simulator import (
    OutOfSteps,
    SimulationError,
    Simulator,
    UnusableEnvironmentError,
)
from rlbayes.rollouts.source import Source, lost_statistics, rescaled_rewards
from rlbayes.rollouts.witness import GENERATORS

SHORT, LONG = 24, 400  # steps in a walk, which also ends after an eighth as many episodes


class Probe(NamedTuple):
    """What the walks showed."""

    repeats: bool = True  # one seed gives one episode, whatever came before
    attributes: dict[str, str] | None = None  # digests of those that all new instances share


class Walk(NamedTuple):
    """Digests of what some seeded, random steps met."""

    observations: str
    outcomes: str
    uses_global_generator: bool


def walk(
    simulator: Simulator, policy: Policy, steps: int = SHORT, seed: int = 0, depth: int = 0
) -> Walk:
    """Take the steps, inside `depth` of the environment's wrappers, and count them."""
    rng, seen, outcomes = checks.generator(seed, checks.Stream.PROBE), b"", b""
    with _seeded_globals(seed):
        for _ in range(steps // 8):
            if simulator.steps + simulator.is_exact * (steps - 1) >= simulator.limit:
                raise OutOfSteps(steps)
            cut = GymnasiumSimulator(gym.wrappers.TimeLimit(layers(simulator.env)[depth], steps))
            keys, theta = checks.episode_keys(rng, 1), np.zeros(policy.network.size)
            try:
                played = cut.run(policy, theta, keys, trace=True)
            except SimulationError as error:
                note = (
                    "This was in the probe, which resets in the middle of an episode. If the "
                    "environment does not allow that, make it once and pass the object."
                )
                raise SimulationError(f"{error} ({note})") from error.__cause__
            seen += played.observations.tobytes()
            outcomes += b"".join(x.tobytes() for x in (played.rewards, *played[1:3]))
            simulator.steps, simulator.episodes = (
                simulator.steps + cut.steps,
                simulator.episodes + 1,
            )
            if (steps := steps - cut.steps) == 0:
                break
        following = np.random.random(), random.random()
    untouched = np.random.RandomState(seed).random(), random.Random(seed).random()
    return Walk(digest(seen), digest(outcomes), following != untouched)


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Many environments draw from the global generators, whose noise would hide all else."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def digests(values: dict[str, Any]) -> dict[str, str]:
    """A digest of each value that is data."""
    found = {}
    for name, value in values.items():
        if not (callable(value) or isinstance(value, (*GENERATORS, set, gym.Space))):
            with suppress(Exception):  # a lock, a file or a connection
                _Pickler(file := io.BytesIO()).dump(value)
                found[name] = digest(file.getvalue())
    return found


class _Pickler(pickle.Pickler):
    """It leaves out the generators inside a value, such as a frozen SciPy distribution's."""

    def persistent_id(self, obj: Any) -> str | None:
        return "generator" if isinstance(obj, GENERATORS) else None


def probe(source: Source, simulator: Simulator, policy: Policy, is_frugal: bool = False) -> Probe:
    """Refuse an environment whose instances differ. It leaves `simulator` as good as new.

    If it `is_frugal`, it takes no step where two new instances have equal attributes.
    """
    if not isinstance(simulator, GymnasiumSimulator) or source.is_object:
        return Probe()
    made_first, long = digests(vars(simulator.env.unwrapped)), SHORT if is_frugal else LONG
    if is_frugal and not source.renew(simulator):
        return Probe()
    if is_frugal and made_first == digests(vars(simulator.env.unwrapped)):
        return Probe()
    first = walk(simulator, policy)
    if not source.renew(simulator):
        return Probe()
    made_second = digests(vars(simulator.env.unwrapped))
    walk(simulator, policy, seed=1)  # so that the second instance has another past
    second = walk(simulator, policy)
    shared = dict(made_first.items() & made_second.items())
    if first == second and made_first == made_second:
        return Probe(not first.uses_global_generator, shared)

    if second == walk(simulator, policy):
        # Chance may have matched two short walks, or hidden a difference from them.
        old = {walk(simulator, policy, long) for _ in range(2)}
        source.renew(simulator)
        walk(simulator, policy)  # its first episode may have work of its own to do
        new = {walk(simulator, policy, long) for _ in range(2)}
        if len(old) == len(new) == 1:
            if old == new:
                return Probe(not new.pop().uses_global_generator, shared)
            raise UnusableEnvironmentError(
                f"Each new {source.describe()} is another task: with one seed and the same "
                "actions, two behaved differently. It may draw its layout only once. Fix the "
                "layout, or make the environment once and pass that object to every call."
            )

    source.renew(simulator)
    if first == walk(simulator, policy) and isinstance(simulator.env, gym.Wrapper):
        _refuse_wrapper_with_memory(simulator, policy)
    source.renew(simulator)
    return Probe(False, shared)


def _refuse_wrapper_with_memory(simulator: GymnasiumSimulator, policy: Policy) -> None:
    """Find a wrapper that changes only the observations or the rewards of one that repeats."""
    refusal = None
    for depth, layer in enumerate(stack := layers(simulator.env)):
        try:
            blank = (
                Policy("linear", layer.observation_space, layer.action_space) if depth else policy
            )
        except ValueError:  # a wrapper is what makes the spaces usable
            return
        once, twice = (walk(simulator, blank, depth=depth) for _ in range(2))
        if refusal and once == twice:
            raise refusal(stack[depth - 1])
        is_noisy = any(isinstance(value, GENERATORS) for value in vars(layer).values())
        changed = once.observations != twice.observations, once.outcomes != twice.outcomes
        refusal = {(True, False): lost_statistics, (False, True): rescaled_rewards}.get(changed)
        if is_noisy or once == twice:
            return


@contextmanager
def undisturbed(simulator: Simulator, policy: Policy, other: Source) -> Iterator[Simulator]:
    """Open `other` beside `simulator`, unless that changes what `simulator` does."""

    def behaviour() -> set[Walk]:
        walks = 2 if isinstance(simulator, GymnasiumSimulator) else 0
        return {walk(simulator.aside(), policy) for _ in range(walks)}

    before = behaviour()
    with other.open(simulator.threads, is_quiet=True) as second:
        if len(before) == 1 and not before & behaviour():
            raise UnusableEnvironmentError(
                "test_env_kwargs needs a second environment, and making it changed the first, so "
                "they share an engine. Leave it out, and evaluate run.test_policies afterwards."
            )
        policy.check_spaces(second.observation_space, second.action_space)
        yield second
