"""The race: `python -m benchmarks.race [method ...] [task ...]`.

Each finished run's curve is appended to the stored `race.csv`, with its processor and the version
of its code. A run that stands there is not repeated. Delete a method's rows to run it again.
Times are in the seconds of the machine that began the table.
"""

import csv
import sys
from importlib import import_module
from typing import Any

from joblib import Parallel, delayed

from benchmarks.record import processor, record
from booktools.studies.protocols import BENCHMARKS
from booktools.studies.race import METHODS, PEERS, SEEDS, TASKS, Check

TABLE = BENCHMARKS / "race.csv"
COLUMNS = ["method", "task", "seed", *Check._fields, "processor", "version"]


def pace(rows: list[dict[str, str]]) -> float:
    """How many times as fast this machine is, by a run of PPO that stands in the table."""
    reference = "ppo", "CartPole-v1", "0"
    then = [row for row in rows if (row["method"], row["task"], row["seed"]) == reference]
    return float(then[-1]["cpu_seconds"]) / run(*reference[:2], 0, 1)[-1][4] if then else 1.0


def run(method: str, task: str, seed: int, pace: float) -> list[tuple[Any, ...]]:
    entrants = import_module("benchmarks.peers" if method in PEERS else "benchmarks.entrants")
    origin = processor(), entrants.version(method)
    return [
        (method, task, seed, steps, round(pace * seconds, 4), test_return, *origin)
        for steps, seconds, test_return in entrants.run(method, task, seed)
    ]


def main(names: list[str]) -> None:
    if unknown := set(names) - {*METHODS, *TASKS}:
        sys.exit(f"Unknown names {sorted(unknown)}. Choose from {[*METHODS, *TASKS]}.")
    methods, tasks = ([x for x in known if x in names] or known for known in (METHODS, TASKS))
    if not TABLE.exists():
        TABLE.write_text(",".join(COLUMNS) + "\n")
    rows = list(csv.DictReader(TABLE.read_text().splitlines()))
    record("race", {"table": TABLE.name, "pace": (factor := pace(rows))})
    done = {(row["method"], row["task"], int(row["seed"])) for row in rows}
    entries = [(m, task) for task in tasks for m in methods if m in TASKS[task].methods]
    jobs = [(*entry, seed) for entry in entries for seed in SEEDS if (*entry, seed) not in done]
    pending = (delayed(run)(*job, factor) for job in jobs)
    for curve in Parallel(n_jobs=-1, batch_size=1, return_as="generator_unordered")(pending):
        print(curve[-1], flush=True)
        with TABLE.open("a") as file:
            csv.writer(file, lineterminator="\n").writerows(curve)


if __name__ == "__main__":
    main(sys.argv[1:])
