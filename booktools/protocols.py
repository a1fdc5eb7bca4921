"""The experiments of the two papers, with the gaps filled. Tuning and reporting both use these."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import rlbayes as rb

TUNED = Path(__file__).parents[1] / "chapters" / "tuned"
BENCHMARKS = Path(__file__).parents[1] / "benchmarks" / "results"

# The quadrature paper's five methods as printed, before their rates are tuned.
METHODS: dict[str, Any] = {
    "B-EMCE-PG": rb.BayesianEMCEPG(normalize=False),
    "B-EM-PG": rb.BayesianEMPG(normalize=False),
    "EM-PG": rb.EMPG(normalize=False),
    "RAC": rb.RAC(normalize=False),
    "NACAP": rb.NACAP(normalize=False),
    "EM-PG, latest ten": rb.EMPG(normalize=False, repository="latest"),
}


def cart_pole() -> dict[str, Any]:
    """Arguments for `train` and `tune`: 200 steps to learn, 2,000 to test."""
    env = "rlbayes/CartPole-v0"
    ranges = [(-10, 10), (-5, 5), (-0.2 * math.pi, 0.2 * math.pi), (-3, 3)]
    policy = rb.make_policy(env, "triangular", ranges=ranges)
    return {"env": env, "policy": policy, "test_env_kwargs": {"max_episode_steps": 2000}}


def heating_coil() -> dict[str, Any]:
    """Arguments for `train` and `tune`: 20 steps to learn, 100 to test, and the paper's ranges."""
    env = "rlbayes/HeatingCoil-v0"
    policy = rb.make_policy(env, "triangular", ranges=[(0, 1), (73, 81), (40, 50)])
    return {"env": env, "policy": policy, "test_env_kwargs": {"max_episode_steps": 100}}


def ring_road() -> dict[str, Any]:
    """Arguments for `train` and `tune`: a linear driver that starts out nearly coasting."""
    env, lengths = "rlbayes/RingRoad-v0", {"length": (220, 270)}
    policy = rb.make_policy(env, "linear", ranges=[(0, 0.5), (-0.2, 0.2), (0, 0.15)])
    # The reward charges for every jolt, so the noise in the actions starts small: an sd of 0.025.
    return {"env": env, "env_kwargs": lengths, "policy": policy.with_parameters([0, 0, 0, 0, -3])}


def benchmark(name: str) -> dict[str, Any]:
    """A benchmark's stored record: its command, its machine and its results."""
    return dict(json.loads((BENCHMARKS / f"{name}.json").read_text()))


def tuned(task: str) -> dict[str, Any]:
    """Each method's stored record for a task: its settings, and the search that found them."""
    return dict(json.loads((TUNED / f"{task}.json").read_text())["methods"])


def tuned_settings(task: str) -> dict[str, Any]:
    """Each method's tuned settings for a task."""
    return {
        label: getattr(rb, record["class"])(**record["settings"])
        for label, record in tuned(task).items()
    }


def tuned_table(task: str) -> list[dict[str, Any]]:
    """One row for each value that was tuned, with the range that was searched."""
    return [
        {"method": label, "setting": name, "value": record["settings"][name], "searched": ends}
        for label, record in tuned(task).items()
        for name, ends in record["space"].items()
    ]


def ablations(settings: dict[str, Any]) -> dict[str, Any]:
    """The tuned methods, each with one ingredient changed."""
    full, replace = settings["B-EMCE-PG"], dataclasses.replace
    rate = settings["EM-PG"].learning_rate
    return {
        "EM-PG, latest ten": settings["EM-PG, latest ten"],
        "B-EM-PG, G from trajectories": replace(
            settings["B-EM-PG"], fisher="trajectories", learning_rate=rate
        ),
        "B-EMCE-PG, eq. 26 at zero": replace(full, entropy_step="without-26"),
        "B-EMCE-PG, EM-PG step": replace(full, entropy_step="reward"),
        "B-EMCE-PG, entropy bonus": replace(full, entropy_step="bonus"),
    }


def beside_parents(parents: dict[str, Any], variants: dict[str, Any]) -> dict[str, Any]:
    """Each variant's scores under those of the method it changes, cut to the same seeds."""
    scores: dict[str, Any] = {}
    for label, values in variants.items():
        parent = label.split(",")[0]
        scores |= {parent: parents[parent][: len(values)], label: values}
    return scores
