"""Draws from a posterior over policies, and what can be read from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlbayes import checks
from rlbayes.experiments import archive, support
from rlbayes.policies import network
from rlbayes.policies.policy import AveragedPolicy, Policy
from rlbayes.rollouts.api import rollout
from rlbayes.rollouts.source import EnvLike

if TYPE_CHECKING:
    import pandas as pd


class Bands(NamedTuple):
    """A posterior mean, and the ends of a central credible interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """What `sample_posterior` returns.

    Attributes:
        draws: Shape (chain, draw, parameter), without the warm-up.
        template: Gives the draws their meaning: `template.with_parameters(draw)` is a policy.
        settings: The arguments, and the `episodes` an estimate and `thin` that the warm-up chose.
        steps: Every environment step taken, the warm-up's too.
        warnings: The reasons to doubt these draws. With none, they passed every check.
    """

    draws: np.ndarray
    template: Policy
    settings: dict[str, Any]
    steps: int
    warnings: tuple[str, ...]

    @property
    def _flat(self) -> np.ndarray:
        return self.draws.reshape(-1, self.draws.shape[2])

    @cached_property
    def policy(self) -> AveragedPolicy:
        """The mean of π(a|s, θ) over the draws, as in equation 1 of the MCMC paper."""
        return AveragedPolicy(self.template, self._flat)

    def probabilities(self, observation: Any) -> np.ndarray:
        """π(a|s, θ) for each draw, of shape (draws, actions) or (draws, batch, actions).

        For continuous actions, it is each draw's mean action.
        """
        rows, is_batch = self.template.observations.parse(observation)
        net, draws = self.template.network, np.ascontiguousarray(self._flat)
        size = len(draws) * len(rows) * net.outputs
        checks.fits_in_memory("The result", size, "Pass fewer observations at a time.")
        index, value = network.features(net, rows)
        table = np.empty((len(draws), len(rows), net.outputs))
        for draw in range(len(draws)):
            z = network.forward(net, draws, np.full(len(rows), draw), index, value)[1]
            if net.is_gaussian:
                table[draw] = self.template.actions.decode(z[:, : net.outputs]).reshape(len(z), -1)
            else:
                table[draw] = network.softmax(net, z)
        return table if is_batch else table[:, 0]

    def bands(self, observation: Any, level: float = 0.9) -> Bands:
        """The mean of `probabilities`, and the interval that holds the share `level` of them."""
        if checks.positive("level", level) >= 1:
            raise ValueError(f"level is a share between 0 and 1, such as 0.9, not {level!r}.")
        table = self.probabilities(observation)
        return Bands(table.mean(axis=0), *np.quantile(table, [(1 - level) / 2, (1 + level) / 2], 0))

    def disagreement(self, observation: Any) -> Any:
        """How much the draws differ at each observation: 0 where all act alike.

        For discrete actions, it is the information that θ gives about the action, in bits. For
        continuous ones, it is the standard deviation of the mean action.
        """
        from scipy.special import entr

        table = self.probabilities(observation)
        if self.template.actions.is_continuous:
            return np.sqrt(table.var(axis=0).sum(axis=-1))
        return (entr(table.mean(axis=0)) - entr(table).mean(axis=0)).sum(axis=-1) / math.log(2)

    def returns(
        self,
        env: EnvLike,
        *,
        draws: int = 200,
        episodes: int = 32,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """The mean return of each of at most `draws` draws, spaced evenly along the chains."""
        count = min(checks.whole("draws", draws), len(self._flat))
        chosen = self._flat[np.linspace(0, len(self._flat) - 1, count).astype(int)]
        options: dict[str, Any] = {"episodes": episodes, "seed": seed, "env_kwargs": env_kwargs}
        return np.asarray(rollout(env, self.template, chosen, **options).returns.mean(axis=1))

    def to_arviz(self) -> Any:
        """ArviZ's InferenceData, with the variable "theta". This needs the extra "arviz"."""
        arviz = support.optional("arviz", "arviz")
        return arviz.from_dict(posterior={"theta": self.draws}, dims={"theta": ["parameter"]})

    def diagnostics(self) -> "pd.DataFrame":
        """ArviZ's summary of each parameter, with r_hat and ess_bulk. This needs the extra too."""
        return support.optional("arviz", "arviz").summary(self.to_arviz(), round_to=4)

    def save(self, path: archive.PathLike) -> None:
        """Write the posterior to one .npz file, which `load` reads."""
        header = {"settings": self.settings, "steps": self.steps, "warnings": self.warnings}
        header["policy"] = archive.describe_policy(self.template)
        archive.write(path, "posterior", header, {"draws": self.draws})

    @classmethod
    def _restore(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Posterior":
        template, draws = archive.rebuild_policy(header["policy"]), arrays["draws"]
        template.checked(draws.reshape(-1, draws.shape[2]))
        return cls(draws, template, header["settings"], header["steps"], tuple(header["warnings"]))

    def __repr__(self) -> str:
        chains, draws, size = self.draws.shape
        return (
            f"Posterior({self.settings['env']} at temperature {self.settings['temperature']:g}, "
            f"{chains} chains × {draws:,} draws × {size} parameters, {len(self.warnings)} warnings)"
        )
