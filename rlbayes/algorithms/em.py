"""Algorithm 1 of the quadrature paper, and the two variants that leave parts of it out.

Line numbers are those of the paper's listing, and line 1 is the training loop. Line 4 speaks of
importance sampling, but gives the stored trajectories no weights. The repository starts empty.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms import buffer
from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, check_finite, settings
from rlbayes.algorithms.repository import Keep, Repository
from rlbayes.estimators import fisher
from rlbayes.estimators.entropy import bonus_gradient, entropy_gradient
from rlbayes.estimators.quadrature import Kernel, PriorMean, bayesian_gradient, monte_carlo_gradient
from rlbayes.policies.network import Network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Episodes, Simulator

MAX_FISHER_PARAMETERS = 4096
Fisher = Literal["states", "steps", "trajectories"]


class GradientScale(NamedTuple):
    """The size so far of one of the two gradients, which `normalize` divides by."""

    power: float = 0.0  # the sum of the gradients' squared lengths
    updates: int = 0


class EMState(NamedTuple):
    parameters: np.ndarray
    repository: Repository
    reward_scale: GradientScale
    entropy_scale: GradientScale


@settings
class _RepositoryMethod(Algorithm):
    """The settings and the state that the three methods share."""

    State: ClassVar[type] = EMState
    needs_scores: ClassVar[bool] = True
    default_policy: ClassVar[str] = "triangular"
    plays_one_episode: ClassVar[bool] = True

    learning_rate: Positive = 0.05
    trajectories: Annotated[Count, Field(le=2000)] = 10
    repository: Keep = "best"
    normalize: bool = True

    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> EMState:
        return EMState(policy.parameters, Repository(), GradientScale(), GradientScale())

    def ascend(
        self, theta: np.ndarray, rate: float, gradient: np.ndarray, scale: GradientScale
    ) -> tuple[np.ndarray, GradientScale]:
        """θ + rate · gradient."""
        if self.normalize:
            scale = GradientScale(scale.power + gradient @ gradient, scale.updates + 1)
            rate /= np.sqrt(scale.power / scale.updates) or 1
        theta = theta + rate * gradient
        check_finite(theta)
        return theta, scale

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"learning_rate": (1e-3, 3.0) if self.normalize else (1e-6, 1.0)}


@settings
class EMPG(_RepositoryMethod):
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

    def step(
        self, state: EMState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[EMState, Report]:
        theta, stored, reward_scale, entropy_scale = state
        episode = buffer.fill(simulator, policy, theta, rng, 1)  # lines 2 and 3
        stored = stored.updated(episode, self.trajectories, self.repository)  # lines 4 to 6
        scores = stored.scores(policy.network, theta).scores
        gradient = monte_carlo_gradient(scores, stored.values(self.normalize))  # line 7
        theta, reward_scale = self.ascend(theta, self.learning_rate, gradient, reward_scale)
        return EMState(theta, stored, reward_scale, entropy_scale), _report(episode, stored)


@settings
class BayesianEMPG(_RepositoryMethod):
    """`"b-em-pg"`: as `EMPG`, with the gradient from Bayesian quadrature (equation 15).

    Attributes:
        fisher: Estimate G from all the actions at the visited "states", from the action taken at
            each of the "steps", or from the scores of whole "trajectories". The last makes this
            algorithm the same as `EMPG`.
        prior_mean: "least-squares" (equation 14), "constant" or "zero".
        kernel: "fisher" (equation 17) or "gaussian". With the least-squares prior mean, the
            first adds nothing at any `noise`, and the second only where that fit is inexact.
        noise: σ.
    """

    name: ClassVar[str] = "b-em-pg"

    fisher: Fisher = "states"
    prior_mean: PriorMean = "least-squares"
    kernel: Kernel = "fisher"
    noise: Positive = 0.1

    def check(self, policy: Policy) -> None:
        import scipy.linalg  # noqa: F401 (loaded now, so that the loop limits its threads)

        super().check(policy)
        if (size := policy.network.size) > MAX_FISHER_PARAMETERS:
            raise ValueError(
                f"{self.name} factorises a d × d matrix, and takes at most "
                f"{MAX_FISHER_PARAMETERS:,} parameters, not {size:,}. Use a smaller policy, or "
                '"em-pg".'
            )

    def step(
        self, state: EMState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[EMState, Report]:
        theta, stored, reward_scale, entropy_scale = state
        episode = buffer.fill(simulator, policy, theta, rng, 1)  # lines 2 and 3
        stored = stored.updated(episode, self.trajectories, self.repository)  # lines 4 to 6
        gradient = _reward_gradient(self, policy.network, theta, stored)  # line 7
        theta, reward_scale = self.ascend(theta, self.learning_rate, gradient, reward_scale)
        return EMState(theta, stored, reward_scale, entropy_scale), _report(episode, stored)


@settings
class BayesianEMCEPG(BayesianEMPG):
    """`"b-emce-pg"`: the whole of Algorithm 1. It has the settings of `BayesianEMPG`, and two more.

    As printed, it has `normalize=False`. The rate β is α/2, as in the paper's experiments.

    Attributes:
        entropy_weight: κ.
        entropy_step: "printed" is equation 25. The others are ablations: "without-26" sets equation
            26 to its true value of zero. "reward" and "bonus" take a step as long as the printed
            one, along the gradient of `EMPG` or along that of a plain entropy bonus.
    """

    name: ClassVar[str] = "b-emce-pg"

    entropy_weight: Positive = 1.0
    entropy_step: Literal["printed", "without-26", "reward", "bonus"] = "printed"

    def step(
        self, state: EMState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[EMState, Report]:
        theta, stored, reward_scale, entropy_scale = state
        alpha, beta, kappa = self.learning_rate, self.learning_rate / 2, self.entropy_weight
        episode = buffer.fill(simulator, policy, theta, rng, 1)  # lines 2 and 3
        stored = stored.updated(episode, self.trajectories, self.repository)  # lines 4 to 6
        gradient = _reward_gradient(self, policy.network, theta, stored)  # line 7
        theta, reward_scale = self.ascend(theta, alpha, gradient, reward_scale)  # line 8
        gradient = _entropy_gradient(self, policy.network, theta, stored)  # line 9, at the new θ
        theta, entropy_scale = self.ascend(theta, kappa * beta, gradient, entropy_scale)  # line 10
        return EMState(theta, stored, reward_scale, entropy_scale), _report(episode, stored)

    def search_space(self) -> dict[str, tuple[float, float]]:
        return super().search_space() | {"entropy_weight": (0.01, 100.0)}


def _reward_gradient(
    method: BayesianEMPG, net: Network, theta: np.ndarray, stored: Repository
) -> np.ndarray:
    """Equation 15."""
    scores, _, used, matrix = _scores_and_fisher(method.fisher, net, theta, stored)
    gradient = np.zeros(net.size)
    if len(used):
        gradient[used] = bayesian_gradient(
            scores[:, used],
            stored.values(method.normalize),
            matrix,
            noise=method.noise,
            prior_mean=method.prior_mean,
            kernel=method.kernel,
        ).mean
    return gradient


def _entropy_gradient(
    method: BayesianEMCEPG, net: Network, theta: np.ndarray, stored: Repository
) -> np.ndarray:
    """Equation 25 without its factor κ, or an ablation of it."""
    scores, log_pr, used, matrix = _scores_and_fisher(method.fisher, net, theta, stored)
    gradient = np.zeros(net.size)
    if len(used):
        with_26 = method.entropy_step != "without-26"
        gradient[used] = entropy_gradient(
            scores[:, used], log_pr, matrix, noise=method.noise, equation_26=with_26
        )
    if method.entropy_step == "reward":
        return _turned(gradient, monte_carlo_gradient(scores, stored.values(method.normalize)))
    if method.entropy_step == "bonus":
        return _turned(gradient, bonus_gradient(net, theta, stored.episodes.observations))
    return gradient


def _turned(gradient: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return direction * np.linalg.norm(gradient) / (np.linalg.norm(direction) or 1)


def _scores_and_fisher(
    estimate: Fisher, net: Network, theta: np.ndarray, stored: Repository
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The scores, log Pr(ξ), the parameters that the trajectories touch, and G over those alone."""
    scores, log_pr, steps = stored.scores(net, theta)
    if estimate == "trajectories":
        matrix = fisher.from_trajectories(scores)
    elif estimate == "steps":
        matrix = fisher.from_steps(net, theta, steps, len(scores))
    else:
        matrix = fisher.from_states(net, theta, stored.episodes.observations, len(scores))
    used = np.flatnonzero(matrix.diagonal() > 1e-100)  # below that, ω would overflow
    return scores, log_pr, used, matrix.take(used, 0).take(used, 1)


def _report(episode: Episodes, stored: Repository) -> Report:
    mean = float(stored.episodes.returns.sum()) / len(stored.episodes.returns)
    return {"mean_return": float(episode.returns[0]), "repository_return": mean}
