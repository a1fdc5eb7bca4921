"""Regenerate the tuned settings: `python -m booktools.tune [task ...]`.

Within a task, every method gets the same number of trials on the same seeds.
"""

import dataclasses
import json
import sys
from typing import Any

import rlbayes as rb
from booktools import protocols

TRIALS, SEEDS = 24, 4


def _quadrature(task: str) -> dict[str, Any]:
    methods = dict(protocols.METHODS)
    if task == "heating-coil":  # its rewards vary, so the published average-reward form can learn
        for label in ("RAC", "NACAP"):
            methods[label] = dataclasses.replace(methods[label], discount=None)
    arguments = protocols.cart_pole() if task == "cart-pole" else protocols.heating_coil()
    return {"methods": methods, "episodes": 1500, **arguments}


def _random_mdp() -> dict[str, Any]:
    methods = {
        "Algorithm 1": rb.MetropolisHastings(
            temperature=1.0, cooling=0.999, episodes=512, estimate="stored", random_start=True
        ),
        "REINFORCE": rb.Reinforce(optimizer="sgd", baseline=False, discount=1, episodes=512),
    }
    env = {"env": "rlbayes/RandomMDP-v0", "env_kwargs": {"mdp_seed": 100}}  # not one we report on
    return {"methods": methods, "iterations": 10_000, "test_episodes": 50_000, **env}


SPACES: dict[tuple[str, str], Any] = {
    ("random-mdp", "Algorithm 1"): {"proposal_scale": (0.03, 30), "temperature": (1e-3, 1000)},
    ("random-mdp", "REINFORCE"): {"learning_rate": (1e-2, 1000)},
}
TASKS = ("cart-pole", "heating-coil", "random-mdp")


def main(tasks: list[str]) -> None:
    if unknown := set(tasks) - set(TASKS):
        sys.exit(f"Unknown tasks {sorted(unknown)}. Choose from {TASKS}.")
    for task in tasks:
        arguments, records = _random_mdp() if task == "random-mdp" else _quadrature(task), {}
        for label, settings in arguments.pop("methods").items():
            space = SPACES.get((task, label))
            found = rb.tune(
                settings, trials=TRIALS, seeds=SEEDS, space=space, n_jobs=-1, **arguments
            )
            print(task, label, found, f"score {found.trials['score'].max():.4g}", flush=True)
            records[label] = {
                "class": type(settings).__name__,
                "settings": dataclasses.asdict(found.best),
                "space": found.space,
                "score": found.trials["score"].max(),
            }
        search = {"command": f"python -m booktools.tune {task}", "trials": TRIALS, "seeds": SEEDS}
        text = json.dumps({**search, "methods": records}, indent=1)
        (protocols.TUNED / f"{task}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TASKS))
