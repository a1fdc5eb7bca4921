"""Algorithm 1 of the quadrature paper, and the two variants that leave parts of it out."""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms import buffer
from rlbayes.algorithms.base import Algorithm, Positive, Report, settings
from rlbayes.estimators import fisher
from rlbayes.estimators.entropy import bonus_gradient, entropy_gradient
from rlbayes.estimators.quadrature import Kernel, PriorMean, bayesian_gradient, monte_carlo_gradient
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

MAX_FISHER_PARAMETERS = 4096


class RepositoryState(NamedTuple):
    parameters: np.ndarray
    observations: np.ndarray  # the stored trajectories, one after another
    choices: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    lowest: float  # the lowest return seen
    power: np.ndarray  # the sum so far of each gradient's squared length
    updates: int


@settings
class EMPG(Algorithm):
    """`"em-pg"`: one episode an iteration, then a Monte Carlo gradient from the repository.

    The paper's algorithms have `normalize=False`, and need positive returns.

    Attributes:
        learning_rate: α.
        trajectories: μ, the size of the repository.
        repository: Keep the "best" trajectories, as printed, or the "latest".
        normalize: Map the returns seen onto 0 to 1, and divide each gradient by the root mean
            square of its lengths so far. Then one α suits any scale of reward.
    """

    name: ClassVar[str] = "em-pg"
    State: ClassVar[type] = RepositoryState
    default_policy: ClassVar[str] = "triangular"

    learning_rate: Positive = 0.05
    trajectories: Annotated[int, Field(ge=1, le=2000)] = 10
    repository: Literal["best", "latest"] = "best"
    normalize: bool = True

    def start(
        self, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> RepositoryState:
        rows, choices = (
            np.empty((0, len(x.levels))) for x in (policy.observations, policy.actions)
        )
        empty = rows, choices, np.empty(0, np.int64), np.empty(0)
        return RepositoryState(policy.parameters, *empty, np.inf, np.zeros(2), 0)

    def step(
        self, state: RepositoryState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[RepositoryState, Report]:
        episode = buffer.fill(simulator, policy, state.parameters, rng, 1)  # lines 2 and 3
        state = self._store(state, episode)  # lines 5 and 6
        state = self._climb(state, policy)  # lines 7 to 10
        stored = float(state.returns.sum()) / len(state.returns)
        return state, {"mean_return": float(episode.returns[0]), "repository_return": stored}

    def _store(self, state: RepositoryState, episode: buffer.Buffer) -> RepositoryState:
        earned = float(episode.returns[0])
        state = state._replace(lowest=min(state.lowest, earned), updates=state.updates + 1)
        stays = np.ones(len(state.returns), bool)
        if len(stays) == self.trajectories:
            if self.repository == "best" and earned <= state.returns.min():
                return state
            stays[state.returns.argmin() if self.repository == "best" else 0] = False
        steps = stays.repeat(state.lengths)
        return state._replace(
            observations=np.concatenate([state.observations[steps], episode.observations]),
            choices=np.concatenate([state.choices[steps], episode.choices]),
            lengths=np.concatenate([state.lengths[stays], episode.lengths]),
            returns=np.concatenate([state.returns[stays], episode.returns]),
        )

    def _climb(self, state: RepositoryState, policy: Policy) -> RepositoryState:
        gradient = monte_carlo_gradient(_scores(state, policy)[0], self._returns(state))
        return self._ascend(state, gradient, self.learning_rate, 0)

    def _returns(self, state: RepositoryState) -> np.ndarray:
        if not self.normalize:
            return state.returns
        above = state.returns - state.lowest
        return above / (above.max() or 1)

    def _ascend(
        self, state: RepositoryState, gradient: np.ndarray, rate: float, which: int
    ) -> RepositoryState:
        power = state.power.copy()
        if self.normalize:
            power[which] += gradient @ gradient
            rate /= np.sqrt(power[which] / state.updates) or 1
        return state._replace(parameters=state.parameters + rate * gradient, power=power)

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"learning_rate": (1e-3, 3.0) if self.normalize else (1e-6, 1.0)}


def _scores(state: RepositoryState, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
    """Each stored trajectory's score (equation 13), and each step's log π, under the current θ."""
    taken = state.observations, state.choices, np.ones(len(state.choices))
    return network.scores(policy.network, state.parameters, *taken, state.lengths)


@settings
class BayesianEMPG(EMPG):
    """`"b-em-pg"`: as `EMPG`, with the gradient from Bayesian quadrature (equation 15).

    Attributes:
        fisher: Estimate G by summing over the actions at the visited "states", or from the scores
            of the "trajectories". The second makes this algorithm the same as `EMPG`.
        prior_mean: "least-squares" (equation 14), "constant" or "zero".
        kernel: "fisher" (equation 17) or "gaussian". With the least-squares prior mean, the
            first adds nothing at any `noise`, and the second only where that fit is inexact.
        noise: σ.
    """

    name: ClassVar[str] = "b-em-pg"

    fisher: Literal["states", "trajectories"] = "states"
    prior_mean: PriorMean = "least-squares"
    kernel: Kernel = "fisher"
    noise: Positive = 0.1

    def check(self, policy: Policy) -> None:
        import scipy.linalg  # noqa: F401 (loaded now, so that the training loop limits its threads)

        if len(policy.parameters) > MAX_FISHER_PARAMETERS:
            raise ValueError(
                f"{self.name} factorises a d × d matrix, and takes at most "
                f"{MAX_FISHER_PARAMETERS:,} parameters. This policy has "
                f"{len(policy.parameters):,}. "
                'Use a smaller policy, or "em-pg".'
            )

    def _climb(self, state: RepositoryState, policy: Policy) -> RepositoryState:
        scores = _scores(state, policy)[0]
        used, matrix = self._fisher(state, policy, scores)
        gradient = np.zeros(scores.shape[1])
        if len(used):
            gradient[used] = bayesian_gradient(
                *(scores[:, used], self._returns(state), matrix),
                noise=self.noise,
                prior_mean=self.prior_mean,
                kernel=self.kernel,
            ).mean
        return self._ascend(state, gradient, self.learning_rate, 0)

    def _fisher(
        self, state: RepositoryState, policy: Policy, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The parameters that the stored trajectories touch, and G over those alone."""
        if self.fisher == "trajectories":
            matrix = fisher.from_trajectories(scores)
        else:
            visited = state.observations, len(scores)
            matrix = fisher.from_states(policy.network, state.parameters, *visited)
        used = np.flatnonzero(matrix.diagonal() > 1e-100)  # below that, ω would overflow
        return used, matrix.take(used, 0).take(used, 1)


@settings
class BayesianEMCEPG(BayesianEMPG):
    """`"b-emce-pg"`: as `BayesianEMPG`, then a step of size α/2 along equation 25.

    Attributes:
        entropy_weight: κ.
        entropy_step: "printed" is equation 25. The others are ablations: "without-26" sets equation
            26 to its true value of zero. "reward" and "bonus" take a step as long as the printed
            one, along the gradient of `EMPG` or along that of a plain entropy bonus.
    """

    name: ClassVar[str] = "b-emce-pg"

    entropy_weight: Positive = 1.0
    entropy_step: Literal["printed", "without-26", "reward", "bonus"] = "printed"

    def _climb(self, state: RepositoryState, policy: Policy) -> RepositoryState:
        state = super()._climb(state, policy)
        if not np.isfinite(state.parameters).all():
            return state  # the training loop reports it
        scores, log_p = _scores(state, policy)
        used, matrix = self._fisher(state, policy, scores)
        gradient = np.zeros(scores.shape[1])
        if len(used):
            log_pr = np.add.reduceat(log_p, state.lengths.cumsum() - state.lengths)
            printed = self.entropy_step != "without-26"
            gradient[used] = entropy_gradient(
                scores[:, used], log_pr, matrix, noise=self.noise, equation_26=printed
            )
        if self.entropy_step in ("reward", "bonus"):
            if self.entropy_step == "reward":
                other = monte_carlo_gradient(scores, self._returns(state))
            else:
                other = bonus_gradient(policy.network, state.parameters, state.observations)
            gradient = other * np.linalg.norm(gradient) / (np.linalg.norm(other) or 1)
        return self._ascend(state, gradient, self.entropy_weight * self.learning_rate / 2, 1)

    def search_space(self) -> dict[str, tuple[float, float]]:
        return super().search_space() | {"entropy_weight": (0.01, 100.0)}
