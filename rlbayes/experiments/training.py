"""The one training loop."""

import dataclasses
import json
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlbayes import checks
from rlbayes.algorithms import resolve
from rlbayes.algorithms.base import Algorithm
from rlbayes.checks import Stream
from rlbayes.experiments import support
from rlbayes.experiments.run import COUNTERS, Position, Run, TestPlan, TrainingError
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.fitting import blank_policy, fitted_policy
from rlbayes.rollouts.simulator import Simulator, UnusableEnvironmentError
from rlbayes.rollouts.source import EnvLike, Source

UNITS = ("iterations", "steps", "episodes")  # in the order of the fields of Position
MAX_ITERATIONS = 20_000_000


class Budget(NamedTuple):
    """How long to train."""

    unit: str
    amount: int

    @classmethod
    def of(cls, steps: Any, episodes: Any, iterations: Any) -> "Budget":
        amounts = zip(UNITS, (iterations, steps, episodes), strict=True)
        given = {unit: amount for unit, amount in amounts if amount is not None}
        if len(given) != 1:
            raise ValueError(
                "Give exactly one budget: steps=, episodes= or iterations=. "
                f"Got {' and '.join(given) or 'none'}."
            )
        ((unit, amount),) = given.items()
        most = MAX_ITERATIONS if unit == "iterations" else 10**15
        return cls(unit, checks.whole(unit, amount, 1, most))


def plan_tests(
    source: Source, budget: Budget, every: Any, episodes: Any, deterministic: Any, env_kwargs: Any
) -> TestPlan:
    """The checked plan."""
    if env_kwargs and not source.is_id:
        raise ValueError("test_env_kwargs goes with an environment id.")
    try:  # the plan is saved with the run
        options = json.loads(json.dumps(dict(env_kwargs or {}), default=lambda x: x.tolist()))
    except AttributeError:
        raise TypeError("test_env_kwargs may hold only numbers, text, lists and arrays.") from None
    return TestPlan(
        checks.whole("test_every", every),
        budget.unit,
        checks.whole("test_episodes", episodes, 1, 1_000_000),
        checks.flag("test_deterministic", deterministic),
        options,
    )


