"""Several algorithms over many seeds."""

import dataclasses
import itertools
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rlbayes import checks
from rlbayes.algorithms import resolve
from rlbayes.algorithms.base import Algorithm
from rlbayes.experiments import archive, fingerprint, support, training
from rlbayes.experiments.run import COUNTERS, Run, TestPlan, TrainingError
from rlbayes.experiments.training import Budget
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.source import EnvLike, Source

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["algorithm", "seed", *COUNTERS, "test_return", "error"]
MAX_SEEDS = 100_000
Rows = list[tuple[Any, ...]]


class Study(NamedTuple):
    """What all the runs of a comparison have in common."""

    source: Source
    policy: Any
    budget: Budget
    plan: TestPlan
    threads: int | None  # 1 inside a worker, so that cores are not asked to do two things at once

    def check(self, algorithms: Iterable[Algorithm]) -> None:
        """Raise now the mistakes that every run would otherwise raise later."""
        with self.source.open() as simulator:
            for settings in algorithms:
                training.new_run(settings, self.source, simulator, 0, self.policy, self.plan)

    def tests(self, settings: Algorithm, seed: int, path: Path | None = None) -> Rows:
        """Train one seed, and return a row for each test, with one more for a failure."""
        with self.source.open(self.threads) as simulator:
            run = training.new_run(settings, self.source, simulator, seed, self.policy, self.plan)
            try:
                training.advance(run, self.source, simulator, self.budget, final_test=True)
            except TrainingError as error:
                reason = str(error).rsplit("\n", 1)[0]
                return [*_rows(run), (*run._position[: len(COUNTERS)], float("nan"), reason)]
        if path:
            run.save(path)
        return _rows(run)


def _rows(run: Run) -> Rows:
    return [(*row, None) for row, _ in run._tests]


def compare(
    algorithms: Sequence[str | Algorithm] | Mapping[str, str | Algorithm],
    env: EnvLike,
    *,
    seeds: int | Iterable[int] = 30,
    steps: int | None = None,
    episodes: int | None = None,
    iterations: int | None = None,
    policy: str | Policy | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    test_every: int | None = None,
    test_episodes: int = 25,
    test_deterministic: bool = False,
    test_env_kwargs: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    folder: archive.PathLike | None = None,
    progress: bool = True,
) -> "pd.DataFrame":
    """Train each algorithm on each seed, and test it along the way and at the end.

    The arguments not listed here are those of `train`. Ctrl-C returns the finished runs.

    Args:
        algorithms: Names or settings, or a dictionary from labels to them.
        seeds: A list of seeds, or a count that stands for 0, 1, 2, ...
        test_every: The interval between tests. By default, a tenth of the budget.
        n_jobs: joblib's number of workers: -1 is one a core. The result does not depend on it.
        folder: Save each finished run here, and reuse those made with the same arguments.

    Returns:
        One row for each algorithm, seed and test. The columns are algorithm, seed, iteration,
        steps, episodes, seconds, test_return and error. A run that fails ends with a row that has
        the `error`, and no `test_return`.

    >>> table = compare(["mh", "reinforce"], "CartPole-v1", seeds=2, iterations=10)
    >>> table.shape
    (40, 8)
    """
    import pandas as pd

    labelled, source = _labelled(algorithms), Source(env, env_kwargs)
    budget, count = Budget.of(steps, episodes, iterations), support.workers(source, n_jobs)
    every = -(-budget.amount // 10) if test_every is None else test_every
    tests = test_episodes, test_deterministic, test_env_kwargs
    plan = training.plan_tests(source, budget, every, *tests)
    study = Study(source, policy, budget, plan, 1 if count > 1 else None)
    pairs = list(itertools.product(labelled, _seeds(seeds)))
    study.check(labelled.values())

    paths = _paths(study, labelled, pairs, folder) if folder is not None else {}
    results = {pair: rows for pair, path in paths.items() if (rows := _saved_rows(path))}
    pending = [pair for pair in pairs if pair not in results]
    jobs = [(labelled[label], seed, paths.get((label, seed))) for label, seed in pending]
    with support.progress_bar(len(jobs), "runs", "compare", progress) as bar:
        try:
            for pair, rows in zip(
                pending, support.in_parallel(study.tests, jobs, count), strict=True
            ):
                results[pair] = rows
                bar.update()
        except KeyboardInterrupt:
            warnings.warn(
                f"Interrupted, with {len(results)} of {len(pairs)} runs done.", stacklevel=2
            )

    table = [(*pair, *row) for pair in pairs for row in results.get(pair, ())]
    if failed := [row for row in table if row[-1]]:
        label, seed, *_, reason = failed[0]
        warnings.warn(
            f"{len(failed)} of {len(pairs)} runs failed: see the column 'error'. "
            f"The first was {label}, seed {seed}: {reason}",
            stacklevel=2,
        )
    frame = pd.DataFrame(table, columns=COLUMNS)
    if budget.unit != "iterations" and (frame[budget.unit] > 1.5 * budget.amount).any():
        worst = frame.iloc[frame[budget.unit].argmax()]
        warnings.warn(
            f"{worst['algorithm']} took {worst[budget.unit]:,} {budget.unit} on a budget of "
            f"{budget.amount:,}, because a run ends only with a whole iteration. For a fair "
            "comparison, raise the budget or give it fewer episodes an iteration.",
            stacklevel=2,
        )
    return frame


def _labelled(algorithms: Any) -> dict[str, Algorithm]:
    if isinstance(algorithms, Mapping):
        labelled = {label: resolve(algorithm) for label, algorithm in algorithms.items()}
    else:
        listed = [algorithms] if isinstance(algorithms, str | Algorithm) else list(algorithms)
        labelled = {settings.name: settings for settings in map(resolve, listed)}
        if len(labelled) < len(listed):
            raise ValueError("Two algorithms have one name. Label them: {label: settings}.")
    if not labelled:
        raise ValueError('Give at least one algorithm, such as ["mh"].')
    return labelled


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(checks.whole("seeds", seeds, 1, MAX_SEEDS)))
    listed = [checks.whole("Each seed", seed, 0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError("seeds must be a count, or a list of different seeds.")
    return listed


def _paths(
    study: Study, labelled: dict[str, Algorithm], pairs: list[tuple[str, int]], folder: Any
) -> dict[tuple[str, int], Path]:
    """Each run's file, named after a digest of everything that decides its result."""
    folder = Path(folder).expanduser().resolve()
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Give folder= the name of a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    policy = study.policy
    shared = [
        fingerprint.of_package(),
        fingerprint.of_environment(study.source),
        archive.describe_policy(policy) if isinstance(policy, Policy) else policy,
        study.budget,
        study.plan,
    ]
    digests = {
        label: fingerprint.digest(json.dumps([shared, dataclasses.asdict(settings)]))
        for label, settings in labelled.items()
    }
    return {
        (label, seed): folder / f"{labelled[label].name}-{digests[label]}-seed-{seed}.npz"
        for label, seed in pairs
    }


def _saved_rows(path: Path) -> Rows:
    if not path.exists():
        return []
    try:
        return [(*row, None) for row in archive.read(path)[0]["tests"]]
    except (ValueError, KeyError) as error:
        warnings.warn(f"Running this one again: {error}", stacklevel=3)
        return []
