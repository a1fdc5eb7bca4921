"""Bare "bac" in Gymnasium's own environments: `python -m benchmarks.bac [task ...]`.

Its defaults were chosen on seeds from 1000 up, and after a look at seeds below 20.
"""

import json
import sys
import warnings
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from joblib import Parallel, delayed

import rlbayes as rb
from benchmarks import tasks
from benchmarks.record import package_version, record
from booktools.studies.protocols import BENCHMARKS

FIRST_SEED = 100


class Trial(NamedTuple):
    steps: int
    target: float | None
    episodes: int = 100  # to judge a policy
    seeds: int = 10  # from FIRST_SEED on
    multiples: tuple[int, ...] = (1, 3)  # of the steps, at which it is judged


TRIALS = {
    "CartPole-v1": Trial(20_000, 475),
    "Acrobot-v1": Trial(30_000, -100),
    "Pendulum-v1": Trial(25_000, -200),
    "MountainCar-v0": Trial(150_000, -110),
    "Lost sales": Trial(50_000, -312, 2000),
    "LunarLander-v3": Trial(150_000, 200, 50),
    "Swimmer-v5": Trial(300_000, 300, 10, 5, (1,)),
    "Hopper-v5": Trial(500_000, 2400, 20, 5, (1,)),
    "Blackjack-v1": Trial(200_000, None, 50_000, 3, (1,)),
    "FrozenLake-v1": Trial(100_000, None, 2000, 3, (1,)),
    "Taxi-v4": Trial(300_000, None, 2000, 3, (1,)),
    "InvertedPendulum-v5": Trial(30_000, 950, 10, 3, (1,)),
    "InvertedDoublePendulum-v5": Trial(100_000, 9100, 10, 3, (1,)),
    "LunarLanderContinuous-v3": Trial(150_000, 200, 50, 3, (1,)),
}


def returns(name: str, seed: int) -> list[float]:
    """The deterministic return of the last policy within each budget."""
    trial, env = TRIALS[name], tasks.LostSales if name == "Lost sales" else partial(gym.make, name)
    policies: dict[int, Any] = {}

    def keep(run: rb.Run) -> None:
        policies.update({k: run.policy for k in trial.multiples if run.steps <= k * trial.steps})

    with warnings.catch_warnings(action="ignore"):  # of Taxi's action mask
        steps = trial.steps * trial.multiples[-1]
        rb.train("bac", env, steps=steps, seed=seed, callback=keep, progress=False)
        judge = partial(rb.evaluate, env=env, episodes=trial.episodes, deterministic=True)
        return [round(judge(policies[k], seed=seed).returns.mean(), 4) for k in trial.multiples]


def measure(name: str) -> dict[str, Any]:
    """A task's record."""
    trial = TRIALS[name]
    seeds = range(FIRST_SEED, FIRST_SEED + trial.seeds)
    found = Parallel(n_jobs=-1, batch_size=1)(delayed(returns)(name, seed) for seed in seeds)
    result = {"steps": trial.steps, "target": trial.target, "returns": found}
    if trial.target is None:
        is_blackjack = name.startswith("Blackjack")
        result["optimum"] = tasks.blackjack_optimum() if is_blackjack else tasks.table_optimum(name)
    return result | {"version": package_version()}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(TRIALS):
        sys.exit(f"Unknown tasks {sorted(unknown)}. Choose from {list(TRIALS)}.")
    results = json.loads((BENCHMARKS / "bac.json").read_text())["results"] if names else {}
    record("bac", results | {name: measure(name) for name in names or TRIALS})


if __name__ == "__main__":
    main(sys.argv[1:])
