"""What an algorithm is: frozen settings, a state, and a step from one state to the next."""

import abc
import dataclasses
import inspect
from typing import Any, ClassVar, TypeVar, cast, dataclass_transform

import numpy as np
import pydantic

from rlbayes.checks import MAX_PARAMETER_SIZE, Count, Positive, Share
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

__all__ = ["Algorithm", "Count", "Positive", "Report", "Share", "check_finite", "settings"]

Report = dict[str, float]
T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass whose values are checked against their annotations."""
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    made: Any = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config)
    # Pydantic's own signature would wait for the first instance, and `help` comes before that.
    kind = inspect.Parameter.KEYWORD_ONLY
    made.__signature__ = inspect.Signature(
        [inspect.Parameter(f.name, kind, default=f.default) for f in dataclasses.fields(made)]
    )
    return cast(type[T], made)


def check_finite(theta: np.ndarray) -> None:
    """Stop a run whose parameters have diverged."""
    if not np.vdot(theta, theta) < MAX_PARAMETER_SIZE**2:
        raise FloatingPointError("The parameters diverged. Lower the learning rate.")


@settings
class Algorithm(abc.ABC):
    """The settings of a method, and the method itself.

    A state is a named tuple of arrays, numbers and other such tuples, with the current
    `parameters` among them. It is never changed in place, so the last one is whole even if a step
    is interrupted.
    """

    name: ClassVar[str]
    State: ClassVar[Any]
    default_policy: ClassVar[str] = "linear"  # where observations are not discrete
    is_chain: ClassVar[bool] = False  # whether its iterates are kept as draws
    plays_one_episode: ClassVar[bool] = False  # at a time, so that workers cannot help
    needs_scores: ClassVar[bool] = False  # or probabilities, which a rule does not have
    is_frugal: ClassVar[bool] = False  # the loop then spends no steps on probes, pilots or reviews

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_settings(cls, given: Any) -> Any:
        allowed = [field.name for field in dataclasses.fields(cls)]
        if unknown := set(given.kwargs or ()) - set(allowed):
            raise ValueError(f"Unknown settings {sorted(unknown)}. Choose from {allowed}.")
        return given

    def check(self, policy: Policy) -> None:
        """Raise ValueError if the method cannot train this policy."""
        if self.needs_scores and not policy.has_scores:
            raise ValueError(
                f"{self.name} needs the probability of each action and its score, which a rule "
                'does not have. Use "smc", "mh" or sample_posterior.'
            )

    @abc.abstractmethod
    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> Any:
        """The first state. `policy` holds the starting point."""

    @abc.abstractmethod
    def step(
        self, state: Any, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[Any, Report]:
        """The next state, and a row for the history that begins with `mean_return`."""

    def observed(self, state: Any) -> np.ndarray:
        """A frugal method's observations so far. They scale the policy, in place of a pilot's."""
        raise NotImplementedError

    def is_judged_by_returns(self, state: Any) -> bool:
        """Whether its episodes' returns show how near it is to its aim."""
        return True

    def doubt(self, state: Any) -> str | None:
        """A warning for the user, if a run that ends in this state has gone badly."""
        return None

    def search_space(self) -> dict[str, tuple[float, float]]:
        """The settings that `tune` varies by default, with their ranges."""
        return {}
