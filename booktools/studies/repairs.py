"""The rungs between the quadrature paper's Algorithm 1 and "bac". None of them is tuned."""

import dataclasses
from typing import Any, Literal

import numpy as np

import rlbayes as rb
from rlbayes.algorithms.bac import LearnerState
from rlbayes.algorithms.base import settings
from rlbayes.estimators import natural
from rlbayes.estimators.returns import advantages, rewards_to_go
from rlbayes.policies import network
from rlbayes.policies.network import Network


@settings
class Unrepaired(rb.BayesianActorCritic):
    """bac, with a cruder way to give credit to a step, and perhaps the plain gradient."""

    credit: Literal["return", "rewards to go"] = "return"
    is_natural: bool = True

    def advantages(
        self, state: LearnerState, net: Network, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        batch = state.latest(1)
        if self.credit == "return":
            return np.repeat(batch.returns - batch.returns.mean(), batch.lengths)
        return advantages(rewards_to_go(batch.rewards, batch.lengths, 1.0), batch.lengths)

    def improved(
        self,
        state: LearnerState,
        net: Network,
        advantages: np.ndarray,
        part: np.ndarray,
        rng: np.random.Generator,
    ) -> LearnerState:
        if self.is_natural:
            return super().improved(state, net, advantages, part, rng)
        batch = state.latest(1)
        steps = net, state.actor, batch.observations[part], batch.choices[part]
        gradient = network.scores(*steps, advantages, np.array([len(part)]))[0][0]
        metric = natural.ScoreRegression(network.layer_scores(*steps)[0], np.ones(len(advantages)))
        rate = np.sqrt(self.max_divergence / (metric.divergence(gradient) + 1e-30))
        return state._replace(actor=state.actor + rate * gradient)


@settings
class SizedBySignal(rb.BayesianActorCritic):
    """bac, where the share of the gradient that is signal sizes the batch, and not the step."""

    def batch_steps(self, state: LearnerState, steps: int) -> float:
        return super().batch_steps(state, steps) / state.signal.share

    def improved(
        self,
        state: LearnerState,
        net: Network,
        advantages: np.ndarray,
        part: np.ndarray,
        rng: np.random.Generator,
    ) -> LearnerState:
        measured, stepped = (
            rb.BayesianActorCritic.improved(
                dataclasses.replace(self, shrink=shrink), state, net, advantages, part, rng
            )
            for shrink in (True, False)
        )
        return stepped._replace(signal=measured.signal)


def ladder() -> dict[str, rb.BayesianActorCritic]:
    """Each rung adds one repair to the one before."""
    bare: dict[str, Any] = {"reuse": 1, "entropy_weight": 0, "search": False}
    with_critic = rb.BayesianActorCritic(**bare)
    return {
        "fresh batches": Unrepaired(is_natural=False, **bare),
        "+ natural gradient": Unrepaired(**bare),
        "+ rewards to go": Unrepaired(credit="rewards to go", **bare),
        "+ critic": with_critic,
        "+ old batches": dataclasses.replace(with_critic, reuse=3),
        "+ entropy": rb.BayesianActorCritic(search=False),
    }


def last_actor(run: rb.Run) -> Any:
    """The policy that was learning when the run ended, before any averaging."""
    return run.policy.with_parameters(run.journal.position.state.actor)
