"""Bayesian actor-critic: the quadrature paper's ideas, each put where it can work.

1. Play a batch of episodes, and keep the last few batches.
2. Fit a Gaussian process to their values, which gives each step an advantage.
3. Regress the advantages on the steps' scores, with the Fisher kernel. That is a natural gradient.
4. Step along it, as far as a limit on the KL divergence allows.

The two Gaussian processes are those of Ghavamzadeh and Engel (2007), and the limit is TRPO's.
"""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, Share, settings
from rlbayes.algorithms.search import Search
from rlbayes.algorithms.standing import Standing
from rlbayes.checks import Real, episode_keys, fits_in_memory
from rlbayes.estimators import critic, natural
from rlbayes.policies import network
from rlbayes.policies.network import Network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Episodes, Simulator

Fraction = Annotated[Real, Field(ge=0, le=1)]
LARGEST_BATCH = 8000  # steps, unless the setting `batch` asks for more
CRITIC_BATCHES = 6
MOST_STEPS, MOST_NUMBERS = 24_000, 10_000_000  # in the memory, unless one batch alone has more
LARGEST_RATIO = 2.0  # of an old action's probability now to its probability then


class Signal(NamedTuple):
    """Running means of the size of ω, and of the size that noise alone would give it."""

    total: float = 0.0
    noise: float = 0.0

    def after(self, total: float, noise: float) -> "Signal":
        return Signal(0.7 * self.total + 0.3 * total, 0.7 * self.noise + 0.3 * noise)

    @property
    def share(self) -> float:
        """How much of ω is real. It is held above zero, so that a faint signal can add up."""
        return max(1 - self.noise / self.total, 0.1) if self.total else 1.0


class StepSizes(NamedTuple):
    """The settings whose defaults depend on the kind of policy."""

    learning_rate: float
    entropy_weight: float
    shrink: bool


# In a network, other states soon correct a chance preference. In a table nothing does, and an
# action that has been given up is never tried again. So a table is held closer to chance.
TABLE = StepSizes(learning_rate=2, entropy_weight=0.04, shrink=True)
CATEGORICAL = StepSizes(learning_rate=1.5, entropy_weight=0.001, shrink=False)
GAUSSIAN = StepSizes(learning_rate=2, entropy_weight=0.005, shrink=False)


