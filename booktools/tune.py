"""Regenerate the tuned settings: `python -m booktools.tune [task ...]`.

Within a task, every method gets the same number of trials on the same seeds.
"""

import dataclasses
import json
import sys
from collections.abc import Callable
from typing import Any

import rlbayes as rb
from booktools import protocols

Task = tuple[dict[str, tuple[Any, Any]], dict[str, Any]]  # (settings, space) by label; arguments


def _quadrature(task: dict[str, Any], **actor_critic: Any) -> Task:
    methods = dict(protocols.METHODS)
    for label in ("RAC", "NACAP"):
        methods[label] = dataclasses.replace(methods[label], **actor_critic)
    arguments = {**task, "episodes": 1500, "trials": 24, "seeds": 4}
    return {label: (settings, None) for label, settings in methods.items()}, arguments


def _random_mdp() -> Task:
    chain = rb.MetropolisHastings(
        temperature=1.0, cooling=0.999, episodes=512, estimate="stored", random_start=True
    )
    gradient = rb.Reinforce(optimizer="sgd", baseline=False, discount=1, episodes=512)
    methods = {
        "Algorithm 1": (chain, {"proposal_scale": (0.03, 1000), "temperature": (1e-3, 1000)}),
        "REINFORCE": (gradient, {"learning_rate": (1e-2, 1000)}),
    }
    env = {"env": "rlbayes/RandomMDP-v0", "env_kwargs": {"mdp_seed": 100}}  # not one we report on
    return methods, {**env, "iterations": 10_000, "test_episodes": 50_000, "trials": 24, "seeds": 4}


def _ring_road() -> Task:
    population = rb.SMC(keep=0.3, first_step=0.25, final_episodes=8, half_life=10, growth=1)
    methods = {
        "mh": (rb.MetropolisHastings(episodes=8), {"proposal_scale": (1e-4, 1)}),
        "smc": (population, {"prior_scale": (1e-2, 30)}),
        # A wave takes a minute to die, and the default discount looks ten seconds ahead.
        "REINFORCE": (rb.Reinforce(discount=0.999), {"learning_rate": (1e-4, 0.3)}),
    }
    return methods, {**protocols.ring_road(), "steps": 10_000_000, "trials": 12, "seeds": 2}


TASKS: dict[str, Callable[[], Task]] = {
    "cart-pole": lambda: _quadrature(protocols.cart_pole()),
    # The coil's rewards vary, so the published average-reward form can learn there.
    "heating-coil": lambda: _quadrature(protocols.heating_coil(), discount=None),
    "random-mdp": _random_mdp,
    "ring-road": _ring_road,
}


def search(settings: Any, space: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Tune one method, and return its record."""
    found = rb.tune(settings, space=space, n_jobs=-1, **arguments)
    print(found, flush=True)
    return {
        "class": type(settings).__name__,
        "settings": dataclasses.asdict(found.best),
        "space": found.space,
        "score": found.trials["score"].max(),
    }


def main(tasks: list[str]) -> None:
    if unknown := set(tasks) - set(TASKS):
        sys.exit(f"Unknown tasks {sorted(unknown)}. Choose from {list(TASKS)}.")
    for task in tasks:
        methods, arguments = TASKS[task]()
        stored = {
            "command": f"python -m booktools.tune {task}",
            "trials": arguments["trials"],
            "seeds": arguments["seeds"],
            "methods": {label: search(*method, arguments) for label, method in methods.items()},
        }
        (protocols.TUNED / f"{task}.json").write_text(json.dumps(stored, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TASKS))
