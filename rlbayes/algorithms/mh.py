"""Algorithm 1 of the MCMC paper: Metropolis-Hastings on φ(θ) exp(r/T), while T falls."""

import math
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from rlbayes.algorithms import buffer
from rlbayes.algorithms.acceptance import log_acceptance, log_prior_ratio, log_uniform
from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, Share, settings
from rlbayes.checks import episode_keys
from rlbayes.estimators.returns import rewards_to_go
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

FEWEST_EPISODES, MOST_EPISODES = 16, 4096


class ChainState(NamedTuple):
    parameters: np.ndarray
    reward: float  # r̂, the estimate that the chain compares
    mean_return: float  # the same, unless r̂ comes from a buffer
    temperature: float
    episodes: float  # behind each estimate


class Measurement(NamedTuple):
    reward: float  # r̂
    mean_return: float


def first_temperature(returns: np.ndarray) -> float:
    """A temperature in the units of the returns, low enough for the chain to climb at once."""
    return 0.1 * float(returns.std())


def _adapted(episodes: float, differences: np.ndarray) -> float:
    """More episodes or fewer, so that about one comparison in four is clear."""
    if not differences.any():
        return episodes
    is_clear = differences.mean() ** 2 > 4 * differences.var() / len(differences)
    return min(max(episodes * 1.05 ** (-3 if is_clear else 1), FEWEST_EPISODES), MOST_EPISODES)


@settings
class MetropolisHastings(Algorithm):
    """`"mh"`: simulated annealing over the policy's parameters.

    As printed, Algorithm 1 has `estimate="stored"`, `random_start=True`, and numbers for
    `proposal_scale`, `temperature`, `episodes` and, unless it is flat, `prior_scale`. It is an
    optimiser: for correct draws at a fixed temperature, use `sample_posterior`.

    Attributes:
        proposal_scale: Σ = proposal_scale² I. With None, each proposal has a random scale between
            0.03 and 1, so that some of them suit the problem.
        temperature: The first T, in units of return. None takes a tenth of the first returns' sd.
        cooling: ε, the factor on T at each iteration. With 1, T stays fixed.
        prior_scale: φ = N(0, prior_scale² I). None is flat, as in the authors' code, or a rule's
            own priors.
        episodes: Episodes behind each estimate. None starts with 16 and, on common random numbers,
            takes more while noise hides the differences between policies.
        estimate: The current θ keeps its "stored" estimate, or gets a "fresh" one at each
            iteration, or one on random numbers "shared" with the proposal.
        rule: "printed" accepts every uphill move. "metropolis" consults the prior on those too.
        random_start: Add a draw from N(0, Σ) to the starting point.
        buffer: Estimate the mean reward-to-go over this many steps, in place of the return.
        batch: Average only this many of the buffer's steps.

    >>> MetropolisHastings(cooling=0.9).cooling
    0.9
    """

    name: ClassVar[str] = "mh"
    State: ClassVar[type] = ChainState
    is_chain: ClassVar[bool] = True

    proposal_scale: Positive | None = None
    temperature: Positive | None = None
    cooling: Share = 0.99
    prior_scale: Positive | None = None
    episodes: Count | None = None
    estimate: Literal["stored", "fresh", "shared"] = "shared"
    rule: Literal["printed", "metropolis"] = "printed"
    random_start: bool = False
    buffer: Count | None = None
    batch: Count | None = None

    def __post_init__(self) -> None:
        buffer.check_sizes(self.buffer, self.batch)
        if self.buffer and self.episodes:
            raise ValueError("Set buffer or episodes, not both.")
        if self.buffer and self.estimate == "shared":
            raise ValueError('Buffers cannot share random numbers. Set estimate="stored".')

    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> ChainState:
        theta = policy.parameters
        if self.random_start:
            theta = self._propose(theta, rng)  # θ₀ ~ N(0, Σ)
        estimate, returns = self._measure(theta, simulator, policy, rng)  # r̂₀
        temperature = self.temperature or first_temperature(returns)
        return ChainState(theta, *estimate, temperature, self.episodes or FEWEST_EPISODES)

    def step(
        self, state: ChainState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[ChainState, Report]:
        theta, temperature = state.parameters, state.temperature
        proposal = self._propose(theta, rng)  # θ' ~ N(θ, Σ)
        current, proposed, episodes = self._estimates(state, proposal, simulator, policy, rng)
        gain = proposed.reward - current.reward  # r̂' − r̂
        log_p = log_uniform(rng)
        if gain > 0 and self.rule == "printed":
            accepted = True
        else:
            scale = self.prior_scale or (1.0 if policy.has_priors else None)
            prior = log_prior_ratio(proposal, theta, scale)
            accepted = log_acceptance(gain, temperature, prior) >= log_p  # α ≥ p
        if accepted:
            theta, current = proposal, proposed
        cooler = self.cooling * temperature  # T ← εT

        report = {"mean_return": current.mean_return, "proposal_return": proposed.mean_return}
        report |= {"accepted": accepted, "temperature": temperature}
        if self.buffer:
            report |= {"reward_to_go": current.reward, "proposal_reward_to_go": proposed.reward}
        return ChainState(theta, *current, cooler, episodes), report

    def _propose(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scale = self.proposal_scale or math.exp(rng.uniform(math.log(0.03), 0))
        return theta + scale * rng.standard_normal(len(theta))

    def _estimates(
        self,
        state: ChainState,
        proposal: np.ndarray,
        simulator: Simulator,
        policy: Policy,
        rng: np.random.Generator,
    ) -> tuple[Measurement, Measurement, float]:
        """r̂ and r̂', as `estimate` says to get them, and the episodes to use next time."""
        if self.estimate == "shared":
            keys = episode_keys(rng, round(state.episodes))
            both = simulator.run(policy, np.array([state.parameters, proposal]), keys).returns
            old, new = (both.sum(axis=1) / both.shape[1]).tolist()
            episodes = self.episodes or _adapted(state.episodes, both[1] - both[0])
            return Measurement(old, old), Measurement(new, new), episodes
        if self.estimate == "fresh":
            current, _ = self._measure(state.parameters, simulator, policy, rng)
        else:
            current = Measurement(state.reward, state.mean_return)
        proposed, _ = self._measure(proposal, simulator, policy, rng)
        return current, proposed, state.episodes

    def _measure(
        self, theta: np.ndarray, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[Measurement, np.ndarray]:
        """An estimate from new episodes, and their returns."""
        episodes = self.episodes or FEWEST_EPISODES
        if self.buffer is None:
            returns = simulator.run(policy, theta, episode_keys(rng, episodes)).returns
            mean = float(returns.sum()) / episodes
            return Measurement(mean, mean), returns
        steps = buffer.fill(simulator, policy, theta, rng, episodes, self.buffer)
        ahead = rewards_to_go(steps.rewards, steps.lengths, 1.0)
        batch = ahead[buffer.pick(len(ahead), self.batch, rng)]
        return Measurement(float(batch.mean()), float(steps.returns.mean())), steps.returns

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"proposal_scale": (0.01, 10.0), "cooling": (0.9, 1.0)}
