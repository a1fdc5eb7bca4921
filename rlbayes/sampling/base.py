"""What the samplers share: the settings that define a posterior, and the form of their result."""

import abc
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes import checks
from rlbayes.algorithms.base import Algorithm, Positive, settings
from rlbayes.checks import Whole
from rlbayes.policies.policy import Policy

GO_ON = "Go on with rb.resume(posterior, env, steps={})"
FLAT = (
    "All or nearly all episodes earned the same, so these draws are the prior. If there is a "
    "reward, pass a policy that reaches it as policy=, or raise {} for a longer search."
)


class SamplingWarning(UserWarning):
    """The draws may not be from the posterior. The message names a remedy."""


class Result(NamedTuple):
    """What a sampler's state comes to."""

    draws: np.ndarray  # (chain, draw, parameter)
    learned: dict[str, Any]  # the settings that the sampler chose
    warnings: list[str]
    error: float | None = None
    held_back: tuple[str, ...] = ()


@settings
class Sampler(Algorithm):
    """A method whose steps go on until it `is_done`. Its settings are `sample_posterior`'s."""

    adds_draws: ClassVar[bool]  # whether a finished posterior keeps its draws when it is resumed

    temperature: Positive | None = None
    prior_scale: Positive = 1.0
    chains: Annotated[Whole, Field(ge=1, le=1024)] = 4
    draws: Annotated[Whole, Field(ge=1)] = 1000
    steps: Annotated[Whole, Field(ge=1, le=10**15)] | None = None  # no step depends on it

    def check(self, policy: Policy) -> None:
        if policy.has_priors and self.prior_scale != 1:
            raise ValueError("A rule has its own priors, and takes no prior_scale.")
        size = 4 * self.chains * (self.draws + 256) * policy.network.size
        checks.fits_in_memory("The draws", size, "Use fewer draws or a smaller policy.")

    @abc.abstractmethod
    def is_done(self, state: Any) -> bool:
        """Whether the state has all its draws."""

    @abc.abstractmethod
    def reopened(self, state: Any) -> Any:
        """A state that is done, made ready for more steps."""

    def concluded(self, state: Any, policy: Policy, steps: int, rng: np.random.Generator) -> Any:
        """The most that can be made of a state with no more episodes. It is never stepped from."""
        return state

    @abc.abstractmethod
    def result(self, state: Any, policy: Policy, steps: int, episodes: int) -> Result:
        """The draws so far, in the standardised policy's coordinates. It takes next to no time."""


def rough(steps: float) -> str:
    """A number of steps to two digits, as Python reads it."""
    return f"{int(float(f'{steps:.1e}')):_}"