def train(
    algorithm: str | Algorithm,
    env: EnvLike,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    iterations: int | None = None,
    seed: int = 0,
    policy: str | Policy | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    test_every: int | None = None,
    test_episodes: int = 25,
    test_deterministic: bool = False,
    test_env_kwargs: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Train a policy. Ctrl-C ends the run early, with a warning, and returns the work so far.

    Args:
        algorithm: A name such as "mh", or settings such as `MetropolisHastings(cooling=0.9)`.
        env: A Gymnasium id, a function that makes an environment, or an environment.
        steps: A budget of environment steps. Give exactly one budget. The run ends with the
            iteration that reaches it.
        episodes: A budget of episodes.
        iterations: A budget of iterations.
        seed: Fixes the result.
        policy: "linear", "tabular", "triangular", "mlp", or a policy to start from.
        env_kwargs: Arguments for `gymnasium.make`, with an id.
        test_every: Test the policy at this interval, in the budget's unit. See `Run.tests`.
        test_episodes: Episodes in each test. They have their own random numbers.
        test_deterministic: Test with the most probable action, or the mean one.
        test_env_kwargs: Changes to `env_kwargs` for the tests, such as a longer time limit.
        progress: Show a bar once the run has taken two seconds.

    Raises:
        TrainingError: The environment or the algorithm failed. Its `run` holds the work so far.

    >>> run = train("mh", "CartPole-v1", iterations=20)
    >>> run.draws.shape
    (21, 10)
    """
    settings, source = resolve(algorithm), Source(env, env_kwargs)
    budget, plan = Budget.of(steps, episodes, iterations), None
    tests = test_episodes, test_deterministic, test_env_kwargs
    if test_every is not None:
        plan = plan_tests(source, budget, test_every, *tests)
        if plan.every > budget.amount:
            warnings.warn("test_every is more than the budget, so no test is due.", stacklevel=2)
    elif tests != (25, False, None):
        raise ValueError("The test_... arguments take effect only with test_every=.")
    with source.open() as simulator:
        run = new_run(settings, source, simulator, seed, policy, plan)
        return _until_interrupted(run, source, simulator, budget, progress)


def resume(
    run: Run,
    env: EnvLike,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    iterations: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Train for that many more steps, episodes or iterations, and return a new run.

    On the same environment, the result is exactly that of an unbroken run. A file does not hold
    the environment, so pass `env_kwargs` again: only their names are kept, and checked.

    >>> run = train("reinforce", "CartPole-v1", iterations=2)
    >>> len(resume(run, "CartPole-v1", iterations=3).history)
    5
    """
    if not isinstance(run, Run):
        raise TypeError(f"resume takes a run from train or load. Got {run!r}.")
    source, (unit, more) = Source(env, env_kwargs), Budget.of(steps, episodes, iterations)
    if source.is_id:
        run = _moved_to(run, source.describe(), sorted(source.kwargs))
    lists = {name: list(getattr(run, name)) for name in ("_rows", "_draws", "_tests")}
    run = dataclasses.replace(run, interrupted=False, **lists)  # type: ignore[arg-type]
    budget = Budget(unit, int(run._position[UNITS.index(unit)]) + more)
    with source.open() as simulator:
        run._start.check_spaces(simulator.observation_space, simulator.action_space)
        return _until_interrupted(run, source, simulator, budget, progress)


def _moved_to(run: Run, env: str, options: list[str]) -> Run:
    """`run` under the id that it goes on with. A change is allowed, but not a forgotten option."""
    if env == run.env and (forgotten := set(run._env_options) - set(options)):
        raise ValueError(f"This run was made with env_kwargs {sorted(forgotten)}. Pass them again.")
    if run.env not in gym.registry or (env, options) == (run.env, run._env_options):
        return run
    warnings.warn(
        f"This run was made on {run.env} with env_kwargs {run._env_options}, and goes on with "
        f"{env} and {options}. Its history will mix the two.",
        stacklevel=3,
    )
    return dataclasses.replace(run, env=env, _env_options=options)


def new_run(
    settings: Algorithm,
    source: Source,
    simulator: Simulator,
    seed: int,
    policy: Any,
    plan: TestPlan | None,
) -> Run:
    """A run that has taken no step. Any mistake in the arguments is raised here."""
    seed = checks.whole("seed", seed, 0)
    start = blank_policy(simulator, policy, settings.default_policy)
    settings.check(start)
    position = Position(
        0, 0, 0, 0.0, None, checks.generator(seed, Stream.TRAINING).bit_generator.state
    )
    where = source.describe(), sorted(source.kwargs)
    return Run(settings, where[0], seed, where[1], start, start is policy, plan, position)


def _until_interrupted(
    run: Run, source: Source, simulator: Simulator, budget: Budget, progress: bool
) -> Run:
    try:
        advance(run, source, simulator, budget, progress=progress)
    except KeyboardInterrupt:
        run.interrupted = True
        warnings.warn(f"Interrupted. This is the run so far: {run}", stacklevel=3)
    return run


def advance(
    run: Run,
    source: Source,
    simulator: Simulator,
    budget: Budget,
    *,
    progress: bool = False,
    final_test: bool = False,
) -> None:
    """Iterate until `run` has used `budget` in all. Whatever is raised, `run` stays whole."""
    spent, plan = UNITS.index(budget.unit), run._plan
    if run.settings.is_chain and budget.unit == "iterations":
        size = budget.amount * len(run._start.parameters)
        checks.fits_in_memory("The chain", size, "Use fewer iterations or a smaller policy.")
    with ExitStack() as stack:
        tester = None if plan is None else stack.enter_context(_tester(run, source, simulator))
        label = run.settings.name
        bar = stack.enter_context(support.progress_bar(budget.amount, budget.unit, label, progress))
        stack.enter_context(support.one_blas_thread())
        try:
            iterate = _Iterator(run, simulator)
            bar.update(run._position[spent])
            while True:
                before = run._position
                iterate()
                bar.update(run._position[spent] - before[spent])
                is_last = run._position[spent] >= budget.amount
                if plan and tester:
                    at = UNITS.index(plan.unit)
                    is_due = run._position[at] // plan.every > before[at] // plan.every
                    if is_due or (is_last and final_test):
                        _test(run, plan, tester)
                if is_last:
                    return
        except BaseException as error:
            done = run._position.iteration
            del run._rows[done:], run._draws[done + (run._position.state is not None) :]
            if support.is_interrupt(error):
                raise KeyboardInterrupt from None
            is_mistake = isinstance(error, UnusableEnvironmentError) and not done
            if is_mistake or not isinstance(error, Exception):
                raise
            raise TrainingError(
                f"{label} failed after {done:,} iterations and {run.steps:,} steps. {error}\n"
                "The work so far is in this error's .run, which can be saved or resumed.",
                run,
            ) from error


class _Iterator:
    """Each call makes one iteration, and records it in the run."""

    def __init__(self, run: Run, simulator: Simulator) -> None:
        self.run, self.simulator, at = run, simulator, run._position
        self.rng = checks.generator(run.seed, Stream.TRAINING)
        self.rng.bit_generator.state = at.random_state

    def __call__(self) -> None:
        run, simulator = self.run, self.simulator
        if not run._is_scaled:
            self._begin()
            run._start, run._is_scaled = fitted_policy(simulator, run._start), True
            run._position = self._end(0, None)
        if run._position.state is None:
            self._begin()
            self._keep(self._end(0, run.settings.start(simulator, run._start, self.rng)))
        at = self._begin()
        state, report = run.settings.step(at.state, simulator, run._start, self.rng)
        if not abs(state.parameters).max() < 1e30:
            raise FloatingPointError("The parameters diverged. Lower the learning rate.")
        if at.iteration >= MAX_ITERATIONS:
            raise MemoryError(f"A run may have at most {MAX_ITERATIONS:,} iterations.")
        position = self._end(at.iteration + 1, state)
        if not at.iteration:
            run._columns = (*COUNTERS, *report)
        run._rows.append((*position[: len(COUNTERS)], *report.values()))
        self._keep(position)

    def _begin(self) -> Position:
        at = self.run._position
        self.simulator.steps, self.simulator.episodes = at.steps, at.episodes
        self.clock = time.perf_counter() - at.seconds
        return at

    def _end(self, iteration: int, state: Any) -> Position:
        counts = self.simulator.steps, self.simulator.episodes, time.perf_counter() - self.clock
        return Position(iteration, *counts, state, self.rng.bit_generator.state)

    def _keep(self, position: Position) -> None:
        if self.run.settings.is_chain:
            theta = position.state.parameters
            size = position.iteration * len(theta)
            checks.fits_in_memory("The chain", size, "Use a smaller budget or a smaller policy.")
            self.run._draws.append(theta)
        self.run._position = position


def _tester(run: Run, source: Source, simulator: Simulator) -> Simulator:
    """A second simulator, so that test episodes are not counted as learning."""
    assert run._plan is not None
    tester = source.with_kwargs(run._plan.env_kwargs).open(getattr(simulator, "threads", None))
    try:
        run._start.check_spaces(tester.observation_space, tester.action_space)
    except ValueError:
        tester.close()
        raise
    return tester


def _test(run: Run, plan: TestPlan, tester: Simulator) -> None:
    at = run._position
    keys = checks.episode_keys(
        checks.generator(run.seed, Stream.TESTS, at.iteration), plan.episodes
    )
    theta = at.state.parameters
    returns = tester.run(run._start, theta, keys, deterministic=plan.deterministic).returns
    run._tests.append(((*at[: len(COUNTERS)], float(np.mean(returns))), theta))