class LearnerState(NamedTuple):
    parameters: np.ndarray  # the policy to hand back
    actor: np.ndarray  # the policy that plays and learns
    memory: Episodes  # the latest batches, oldest first
    batches: np.ndarray  # how many episodes each has
    length: float  # of the latest episodes
    is_fixed_length: bool  # whether all episodes so far were equally long
    signal: Signal
    standing: Standing
    search: Search

    def latest(self, batches: int) -> Episodes:
        """The last so many batches."""
        return self.memory.select(slice(-self.batches[-batches:].sum(), None))

    def remembering(self, batch: Episodes) -> "LearnerState":
        """With `batch` added to the memory, and as many earlier ones as there is room for."""
        memory = Episodes.joined([self.memory, batch])
        state = self._replace(memory=memory, batches=np.append(self.batches, len(batch.lengths)))
        room, kept = min(MOST_STEPS, MOST_NUMBERS // batch.observations.shape[1]), CRITIC_BATCHES
        while kept > 1 and memory.lengths[-state.batches[-kept:].sum() :].sum() > room:
            kept -= 1
        return state._replace(memory=state.latest(kept), batches=state.batches[-kept:])


@settings
class BayesianActorCritic(Algorithm):
    """`"bac"`: a natural gradient with a Gaussian-process critic. Try it first if steps are slow.

    Attributes:
        max_divergence: The mean KL divergence that one step aims not to exceed.
        learning_rate: The most that a step may be, as a multiple of the natural gradient. By
            default 2, or 1.5 for a network with discrete actions.
        entropy_weight: The worth of a nat of entropy, in standard deviations of the advantages.
            By default 0.001 for discrete actions, 0.005 for continuous ones, and 0.04 for a table.
        shrink: Scale the rate by the share of the natural gradient that is not noise. By default,
            only for a table.
        equalize: Divide each advantage by its state's noise, so that rare upsets do not drown out
            what the other states have to tell. By default, for a network on episodes that can end
            early.
        discount: γ. By default it follows the episodes' length, and is at least 0.99.
        trace_decay: λ. Nearer 1, advantages lean less on the critic. By default it follows γ.
        batch: The fewest steps in an iteration, which always has an even number of whole episodes.
        reuse: How many of the latest batches a step learns from.
        averaging: The weight of the newest iterate in the policy that is handed back.
        search: Whether to try policies drawn from the prior while learning is stalled.
    """

    name: ClassVar[str] = "bac"
    State: ClassVar[type] = LearnerState
    needs_scores: ClassVar[bool] = True
    default_policy: ClassVar[str] = "mlp"

    max_divergence: Positive = 0.03
    learning_rate: Positive | None = None
    entropy_weight: Fraction | None = None
    shrink: bool | None = None
    equalize: bool | None = None
    discount: Share | None = None
    trace_decay: Fraction | None = None
    batch: Count = 400
    reuse: Annotated[Count, Field(le=CRITIC_BATCHES)] = 3
    averaging: Share = 0.25
    search: bool = True

    def check(self, policy: Policy) -> None:
        super().check(policy)
        if policy.network.encoding != network.TABULAR:
            fits_in_memory("The critic", self.batch * 3 * critic.FEATURES, "Use a smaller batch.")

    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> LearnerState:
        theta, memory = policy.parameters, (Episodes(), np.empty(0, np.int64))
        unknown = math.inf  # so that the first batch has two episodes
        return LearnerState(
            theta, theta, *memory, unknown, True, Signal(), Standing.at(theta), Search()
        )

    def step(
        self, state: LearnerState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[LearnerState, Report]:
        pairs = max(round(self.batch_steps(state, simulator.steps) / state.length / 2), 1)
        played = simulator.run(policy, state.actor, episode_keys(rng, 2 * pairs), trace=True)
        state = state.remembering(played.reshaped(-1).under(policy, state.actor))
        is_fixed_length = state.is_fixed_length and not np.ptp(state.memory.lengths)
        state = state._replace(length=float(played.lengths.mean()), is_fixed_length=is_fixed_length)
        recent = state.memory.returns[-state.batches[-self.reuse :].sum() :]
        if np.ptp(recent) > 1e-12 * abs(recent).max():  # equal returns say nothing of where to go
            advantages = self.advantages(state, policy.network, simulator.steps, rng)
            state = self.improved(state, policy.network, advantages, rng)

        returns = played.returns[0]
        standing = state.standing.after(returns, state.actor, self.averaging)
        search = state.search.after(returns, standing, simulator.steps)
        state = state._replace(parameters=standing.choice, standing=standing, search=search)
        if self.search:
            state = self.searched(state, simulator, policy, rng)
        return state, {"mean_return": float(returns.mean())}

    def batch_steps(self, state: LearnerState, steps: int) -> float:
        """How many steps the next batch should have, after `steps` in all.

        Once returns stop rising, updates are mostly noise, so there are fewer and surer ones.
        """
        share = 1 / 25 if state.search.is_stalled else 1 / 100
        return max(self.batch, min(share * steps, LARGEST_BATCH))

    def advantages(
        self, state: LearnerState, net: Network, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The critic's advantage for each step in the memory."""
        rewards, lengths = state.memory.rewards, state.memory.lengths
        if state.is_fixed_length:
            rewards = rewards - rewards.mean()  # a constant is then worth the same to every policy
        discount, decay = self.look_ahead(state, net, steps)
        values = critic.Critic(
            critic.features(net, state.memory.observations, lengths, discount, rng)
        )
        advantages = values.advantages(rewards, lengths, discount, decay)
        has_upsets = not state.is_fixed_length and net.encoding != network.TABULAR
        equalize = has_upsets if self.equalize is None else self.equalize
        return advantages / values.noise(advantages) if equalize else advantages

    def look_ahead(self, state: LearnerState, net: Network, steps: int) -> tuple[float, float]:
        """γ and λ, from how many steps a value and an advantage should each take in."""
        lengths = state.memory.lengths
        length = lengths @ lengths / lengths.sum()  # of the episode that a typical step is in
        if state.is_fixed_length:
            horizon, trace = (length / 20) ** 2, np.clip(length / 50, 2, 4)
        else:  # a learner that looks far ahead too soon settles for mere survival
            horizon = min(1.3 * length, steps / 1000 + (200 if net.is_gaussian else 0))
            # Values jump where episodes end. A table can follow that, and a smooth critic cannot.
            trace = 4 if net.encoding == network.TABULAR else 8
        discount, decay = 1 - 1 / max(horizon, 100), 1 - 1 / np.clip(horizon / 30, trace, 12)
        return self.discount or discount, decay if self.trace_decay is None else self.trace_decay

    def improved(
        self, state: LearnerState, net: Network, advantages: np.ndarray, rng: np.random.Generator
    ) -> LearnerState:
        """The state after one step of the actor."""
        theta, recent = state.actor, state.latest(self.reuse)
        advantages = advantages[-len(recent.rewards) :]
        advantages = (advantages - advantages.mean()) / (advantages.std() or 1)
        layers, log_p = network.layer_scores(net, theta, recent.observations, recent.choices)
        ratios = np.exp(np.minimum(log_p - recent.log_probabilities, math.log(LARGEST_RATIO)))
        regression = natural.ScoreRegression(layers, ratios)
        omega = regression.fit(advantages)

        sizes, size, signal = self.step_sizes(net), regression.divergence(omega), state.signal
        rate = sizes.learning_rate
        if sizes.shrink:  # with random signs the advantages say nothing, so their fit is ω's noise
            noise = regression.fit(advantages * rng.choice([-1, 1], len(advantages)))
            signal = signal.after(size, regression.divergence(noise))
            rate *= signal.share
        rate = min(rate, math.sqrt(self.max_divergence / (size + 1e-300)))

        change = rate * omega
        change += min(rate * sizes.entropy_weight, 0.5) * natural.entropy_direction(net, theta)
        rows = recent.observations[:: max(len(ratios) // 2000, 1)].copy()
        for _ in range(10):  # the rate came from a quadratic model, which may be wrong
            if natural.divergence(net, theta, theta + change, rows) < 1.5 * self.max_divergence:
                return state._replace(actor=theta + change, signal=signal)
            change *= 0.6
        return state._replace(signal=signal)

    def step_sizes(self, net: Network) -> StepSizes:
        """The defaults for this kind of policy, with those that the user has set."""
        discrete = TABLE if net.encoding == network.TABULAR else CATEGORICAL
        given = {
            name: value for name in StepSizes._fields if (value := getattr(self, name)) is not None
        }
        return (GAUSSIAN if net.is_gaussian else discrete)._replace(**given)

    def searched(
        self, state: LearnerState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> LearnerState:
        """The state after any search that is due. A better policy starts the learning afresh."""
        to_beat = state.memory.returns, state.standing.best_score.mean
        search, found = state.search.run(simulator, policy, *to_beat, rng)
        if found is not None:
            fresh = self.start(simulator, policy.with_parameters(found), rng)
            state = fresh._replace(length=state.length, is_fixed_length=state.is_fixed_length)
        return state._replace(search=search)

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"max_divergence": (0.003, 0.1), "entropy_weight": (1e-4, 0.1)}
