"""Bare "bac" on other people's environments: `python -m benchmarks.outside [task ...]`.

Each stands beside a rule that someone in its field would try first. The first three took part in
choosing the defaults, on seeds from 1000 up. The last three played no part in that.
"""

import json
import sys
import warnings
from collections.abc import Callable
from importlib import import_module, metadata
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

import rlbayes as rb
from benchmarks.record import package_version, record
from booktools.studies.protocols import BENCHMARKS

SEEDS = range(3)


def _motor() -> gym.Env[Any, Any]:
    """Current control of a DC motor, for 200 steps: it has no time limit of its own."""
    env = import_module("gym_electric_motor").make("Cont-CC-PermExDc-v0", visualization=())
    return gym.wrappers.TimeLimit(env, 200)


def _current_controller(observation: Any) -> Any:
    """Nearly deadbeat, from the motor's constants, with its back EMF and resistance fed forward."""
    (speed, _, current, _, _), (wanted,) = observation
    return [0.6 * (wanted - current) + 0.056 * current + 1.1 * speed]


def _reactor() -> gym.Env[Any, Any]:
    """The stirred tank of the package's quick start, with its two set points."""
    low, high = np.array([0.7, 300, 0.8]), np.array([1, 350, 0.9])
    options = {"model": "cstr", "N": 100, "tsim": 25, "SP": {"Ca": [0.85] * 50 + [0.9] * 50}}
    options |= {"o_space": {"low": low, "high": high}, "x0": np.array([0.8, 330, 0.8])}
    options["a_space"] = {"low": np.array([295.0]), "high": np.array([302.0])}
    return import_module("pcgym").make_env(options | {"r_scale": {"Ca": 1000}})


def _reactor_controller() -> Callable[[Any], Any]:
    """PI in velocity form, with the best of 16 pairs of gains. It serves for one episode."""
    setting = last = 0.0

    def act(observation: Any) -> Any:
        nonlocal setting, last
        error = 0.15 * observation[0] - 0.05 * observation[2]  # mol/l above the set point
        setting, last = np.clip(setting + 150 * (error - last) + 40 * error, -1, 1), error
        return [setting]

    return act


def _flap(observation: Any) -> int:
    """Flap when the bird nears the lower lip of the next gap."""
    lip = observation[2] if observation[0] > 0.02 else observation[5]
    return int(observation[9] > min(lip, 0.65) - 0.08)


def _best_signal(observation: Any) -> Any:
    """Connect each user to the station with the strongest signal, and then drop any other."""
    users = observation.reshape(5, 7)
    wrong = users[:, :3] != np.eye(3)[users[:, 3:6].argmax(axis=1)]
    return np.where(wrong.any(axis=1), 1 + (wrong * (2 - users[:, :3])).argmax(axis=1), 0)


def _registered(name: str, **options: Any) -> Callable[[], gym.Env[Any, Any]]:
    return lambda: gym.make(name, **options)


class Task(NamedTuple):
    package: str
    field: str
    make: Callable[[], gym.Env[Any, Any]]
    rule: str
    controller: Any
    steps: int
    episodes: int  # to judge a policy


SHOP = "or_gym_inventory:or_gym_inventory/"
BIRD = _registered("flappy_bird_gymnasium:FlappyBird-v0", use_lidar=False, max_episode_steps=1000)
TASKS = {
    "Newsvendor": Task(
        "or-gym-inventory",
        "inventory",
        _registered(SHOP + "Newsvendor-v0"),
        "order the mean demand",
        lambda seen: [seen[4]],
        250_000,
        100,
    ),
    "DC motor": Task(
        "gym-electric-motor",
        "drives",
        _motor,
        "model-based current control",
        _current_controller,
        30_000,
        20,
    ),
    "Stirred tank": Task("pcgym", "process control", _reactor, "PI", None, 15_000, 1),
    "Supply chain": Task(
        "or-gym-inventory",
        "inventory",
        _registered(SHOP + "InvManagementLostSales-v0"),
        "a constant order",
        lambda seen: [15, 15, 15],  # it earned as much as the best of 500 reorder-point rules
        100_000,
        100,
    ),
    "Flappy Bird": Task(
        "flappy-bird-gymnasium", "games", BIRD, "flap near the lower lip", _flap, 200_000, 30
    ),
    "Cell selection": Task(
        "mobile-env",
        "wireless networks",
        _registered("mobile_env:mobile-small-central-v0"),
        "strongest signal",
        _best_signal,
        30_000,
        20,
    ),
}


def _score(task: Task, policy: Any) -> float:
    played = rb.evaluate(policy, task.make, episodes=task.episodes, deterministic=True)
    return round(played.returns.mean(), 3)


def _trained(name: str, seed: int) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        run = rb.train("bac", TASKS[name].make, steps=TASKS[name].steps, seed=seed, progress=False)
    doubts = [str(each.message) for each in said if each.category is rb.TrainingWarning]
    return {"return": _score(TASKS[name], run.policy), "warning": next(iter(doubts), None)}


def measure(name: str) -> dict[str, Any]:
    """A task's record."""
    task = TASKS[name]
    start = rb.evaluate(rb.make_policy(task.make), task.make, episodes=task.episodes)
    return {
        "package": f"{task.package} {metadata.version(task.package)}",
        **{key: getattr(task, key) for key in ("field", "rule", "steps", "episodes")},
        "random": round(start.returns.mean(), 3),
        "rule's return": _score(task, task.controller or _reactor_controller()),
        "runs": Parallel(n_jobs=-1, batch_size=1)(delayed(_trained)(name, seed) for seed in SEEDS),
        "version": package_version(),
    }


def main(names: list[str]) -> None:
    if unknown := set(names) - set(TASKS):
        sys.exit(f"Unknown tasks {sorted(unknown)}. Choose from {list(TASKS)}.")
    file = BENCHMARKS / "outside.json"
    for name in names or TASKS:
        stored = json.loads(file.read_text())["results"] if file.exists() else {}
        record("outside", stored | {name: measure(name)})


if __name__ == "__main__":
    main(sys.argv[1:])
