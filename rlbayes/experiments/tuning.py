"""A search for settings, on seeds that are never reported."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbayes import checks, jobs
from rlbayes.algorithms import resolve
from rlbayes.algorithms.base import Algorithm
from rlbayes.experiments.plans import TEST_EPISODES, Budget, TestPlan
from rlbayes.experiments.study import MAX_SEEDS, Outcome, Study
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.source import EnvLike, Source
from rlbayes.rollouts.workers import Workers, count_workers

if TYPE_CHECKING:
    import optuna
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """What `tune` returns.

    Attributes:
        best: The settings with the highest score.
        trials: One row a trial: the values tried, the score, and any error.
        space: The range that was searched for each setting.
        seeds: The seeds that every trial used.
    """

    best: Algorithm
    trials: "pd.DataFrame"
    space: dict[str, tuple[float, float]]
    seeds: list[int]

    def __repr__(self) -> str:
        best = ", ".join(f"{name}={getattr(self.best, name):.3g}" for name in self.space)
        return f"Tuning({self.best.name}, {len(self.trials)} trials, best {best})"


def tune(
    algorithm: str | Algorithm,
    env: EnvLike,
    *,
    trials: int = 40,
    seeds: int = 5,
    steps: int | None = None,
    episodes: int | None = None,
    iterations: int | None = None,
    space: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
    policy: str | Policy | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    test_episodes: int = TEST_EPISODES,
    test_deterministic: bool = False,
    test_env_kwargs: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Tuning:
    """Search for good settings with Optuna, which the extra "tune" installs.

    A trial's score is its test return, averaged over the seeds and over tests at 80%, 90% and 100%
    of the budget. A trial in which any seed fails ranks last. Ctrl-C returns the trials so far. The
    arguments not listed here are those of `compare`.

    Args:
        algorithm: A name, or settings whose other values stay as they are.
        trials: How many settings to try.
        seeds: How many seeds each trial runs. All are above 2³², far from any that you report.
        space: A (low, high) range for each setting to vary, searched on a log scale. By default,
            the algorithm's own.
        seed: Fixes the search and its seeds.

    >>> tune("reinforce", "CartPole-v1", trials=3, seeds=2, iterations=5).trials.shape
    (3, 3)
    """
    import pandas as pd

    settings, source = resolve(algorithm), Source(env, env_kwargs)
    budget, count = Budget.of(steps, episodes, iterations), count_workers(source, n_jobs)
    trials = checks.whole("trials", trials, 1, 100_000)
    plan = TestPlan.of(source, budget, None, test_episodes, test_deterministic, test_env_kwargs)
    ranges = _checked_space(settings, settings.search_space() if space is None else space)
    rng = checks.generator(seed, checks.Stream.TUNING)
    sampler_seed = int(rng.integers(2**32))
    tuning_seeds = rng.integers(2**32, 2**63, checks.whole("seeds", seeds, 1, MAX_SEEDS)).tolist()

    rows: list[dict[str, Any]] = []
    bar = jobs.progress_bar(trials, "trials", "tune", progress)

    def try_all() -> None:
        with _search(sampler_seed) as search:
            while len(rows) < trials:
                trial = search.ask()
                values = {name: _suggest(trial, settings, name, ranges[name]) for name in ranges}
                calls = [(dataclasses.replace(settings, **values), x, False) for x in tuning_seeds]
                runs = list(study.outcomes(simulator, workers, calls))
                error = next((run.error for run in runs if run.error), None)
                score = -np.inf if error else float(np.mean([_score(run, budget) for run in runs]))
                search.tell(trial, score)
                rows.append({**values, "score": score, "error": error})
                bar.update(len(rows) - bar.n)

    with bar, source.open() as simulator:
        study = Study.prepare(source, simulator, [settings], policy, budget, plan)
        try:
            with Workers(source, study.policy, count, study.probe.repeats) as workers:
                workers.retrying(try_all, rows.clear)
        except BaseException as error:
            if not (rows and jobs.is_interrupt(error)):
                raise
            jobs.warn(f"Interrupted after {len(rows)} of {trials} trials.")

    best = max(rows, key=lambda row: row["score"])
    if best["error"]:
        raise jobs.TrainingError(f"Every trial failed. The first: {best['error']}")
    winner = dataclasses.replace(settings, **{name: best[name] for name in ranges})
    return Tuning(winner, pd.DataFrame(rows), ranges, tuning_seeds)


@contextmanager
def _search(seed: int) -> Iterator["optuna.Study"]:
    """An Optuna study that does not log each trial."""
    optuna = jobs.optional("optuna", "tune")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed)
        yield optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _score(run: Outcome, budget: Budget) -> float:
    late = [test for test in run.tests if test.progress.spent(budget.unit) >= 0.8 * budget.amount]
    return float(np.mean([test.test_return for test in late]))


def _suggest(
    trial: "optuna.Trial", settings: Algorithm, name: str, ends: tuple[float, float]
) -> float:
    # Settings convert what they are given, so the type of a value tells what the field holds.
    is_whole = isinstance(getattr(dataclasses.replace(settings, **{name: ends[0]}), name), int)
    if is_whole:
        return trial.suggest_int(name, int(ends[0]), int(ends[1]), log=True)
    return trial.suggest_float(name, *ends, log=True)


def _checked_space(settings: Algorithm, space: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(space, Mapping) or not space:
        raise ValueError('space must name a setting to vary, as in {"learning_rate": (1e-3, 1)}.')
    for name, ends in space.items():
        if np.shape(ends) != (2,) or not checks.positive(name, ends[0]) < ends[1]:
            raise ValueError(f"The range of {name} must be (low, high), not {ends!r}.")
        for end in ends:
            dataclasses.replace(settings, **{name: end})
    return {name: (ends[0], ends[1]) for name, ends in space.items()}
