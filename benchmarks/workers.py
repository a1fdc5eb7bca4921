"""What a second worker gains for one run on a slow environment: `python -m benchmarks.workers`."""

import time
from typing import Any

import gymnasium as gym

import rlbayes as rb
from benchmarks.record import record

STEP_SECONDS, STEPS = 0.001, 60_000


class Slow(gym.Wrapper[Any, Any, Any, Any]):
    """Pendulum, with a processor kept busy until each step has taken a millisecond."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action: Any) -> Any:
        end = time.perf_counter() + STEP_SECONDS
        outcome = super().step(action)
        while time.perf_counter() < end:
            pass
        return outcome


def seconds(n_jobs: int) -> float:
    """The whole call, with the start of the workers."""
    started = time.perf_counter()
    rb.train("bac", Slow, steps=STEPS, n_jobs=n_jobs, progress=False)
    return time.perf_counter() - started


def main() -> None:
    rb.train("bac", Slow, iterations=2)  # to load the compiled code
    results = {"steps": STEPS, "seconds a step": STEP_SECONDS}
    record("workers", results | {"one worker": seconds(1), "two workers": seconds(2)})


if __name__ == "__main__":
    main()
