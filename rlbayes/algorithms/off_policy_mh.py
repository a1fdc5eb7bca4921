"""Algorithm 1 on stored episodes: the variant that the MCMC paper could not make work."""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms import buffer
from rlbayes.algorithms.acceptance import log_acceptance, log_prior_ratio, log_uniform
from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, Share, settings
from rlbayes.algorithms.mh import first_temperature
from rlbayes.checks import Real
from rlbayes.estimators import importance
from rlbayes.policies.network import log_probabilities
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Episodes, Simulator


class OffPolicyState(NamedTuple):
    parameters: np.ndarray
    reward: float
    effective: float  # the effective share of the stored episodes, under `parameters`
    temperature: float
    scale: float
    age: int  # iterations since the episodes were collected
    stored: Episodes


@settings
class OffPolicyMetropolisHastings(Algorithm):
    """`"off-policy-mh"`: judge proposals by importance sampling, and collect data only when needed.

    It is `MetropolisHastings` with `rule="metropolis"`, so a prior counts on uphill moves too.

    Attributes:
        proposal_scale: Σ = proposal_scale² I. With None it adapts, so that most proposals stay
            where the stored episodes can judge them.
        temperature: The first T, in units of return. None takes a hundredth of the returns' sd.
        cooling: ε, the factor on T at each iteration.
        prior_scale: φ = N(0, prior_scale² I). None is flat.
        episodes: Episodes in each collection. None takes 64, or enough for about 3,000 steps.
        weights: "per-decision" is correct and self-normalised. "printed" is the paper's weight.
        refresh_below: Collect anew when the effective share of the episodes falls below this, and
            reject proposals below half of it. With 0, the share is ignored.
        reuse: Collect anew after this many iterations in any case.
    """

    name: ClassVar[str] = "off-policy-mh"
    State: ClassVar[type] = OffPolicyState
    needs_scores: ClassVar[bool] = True
    is_chain: ClassVar[bool] = True

    proposal_scale: Positive | None = None
    temperature: Positive | None = None
    cooling: Share = 0.99
    prior_scale: Positive | None = None
    episodes: Annotated[Count, Field(ge=2)] | None = None
    weights: Literal["per-decision", "printed"] = "per-decision"
    refresh_below: Annotated[Real, Field(ge=0, lt=1)] = 0.7
    reuse: Count = 50

    def start(
        self, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> OffPolicyState:
        steps = buffer.fill(simulator, policy, policy.parameters, rng, self.episodes or 64)
        temperature = self.temperature or 0.1 * first_temperature(steps.returns)
        return _stored(policy, policy.parameters, steps, temperature, self.proposal_scale or 0.1)

    def step(
        self, state: OffPolicyState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[OffPolicyState, Report]:
        is_stale = state.effective < self.refresh_below or state.age >= self.reuse
        if is_stale:
            episodes = self.episodes or max(64, round(3000 / state.stored.lengths.mean()))
            steps = buffer.fill(simulator, policy, state.parameters, rng, episodes)
            state = _stored(policy, state.parameters, steps, state.temperature, state.scale)

        theta, temperature, scale = state.parameters, state.temperature, state.scale
        proposal = theta + scale * rng.standard_normal(len(theta))
        stored = state.stored
        log_p = log_probabilities(policy.network, proposal, stored.observations, stored.choices)
        data = log_p - stored.log_probabilities, stored.rewards, stored.lengths
        reward, effective = importance.per_decision(*data)
        if self.weights == "printed":
            reward = importance.as_printed(*data)

        prior = log_prior_ratio(proposal, theta, self.prior_scale)
        accepted = log_acceptance(reward - state.reward, temperature, prior) >= log_uniform(rng)
        accepted &= effective >= self.refresh_below / 2
        if self.proposal_scale is None:  # aim at moves that cost about 5% of the effective share
            scale = min(scale * (1.05 if effective > 0.95 * state.effective else 0.9), 0.2)
        if accepted:
            state = state._replace(parameters=proposal, reward=reward, effective=effective)

        report = {"mean_return": state.reward, "accepted": accepted, "temperature": temperature}
        report |= {"effective_share": state.effective, "refreshed": is_stale}
        cooler = temperature * self.cooling
        return state._replace(temperature=cooler, scale=scale, age=state.age + 1), report

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"episodes": (8, 2048), "refresh_below": (0.2, 0.95)}


def _stored(
    policy: Policy, theta: np.ndarray, steps: Episodes, temperature: float, scale: float
) -> OffPolicyState:
    """The state just after `steps` were collected under `theta`."""
    reward = float(steps.returns.mean())
    return OffPolicyState(theta, reward, 1.0, temperature, scale, 0, steps.under(policy, theta))
