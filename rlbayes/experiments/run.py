"""A run of an algorithm: its results, and all that is needed to go on with it."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlbayes.algorithms import ALGORITHMS
from rlbayes.algorithms.base import Algorithm
from rlbayes.experiments import archive
from rlbayes.policies.policy import AveragedPolicy, Policy

if TYPE_CHECKING:
    import pandas as pd

COUNTERS = ("iteration", "steps", "episodes", "seconds")


class TrainingError(RuntimeError):
    """A failure in mid-run.

    Attributes:
        run: The work so far, up to the last whole iteration. After `sample_posterior`, it is a
            posterior with the draws so far, or None if there are none.
    """

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class TestPlan(NamedTuple):
    """When and how to test during training."""

    every: int
    unit: str
    episodes: int
    deterministic: bool
    env_kwargs: dict[str, Any]


class Position(NamedTuple):
    """Where a run stands. It is replaced as a whole, so an interrupt never leaves half of one."""

    iteration: int
    steps: int
    episodes: int
    seconds: float
    state: Any  # None until the algorithm has started
    random_state: Any


@dataclass(repr=False, eq=False)
class Run:
    """What `train` returns.

    Attributes:
        settings: The algorithm's settings, with every default filled in.
        env: The name of the environment.
        seed: The seed.
        interrupted: Whether Ctrl-C ended the run before its budget did.
    """

    settings: Algorithm
    env: str
    seed: int
    _env_options: list[str]  # the names in env_kwargs, so that resume can notice one left out
    _start: Policy
    _is_scaled: bool
    _plan: TestPlan | None
    _position: Position
    _columns: tuple[str, ...] = (*COUNTERS, "mean_return")
    _rows: list[tuple[Any, ...]] = field(default_factory=list)
    _draws: list[np.ndarray] = field(default_factory=list)  # a repeat is the same array, not a copy
    _tests: list[tuple[tuple[Any, ...], np.ndarray]] = field(default_factory=list)
    interrupted: bool = False

    @property
    def policy(self) -> Policy:
        """The final iterate. For "smc", the best particle on fresh episodes."""
        state = self._position.state
        return self._start if state is None else self._start.with_parameters(state.parameters)

    @property
    def steps(self) -> int:
        """Every environment step taken to learn. Test episodes do not count."""
        return self._position.steps

    @cached_property
    def history(self) -> "pd.DataFrame":
        """A row an iteration, with iteration, steps, episodes, seconds, mean_return and more."""
        return _table(self._rows, self._columns)

    @cached_property
    def tests(self) -> "pd.DataFrame":
        """A row for each `test_every`, with iteration, steps, episodes, seconds and test_return."""
        return _table([row for row, _ in self._tests], (*COUNTERS, "test_return"))

    @property
    def test_policies(self) -> list[Policy]:
        """The policy behind each row of `tests`."""
        return [self._start.with_parameters(theta) for _, theta in self._tests]

    @cached_property
    def draws(self) -> np.ndarray:
        """A chain's θ₀ to θₙ, or the particles of "smc". Shape (draws, parameters)."""
        if hasattr(self._position.state, "particles"):
            return np.array(self._position.state.particles)
        if not self.settings.is_chain:
            raise AttributeError(f"{self.settings.name} is not a sampler. Use run.policy.")
        return np.array(self._draws or [self._start.parameters])

    @cached_property
    def averaged_policy(self) -> AveragedPolicy:
        """The mean of π(a|s, θ) over all `draws`, early ones too (the MCMC paper's equation 1)."""
        return AveragedPolicy(self._start, self.draws)

    def save(self, path: archive.PathLike) -> None:
        """Write the run to one .npz file, which `load` reads."""
        at = self._position
        header = {
            "algorithm": self.settings.name,
            "settings": dataclasses.asdict(self.settings),
            "env": self.env,
            "seed": self.seed,
            "env_options": self._env_options,
            "policy": archive.describe_policy(self._start),
            "is_scaled": self._is_scaled,
            "test_plan": self._plan and self._plan._asdict(),
            "position": at._replace(state=None)._asdict(),
            "columns": self._columns,
            "tests": [row for row, _ in self._tests],
            "interrupted": self.interrupted,
        }
        arrays = {f"state/{k}": v for k, v in (at.state._asdict() if at.state else {}).items()}
        for name, column in zip(self._columns, zip(*self._rows, strict=True), strict=False):
            arrays[f"history/{name}"] = np.array(column)
        arrays["draws"] = np.array(self._draws)
        arrays["test_parameters"] = np.array([theta for _, theta in self._tests])
        archive.write(path, "run", header, arrays)

    @classmethod
    def _restore(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Run":
        method = ALGORITHMS[header["algorithm"]]
        settings = method(**method.absent_means | header["settings"])
        state = {k: v if v.ndim else v.item() for k, v in archive.section(arrays, "state").items()}
        position = Position(**header["position"])
        columns, history = tuple(header["columns"]), archive.section(arrays, "history")
        values = [history[name].tolist() for name in columns] if position.iteration else []
        return cls(
            settings,
            header["env"],
            header["seed"],
            header["env_options"],
            archive.rebuild_policy(header["policy"]),
            header["is_scaled"],
            header["test_plan"] and TestPlan(**header["test_plan"]),
            position._replace(state=settings.State(**state) if state or values else None),
            columns,
            list(zip(*values, strict=True)),
            list(arrays["draws"]),
            list(zip(map(tuple, header["tests"]), arrays["test_parameters"], strict=True)),
            header["interrupted"],
        )

    def __repr__(self) -> str:
        at = self._position
        latest = f", training return {self._rows[-1][len(COUNTERS)]:.4g}" if self._rows else ""
        return (
            f"Run({self.settings.name} on {self.env}, seed {self.seed}, {at.iteration:,} "
            f"iterations, {at.steps:,} steps{latest}{', interrupted' * self.interrupted})"
        )


def _table(rows: list[tuple[Any, ...]], columns: tuple[str, ...]) -> "pd.DataFrame":
    import pandas as pd  # slow to import, and not needed to train

    return pd.DataFrame(rows, columns=list(columns))
