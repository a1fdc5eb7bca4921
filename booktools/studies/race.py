"""The rules of the race, which `benchmarks.race` runs and its chapter reads."""

from typing import NamedTuple

PEERS = ("ppo", "dqn", "sac")
METHODS = (*PEERS, "model-based", "bac", "smc", "cma")
DISCRETE, CONTINUOUS = (tuple(x for x in METHODS if x != unfit) for unfit in ("sac", "dqn"))
MODEL_STEPS = 5000  # the budget of "model-based"
SEEDS = range(5)


class Task(NamedTuple):
    threshold: float  # Gymnasium's own "solved" return. It gives none for Pendulum.
    steps: int  # the budget of PPO and of bac
    episodes: int  # in each check
    methods: tuple[str, ...] = DISCRETE


TASKS = {
    "CartPole-v1": Task(475, 100_000, 50),
    "Acrobot-v1": Task(-100, 300_000, 50),
    "Pendulum-v1": Task(-200, 100_000, 50, CONTINUOUS),
    "MountainCar-v0": Task(-110, 1_000_000, 50),
    "LunarLander-v3": Task(200, 1_000_000, 25, DISCRETE[:-2]),  # it has no compiled twin
}


class Check(NamedTuple):
    """A point of a learning curve."""

    steps: int
    cpu_seconds: float
    test_return: float


def solved_at(checks: list[Check], threshold: float) -> Check | None:
    """The check from which a run stays at the threshold. The final one alone is not enough."""
    streak = 0
    while streak < len(checks) and checks[-1 - streak].test_return >= threshold:
        streak += 1
    return checks[-streak] if streak >= 2 else None
