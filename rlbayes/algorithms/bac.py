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
from rlbayes.algorithms.comparing import mean_returns
from rlbayes.algorithms.search import CONFIRMATIONS, Search
from rlbayes.algorithms.standing import Score, Standing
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
MOST_UPDATES = 5  # from one batch. Its advantages are those of the policy that played it.
NOISE_MEMORY = 0.1  # the share of the run over which noise is measured, so that rare rewards count
SHORTEST_HORIZON, SHORT_EPISODE = 100, 200  # steps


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
GAUSSIAN = StepSizes(learning_rate=2, entropy_weight=0.01, shrink=False)


class LearnerState(NamedTuple):
    parameters: np.ndarray  # the policy to hand back
    actor: np.ndarray  # the policy that plays and learns
    memory: Episodes  # the latest batches, oldest first
    batches: np.ndarray  # how many episodes each has
    is_fixed_length: bool  # whether all episodes so far were equally long
    signal: Signal
    standing: Standing
    search: Search
    noise: float = 0.0  # the variance of the advantages, over many batches

    def latest(self, batches: int) -> Episodes:
        """The last so many batches."""
        return self.memory.select(slice(-self.batches[-batches:].sum(), None))

    def remembering(self, batch: Episodes) -> "LearnerState":
        """With `batch` added to the memory, and as many earlier ones as there is room for."""
        memory = Episodes.joined([self.memory, batch])
        is_fixed = self.is_fixed_length and not np.ptp(memory.lengths)
        batches = np.append(self.batches, len(batch.lengths))
        state = self._replace(memory=memory, batches=batches, is_fixed_length=is_fixed)
        room, kept = min(MOST_STEPS, MOST_NUMBERS // batch.observations.shape[1]), CRITIC_BATCHES
        while kept > 1 and memory.lengths[-state.batches[-kept:].sum() :].sum() > room:
            kept -= 1
        return state._replace(memory=state.latest(kept), batches=state.batches[-kept:])


@settings
class BayesianActorCritic(Algorithm):
    """`"bac"`: a natural gradient with a Gaussian-process critic. Try it first if steps are slow.

    Attributes:
        max_divergence: The mean KL divergence that one step aims not to exceed.
        learning_rate: The most that a step may be, as a multiple of the natural gradient, for a
            batch of `batch` steps. By default 2, or 1.5 for a network with discrete actions.
        entropy_weight: The worth of a nat of entropy, in standard deviations of the advantages.
            By default 0.001 for discrete actions, 0.01 for continuous ones, and 0.04 for a table.
        shrink: Scale the rate by the share of the natural gradient that is not noise. By default,
            only for a table.
        equalize: Divide each advantage by its state's noise. That can speed learning up, but it
            hides rare, large rewards.
        discount: γ. Below 1, the task is taken to go on past a time limit. By default the aim is
            an episode's return, and γ follows the episodes' length, from 0.99 up.
        trace_decay: λ. Nearer 1, advantages lean less on the critic. By default it rises with γ and
            with the size of the observation, from 0.5 to 0.92. It is higher if episodes end early.
        batch: The fewest steps behind an update. An iteration plays whole episodes, and makes
            several updates if they are long.
        reuse: How many of the latest batches a step learns from.
        averaging: The weight of the newest iterate in the policy that is handed back.
        search: Whether to try policies drawn from the prior while learning is stalled, and once,
            constant actions.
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
        return LearnerState(theta, theta, *memory, True, Signal(), Standing.at(theta), Search())

    def step(
        self, state: LearnerState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[LearnerState, Report]:
        wanted, count = self.batch_steps(state, simulator.steps), 2
        if len(state.batches):  # an even number suits two workers, unless one episode is plenty
            lengths = state.memory.lengths  # the last few alone may be short by chance
            fitting = wanted / max(lengths.mean(), lengths[-state.batches[-1] :].mean())
            count = 2 * max(round(fitting / 2), 1) if fitting > 1 / 4 else 1
        played = simulator.run(policy, state.actor, episode_keys(rng, count), trace=True)
        state = state.remembering(played.reshaped(-1).under(policy, state.actor))
        returns, steps, recent = played.returns[0], len(played.rewards), state.latest(self.reuse)
        share = min(steps / (NOISE_MEMORY * simulator.steps), 1)

        outcomes = recent.returns if len(recent.returns) > 1 else recent.rewards
        if np.ptp(outcomes) > 1e-12 * abs(outcomes).max():  # equal ones say nothing of where to go
            advantages = self.advantages(state, policy.network, simulator.steps, rng)
            noise = state.noise + share * (advantages[-steps:].var() - state.noise)
            state, advantages = state._replace(noise=noise), advantages[-len(recent.rewards) :]
            updates = min(max(round(steps / wanted), 1), MOST_UPDATES)
            for part in np.array_split(rng.permutation(len(advantages)), updates):
                state = self.improved(state, policy.network, advantages[part], part, rng)

        standing = state.standing.after(returns, state.actor, self.averaging, min(share, 0.1))
        state = self.recovered(state._replace(standing=standing), simulator, policy, rng)
        search = state.search.after(returns, state.standing, simulator.steps)
        state = state._replace(parameters=state.standing.average, search=search)
        if self.search and self.is_judged_by_returns(state):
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
        rewards = state.memory.rewards
        if state.is_fixed_length:
            rewards = rewards - rewards.mean()  # a constant is then worth the same to every policy
        discount, decay = self.look_ahead(state, net, steps)
        values = critic.Critic(net, state.memory, discount, rng, goes_on=(self.discount or 1) < 1)
        advantages = values.advantages(rewards, decay)
        return advantages / values.noise(advantages) if self.equalize else advantages

    def look_ahead(self, state: LearnerState, net: Network, steps: int) -> tuple[float, float]:
        """γ and λ, from how many steps a value and an advantage should each take in."""
        lengths = state.memory.lengths
        length = lengths @ lengths / lengths.sum()  # of the episode that a typical step is in
        # In short episodes, looking far ahead mostly adds noise. Long ones may need their length.
        horizon = SHORTEST_HORIZON * (length / SHORT_EPISODE) ** 2
        if not state.is_fixed_length:  # one that looks far ahead too soon settles for survival
            horizon = min(length, steps / 1000)
        discount = self.discount or 1 - 1 / max(horizon, SHORTEST_HORIZON)
        # The critic's errors grow with its horizon, and with the components that it must fit.
        trace = max(1 / (30 * (1 - discount) + 1e-9), len(net.levels))
        # Values jump where episodes end. A table can follow that, and a smooth critic cannot.
        is_smooth = state.is_fixed_length or net.encoding == network.TABULAR
        trace = np.clip(trace, 2 if is_smooth else 8, 12)
        return discount, 1 - 1 / trace if self.trace_decay is None else self.trace_decay

    def improved(
        self,
        state: LearnerState,
        own: Network,
        advantages: np.ndarray,
        part: np.ndarray,
        rng: np.random.Generator,
    ) -> LearnerState:
        """The state after one update of the actor, from this `part` of the recent steps."""
        net, recent = natural.standardised(own, state.memory.observations), state.latest(self.reuse)
        theta, rows = network.rescaled(own, net, state.actor), recent.observations[part]
        layers, log_p = network.layer_scores(net, theta, rows, recent.choices[part])
        ratios = np.exp(np.clip(log_p - recent.log_probabilities[part], -50, np.log(LARGEST_RATIO)))
        advantages = advantages - np.average(advantages, weights=ratios)
        advantages /= math.sqrt(max(np.mean(ratios * advantages**2), state.noise)) or 1
        regression = natural.ScoreRegression(layers, ratios, by_output=net.is_gaussian)
        omega = regression.fit(advantages)

        sizes, size, signal = self.step_sizes(net), regression.divergence(omega), state.signal
        rate = sizes.learning_rate * math.sqrt(max(len(part) / (self.reuse * self.batch), 1))
        if sizes.shrink:  # with random signs the advantages say nothing, so their fit is ω's noise
            noise = regression.fit(advantages * rng.choice([-1, 1], len(advantages)))
            signal = signal.after(size, regression.divergence(noise))
            rate *= signal.share
        rate = min(rate, math.sqrt(self.max_divergence / (size + 1e-300)))

        change = rate * omega + natural.desaturation(own, net, state.actor)
        change += min(rate * sizes.entropy_weight, 0.5) * natural.entropy_direction(net, theta)
        for _ in range(10):  # the rate came from a quadratic model, which may be wrong
            divergence = natural.divergence(net, theta, theta + change, rows[:2000])
            if divergence < 1.5 * self.max_divergence:
                actor = network.rescaled(net, own, theta + change)
                return state._replace(actor=actor, signal=signal)
            change *= 0.6
        return state._replace(signal=signal)

    def step_sizes(self, net: Network) -> StepSizes:
        """The defaults for this kind of policy, with those that the user has set."""
        discrete = TABLE if net.encoding == network.TABULAR else CATEGORICAL
        given = {
            name: value for name in StepSizes._fields if (value := getattr(self, name)) is not None
        }
        return (GAUSSIAN if net.is_gaussian else discrete)._replace(**given)

    def recovered(
        self, state: LearnerState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> LearnerState:
        """If the returns have fallen, go back to the best policy, but only if it wins today."""
        standing, count = state.standing, max(int(state.batches[-1]), CONFIRMATIONS)
        if not (standing.has_fallen and self.is_judged_by_returns(state)):
            return state
        earlier, latest = mean_returns(
            simulator, policy, [standing.best, standing.average], count, rng
        )
        if earlier <= latest:  # it may be the task that has changed
            return state._replace(standing=standing.restarted(standing.average, standing.score))
        standing = standing.restarted(standing.best, Score(earlier, count))
        return state._replace(actor=standing.best, standing=standing)

    def searched(
        self, state: LearnerState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> LearnerState:
        """The state after any search that is due. A better policy starts the learning afresh."""
        search = state.search.with_constant(simulator, policy, state.standing, rng)
        search, found = search.run(simulator, policy, state.memory.returns, state.standing, rng)
        if found is not None:
            fresh = self.start(simulator, policy.with_parameters(found), rng)
            state = fresh._replace(is_fixed_length=state.is_fixed_length)
        return state._replace(search=search)

    def is_judged_by_returns(self, state: LearnerState) -> bool:
        """Not if they vary, and a time limit hides over a twentieth of a discounted future."""
        discount, memory = self.discount or 1, state.memory
        is_hidden = discount < 1 and (memory.truncated * discount**memory.lengths > 1 / 20).any()
        return state.search.is_flat or not is_hidden

    def doubt(self, state: LearnerState) -> str | None:
        (level, _), search = state.standing.score, state.search
        margin = 2 * state.standing.score.error(state.standing.variance)
        margin += abs(search.constant - search.first) / 5
        if search.is_stalled and search.constant - level > margin:
            return (
                f"bac has settled for returns of about {level:.4g}, where a constant action earns "
                f"{search.constant:.4g} or more. Give it more steps or another seed, or start from "
                "a policy of your own."
            )
        return None

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"max_divergence": (0.003, 0.1), "entropy_weight": (1e-4, 0.1)}
