"""Learned models: `python -m benchmarks.models [learning] [intervals] [posteriors]`.

The defaults were chosen on seeds from 1000 up, and on linear plants other than these.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax

import rlbayes as rb
from benchmarks.record import package_version, record
from benchmarks.tasks import LostSales
from booktools.oracles import plants
from booktools.studies.protocols import BENCHMARKS

SEEDS = range(100, 110)
# name: (the environment, real steps, target, episodes to judge). A linear plant's target is the
# return of its optimal controller.
TASKS: dict[str, tuple[Any, int, float | None, int]] = {
    "CartPole-v1": (None, 300, 475, 100),
    "InvertedPendulum-v5": (None, 500, 950, 10),
    "Pendulum-v1": (None, 1000, -200, 100),
    "Acrobot-v1": (None, 1000, -100, 100),
    "Lost sales": (LostSales, 2000, -315, 2000),
    "MountainCar-v0": (None, 3000, -110, 100),
    "MountainCarContinuous-v0": (None, 5000, 90, 20),
    "Linear, 2 states": (partial(plants.Linear, 100, 2), 1000, None, 200),
    "Linear, 4 states, wide bounds": (partial(plants.Linear, 101, 4, 2, room=100), 1500, None, 200),
    "Linear, 8 states": (partial(plants.Linear, 102, 8, 3), 2000, None, 200),
}


def _heater(gain: float, seen: np.ndarray) -> Any:
    return [1900 + gain * (320 - seen[0])]


def _shop(level: int, seen: np.ndarray) -> int:
    return int(np.clip(level - seen.sum(), 0, 8))


def _coil(band: float, seen: np.ndarray) -> int:
    return 2 + int(seen[2] > 44 + band) - int(seen[2] < 44 - band)


_SPRING = plants.Linear(103, growth=0.9, room=2)
# name: (the environment, the rule in use, the rule to be valued)
PLANTS: dict[str, tuple[Any, Callable[..., Any], Callable[..., Any]]] = {
    "tank": (plants.tank, lambda x: [50 + 20 * (1.2 - x[0])], lambda x: [55 + 150 * (1.2 - x[0])]),
    "heater": (plants.Heater, partial(_heater, 20), partial(_heater, 150)),
    "linear": (lambda: _SPRING, lambda x: 0.1 * _SPRING.optimal(x), _SPRING.optimal),
    "shop": (LostSales, partial(_shop, 22), partial(_shop, 19)),
    "coil": (partial(gym.make, "rlbayes/HeatingCoil-v0"), partial(_coil, 2), partial(_coil, 0.5)),
}
# name: (steps, the share of actions that are random, logs of each plant)
LOGS = {
    "1,000 excited": (1000, 0.5, 40),
    "200 excited": (200, 0.5, 10),
    "1,000 by rule": (1000, 0, 10),
}


def _each(function: Callable[..., Any], *arguments: Any, seeds: Any = SEEDS) -> list[Any]:
    return list(Parallel(-1, batch_size=1)(delayed(function)(*arguments, x) for x in seeds))


def _learned(name: str, seed: int) -> dict[str, Any]:
    env, steps, _, episodes = TASKS[name]
    env = env or partial(gym.make, name)
    with warnings.catch_warnings(record=True, action="always") as said:
        rb.train(rb.ModelBased(search_steps=1), env, steps=50)  # it loads the compiled code
        said.clear()
        began = time.process_time()
        run = rb.train("model-based", env, steps=steps, seed=seed, progress=False)
        seconds = round(time.process_time() - began, 1)
    played = rb.evaluate(run.policy, env, episodes=episodes, deterministic=True)
    has_warned = any(each.category is rb.TrainingWarning for each in said)
    return {"return": played.returns.mean(), "seconds": seconds, "warned": has_warned}


def learning() -> dict[str, Any]:
    """Bare "model-based", in Gymnasium's own environments."""
    results = {}
    for name, (env, steps, target, episodes) in TASKS.items():
        goal = target or rb.evaluate(env().optimal, env, episodes=episodes).returns.mean()
        results[name] = {"steps": steps, "target": goal, "runs": _each(_learned, name)}
    return results


def _open(name: str) -> Any:
    return plants.TANK if name == "tank" else PLANTS[name][0]


def _interval(name: str, kind: str, seed: int) -> list[float]:
    (make, usual, new), (steps, share, _) = PLANTS[name], LOGS[kind]
    rng, space = np.random.default_rng(seed), make().action_space
    space.seed(seed)

    def logged(seen: np.ndarray) -> Any:
        return space.sample() if rng.random() < share else usual(seen)

    episodes = steps // int(rb.evaluate(usual, _open(name), episodes=1).lengths[0])
    log = rb.evaluate(logged, _open(name), episodes=episodes, seed=seed, trace=True)
    with warnings.catch_warnings(record=True, action="always") as said:
        estimate = rb.fit_model(log, seed=seed).value(new)
    return [*estimate, any(each.category is rb.ModelWarning for each in said)]


def intervals(first: int = SEEDS[0]) -> dict[str, Any]:
    """`value` of one rule from logs of another: (value, low, high, whether anything warned)."""
    results: dict[str, Any] = {}
    for name, (_, _, new) in PLANTS.items():
        results[name] = {"truth": rb.evaluate(new, _open(name), episodes=5000).returns.mean()}
        for kind, (*_, count) in LOGS.items():
            results[name][kind] = _each(_interval, name, kind, seeds=range(first, first + count))
    return results


def _posterior(seed: int) -> dict[str, Any]:
    rule, temperature = rb.make_rule(plants.TANK, plants.pump, plants.TANK_PRIORS), 0.5
    axes = [prior.ppf((np.arange(60) + 0.5) / 60) for prior in plants.TANK_PRIORS.values()]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    returns = rb.rollout(plants.TANK, rule, grid, episodes=400, threads=1).returns.mean(axis=1)
    mean = (mass := softmax(returns / temperature)) @ grid
    sd = np.sqrt(mass @ (grid - mean) ** 2)
    log = rb.evaluate(rb.make_policy(plants.TANK), plants.TANK, episodes=20, seed=seed, trace=True)
    model = rb.fit_model(log, seed=seed)
    draws = rb.sample_posterior(model, policy=rule, temperature=temperature, seed=seed).draws
    errors = (draws.mean(axis=(0, 1)) - mean) / sd
    return {"errors": errors.tolist(), "widths": (draws.std(axis=(0, 1)) / sd).tolist()}


def posteriors() -> list[Any]:
    """A rule's posterior from 1,000 random steps of the tank, in units of the exact one's sd."""
    return _each(_posterior)


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (learning, intervals, posteriors)}
    if unknown := set(names) - set(parts):
        sys.exit(f"Unknown parts {sorted(unknown)}. Choose from {list(parts)}.")
    path = BENCHMARKS / "models.json"
    results = json.loads(path.read_text())["results"] if path.exists() else {}
    for name in names or parts:
        results |= {name: parts[name](), f"version of {name}": package_version()}
        record("models", results)


if __name__ == "__main__":
    main(sys.argv[1:])
