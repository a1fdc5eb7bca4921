"""The surrogate's rounds: play where the draws are, fit, draw again, and cross-validate.

A round's size follows from the rounds before it, and never from the cap on steps. So a call that
is stopped and resumed plays the same episodes as one that is not.
"""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from rlbayes.algorithms.base import Positive, Report, settings
from rlbayes.algorithms.smc import inverse_temperature
from rlbayes.policies.network import effective_directions
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import NOTHING, Simulator
from rlbayes.sampling import modes
from rlbayes.sampling.base import FLAT, GO_ON, Result, Sampler, rough
from rlbayes.sampling.diagnostics import MOST_PARAMETERS
from rlbayes.sampling.moves import Gaussian
from rlbayes.sampling.population import Population
from rlbayes.sampling.surrogate import regression
from rlbayes.sampling.surrogate.archive import FEWEST_GROUPS, GROUP, Archive, design, round_size
from rlbayes.sampling.surrogate.regression import Fit, Scale
from rlbayes.sampling.surrogate.validation import Validation, cross_validate
from rlbayes.sampling.target import Target

PARTICLES = 512
KEEP = 0.2  # of the effective sample size, by one round's cooling
COLDEST = 8  # a bell loses T/2 for each parameter, so for a regret, T far below that is no use
MOST_ROUNDS, MOST_MOVES = 60, 200
LARGEST_ERROR = 0.07  # in posterior sds, that passes without a warning
RULE_AIM = 0.065  # its parameters are read as they are, and not through many states' actions
FEWEST_EPISODES = 1000  # for an error to be believed
ENOUGH_STEPS, ENOUGH_EPISODES = 400_000, 50_000  # a shorter run could miss a rare reward
CHEAP_STEPS = 1_200_000  # until so many are spent, it aims for a smaller error
SEARCH_STEPS, SEARCH_EPISODES = 150_000, 64_000  # the most in a full search
VAGUE = 100  # times the draws' width, beyond which tempering does not start from the prior
MOST_MODE_DIRECTIONS = 16  # in more, the fit misjudges the mass of a separate mode


class Lesson(NamedTuple):
    """What a fit to the archive has shown."""

    particles: Population  # drawn under it
    temperature: float = math.inf  # theirs
    has_arrived: bool = False  # at the temperature that the user asked for
    validation: Validation = Validation()
    regret: float = 0.0  # what the draws lose to the best known policy


class SurrogateState(NamedTuple):
    archive: Archive
    plan: Archive  # the groups of this round that are still to be played
    temperature: float  # at which the archive's last round was drawn
    lesson: Lesson
    candidates: np.ndarray  # the best policies that are known
    modes: np.ndarray = NOTHING
    searches: int = 0  # 1 after a short search, and 2 after the full one
    rounds_left: int = MOST_ROUNDS
    draws: np.ndarray = NOTHING
    is_mixed: bool = True


@settings
class Surrogate(Sampler):
    """The method "surrogate"."""

    name: ClassVar[str] = "surrogate"
    State: ClassVar[type] = SurrogateState
    adds_draws: ClassVar[bool] = False

    regret: Positive | None = None

    def check(self, policy: Policy) -> None:
        super().check(policy)
        if policy.network.size > MOST_PARAMETERS:
            raise ValueError(
                f"The surrogate fits at most {MOST_PARAMETERS} parameters, not "
                f'{policy.network.size:,}. Use a smaller policy, or method="mh" with temperature=.'
            )

    def start(
        self, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> SurrogateState:
        empty, prior = Archive.empty(policy.network.size), self._prior(policy)
        lesson = Lesson(Population.drawn(prior, PARTICLES, rng)._replace(beta=1.0))
        return SurrogateState(empty, empty, math.inf, lesson, modes.given_candidates(policy))

    def step(
        self, state: SurrogateState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[SurrogateState, Report]:
        """Play a part of the round. At its end, learn from it, and plan the next or draw."""
        if len(state.plan.round):
            state = self._played(state, simulator, policy, rng)
        else:
            lesson, target = self.learn(state, policy, simulator.steps, rng)
            # A regret is measured from the candidates, so a round must have played them.
            may_end = state.rounds_left < MOST_ROUNDS and (state.searches == 2 or not self.regret)
            state = self._searched(state._replace(lesson=lesson), target, simulator, policy, rng)
            is_sure = (
                may_end and state.searches == 2 and self._is_accurate(state, simulator, policy)
            )
            if is_sure or state.rounds_left == 0:
                state = self._drawn(state, target, policy, rng)
            plan = self._plan(state, target, simulator, policy, rng)
            state = state._replace(plan=plan, rounds_left=state.rounds_left - 1)
        return state, {"temperature": state.temperature, "error": state.lesson.validation.error}

    def learn(
        self, state: SurrogateState, policy: Policy, steps: int, rng: np.random.Generator
    ) -> tuple[Lesson, Target]:
        """Fit the archive, draw under the fit, cool, and cross-validate."""
        archive, at = state.archive, state.temperature
        if len(archive.round) < FEWEST_GROUPS:
            return state.lesson, self._target(None, math.inf)
        scale = Scale.of(archive, at, state.modes, policy, self.prior_scale, rng)
        # A long fit pays beside many steps, or once its error counts.
        effort = np.clip(steps / 200_000, 1 + state.lesson.has_arrived, 7)
        fit = regression.fit(archive, scale, at, effort, rng)

        particles = self._sampled(self._target(fit, at), state, policy, PARTICLES, rng)
        temperature, has_arrived = self._next_temperature(fit, state, particles.points)
        target = self._target(fit, temperature)
        particles = particles.retargeted(target, PARTICLES, rng)
        if not has_arrived:
            return Lesson(particles, temperature), target

        validation = cross_validate(archive, fit, temperature, particles.points)
        regret = _best(fit, state, particles.points) - fit.mean(particles.points).mean()
        return Lesson(particles, temperature, True, validation, regret), target

    def _prior(self, policy: Policy) -> Gaussian:
        return Gaussian.prior(policy.network.size, self.prior_scale)

    def _target(self, fit: Fit | None, temperature: float) -> Target:
        """The posterior, if the fit were the expected return. With no fit, it is the prior."""

        def returns(points: np.ndarray, _keys: np.ndarray) -> np.ndarray:
            return fit.mean(points) if fit else np.zeros(len(points))

        return Target(returns, temperature, self.prior_scale)

    def _sampled(
        self,
        target: Target,
        state: SurrogateState,
        policy: Policy,
        count: int,
        rng: np.random.Generator,
    ) -> Population:
        # From a prior that is wider by orders of magnitude, tempering would lose its way.
        last, origin = Gaussian.fit(state.lesson.particles.points, self.prior_scale), None
        if VAGUE * last.sds.min() < self.prior_scale:
            origin = last._replace(sds=np.minimum(VAGUE * last.sds, self.prior_scale))
        population = Population.drawn(origin or self._prior(policy), count, rng)
        population = population.annealed(target, rng, origin)
        # Tempering alone leaves far too many poor policies where a few good ones hold the mass.
        return population.burnt_in(target, rng, 30).including(state.modes, target, rng)

    def _next_temperature(
        self, fit: Fit, state: SurrogateState, points: np.ndarray
    ) -> tuple[float, bool]:
        """The next round's, and whether it is the one that the user asked for.

        A round cools only so far that its draws stay where the fit has seen episodes.
        """
        returns, at, goal = fit.mean(points), state.temperature, self.temperature or 0.0
        rise = inverse_temperature(returns, KEEP)
        limit = 1 / (1 / at + rise) if rise else 0.0
        if self.regret:
            ends = self._coldest(fit.scale.basis), min(2 * at, 1000 * self.regret)
            goal = _temperature_for(_best(fit, state, points) - self.regret, returns, at, *ends)
        return max(goal, limit), limit <= goal < 2 * at

    def _coldest(self, basis: np.ndarray) -> float:
        return (self.regret or 0) / (COLDEST * basis.shape[1])

    def _played(
        self, state: SurrogateState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> SurrogateState:
        """After a few more groups: so few that a cap on steps leaves little unused."""
        plan = state.plan
        count = max(simulator.episodes // (32 * GROUP * plan.episodes[0]), 2)
        archive = state.archive.joined(plan.rows(slice(count)).played(simulator, policy, rng))
        at = state.lesson.temperature
        return state._replace(archive=archive, plan=plan.rows(slice(count, None)), temperature=at)

    def _plan(
        self,
        state: SurrogateState,
        target: Target,
        simulator: Simulator,
        policy: Policy,
        rng: np.random.Generator,
    ) -> Archive:
        """The next round. It is never larger than all those before it, but for the first."""
        archive, lesson, noise = state.archive, state.lesson, 0.0
        points = 256 + 16 * effective_directions(policy.network).shape[1]
        if lesson.temperature < math.inf:
            noise = archive.latest().samples().noise()[0] / lesson.temperature**2
        spent = GROUP * archive.episodes.sum()
        wanted = points * max(noise / 4, 2)
        if lesson.has_arrived:
            wanted = max(wanted, spent / 3, 1.1 * self._needed(state, simulator, policy))
        groups, each = round_size(min(wanted, max(spent, points)), points, noise)
        draws = lesson.particles.retargeted(target, GROUP * groups, rng)
        known = state.candidates[: len(state.candidates) if self.regret else 0]
        chosen, drawn = design(draws.points, draws.values, state.modes, known, rng)
        counts = np.full(groups, each), np.full(groups, archive.round.max(initial=-1) + 1)
        return Archive(chosen, np.zeros((groups, GROUP, 2)), drawn, *counts)

    def _needed(self, state: SurrogateState, simulator: Simulator, policy: Policy) -> float:
        """About how many more episodes it takes to be done.

        The aim is an error near what so many draws have by chance.
        """
        aim = min(1.4 / math.sqrt(self.chains * self.draws), 0.8 * LARGEST_ERROR)
        aim *= 0.65 if simulator.steps < CHEAP_STEPS else 1
        too_few = (ENOUGH_STEPS - simulator.steps) / simulator.length
        too_few = min(too_few, ENOUGH_EPISODES - simulator.episodes)
        return max(_episodes_to_reach(RULE_AIM if policy.has_priors else aim, state), too_few)

    def _is_accurate(self, state: SurrogateState, simulator: Simulator, policy: Policy) -> bool:
        if not state.lesson.has_arrived or self._needed(state, simulator, policy) > 0:
            return False
        return self._is_coldest(state.lesson, policy) or not self._loses_too_much(state.lesson)

    def _loses_too_much(self, lesson: Lesson) -> bool:
        return self.regret is not None and lesson.regret > 1.3 * self.regret

    def _is_coldest(self, lesson: Lesson, policy: Policy) -> bool:
        return lesson.temperature <= 1.01 * self._coldest(effective_directions(policy.network))

    def _searched(
        self,
        state: SurrogateState,
        target: Target,
        simulator: Simulator,
        policy: Policy,
        rng: np.random.Generator,
    ) -> SurrogateState:
        """After any search for modes that is due.

        A short one comes early, since the steps may end at any time, and again after each round
        while returns hardly vary. The full one waits until it costs little beside the rounds.
        """
        lesson, is_flat = state.lesson, state.archive.is_flat
        spent = GROUP * state.archive.episodes.sum()
        if state.searches == 2 or not lesson.has_arrived or spent < FEWEST_EPISODES:
            return state
        full = min((8 if is_flat else 1) * SEARCH_STEPS / simulator.length, SEARCH_EPISODES)
        is_full = spent > 8 * full or self._is_accurate(state, simulator, policy)
        if state.searches and not (is_full or is_flat):
            return state
        episodes = int(max(full if is_full else min(spent / 4, full), 2))
        found = modes.search(simulator, policy, self.prior_scale, episodes, rng)
        candidates = np.vstack([state.candidates, found])
        untried = found if state.searches else candidates
        missed = modes.missed(
            simulator, policy, target, lesson.particles, untried, 4 * episodes, rng
        )
        state = state._replace(candidates=candidates, searches=1 + is_full)
        if len(known := modes.distinct([*state.modes, *missed])) > len(state.modes):
            state = state._replace(lesson=lesson._replace(validation=Validation()), modes=known)
        return state

    def _drawn(
        self, state: SurrogateState, target: Target, policy: Policy, rng: np.random.Generator
    ) -> SurrogateState:
        """With an independent population for each chain."""
        chains, is_mixed = [], True
        for _ in range(self.chains):
            population = self._sampled(target, state, policy, max(self.draws, 256), rng)
            population = population.burnt_in(target, rng, MOST_MOVES)
            chains.append(rng.permutation(population.points)[: self.draws])
            is_mixed &= population.moves < MOST_MOVES
        return state._replace(draws=np.array(chains), is_mixed=is_mixed)

    def is_done(self, state: SurrogateState) -> bool:
        return len(state.draws) > 0

    def reopened(self, state: SurrogateState) -> SurrogateState:
        return state._replace(draws=NOTHING, rounds_left=MOST_ROUNDS - 1)

    def concluded(
        self, state: SurrogateState, policy: Policy, steps: int, rng: np.random.Generator
    ) -> SurrogateState:
        lesson, target = self.learn(state, policy, steps, rng)
        return self._drawn(state._replace(lesson=lesson), target, policy, rng)

    def result(self, state: SurrogateState, policy: Policy, steps: int, episodes: int) -> Result:
        lesson, draws, doubts = state.lesson, state.draws, []
        if self.is_done(state):
            doubts = list(self._doubts(state, policy, steps, episodes))
        else:
            count = min(max(PARTICLES // self.chains, 1), self.draws)
            draws = np.resize(lesson.particles.points, (self.chains, count, policy.network.size))
        return Result(draws, {"temperature": lesson.temperature}, doubts, lesson.validation.error)

    def _doubts(
        self, state: SurrogateState, policy: Policy, steps: int, episodes: int
    ) -> Iterator[str]:
        lesson, error = state.lesson, state.lesson.validation.error
        if lesson.has_arrived and state.archive.is_flat:
            yield FLAT.format("steps")
        elif not (lesson.has_arrived and state.searches):
            stage = f"had cooled only to a temperature of {lesson.temperature:.3g}"
            more = max(5 * steps, 2 * FEWEST_EPISODES * steps / max(episodes, 1))
            yield (
                "These draws cannot be trusted: the surrogate "
                f"{'had not yet searched for other modes' if lesson.has_arrived else stage}. "
                f"{GO_ON.format(rough(more))} or more."
            )
        elif error > LARGEST_ERROR:
            size, more = "is too poorly measured to be trusted", steps
            if error < math.inf:
                size = f"is about {error:.2g} posterior sds, and should be below {LARGEST_ERROR}"
                more = max(_episodes_to_reach(0.8 * LARGEST_ERROR, state) * steps / episodes, steps)
            yield (
                f"The surrogate's error {size}. {GO_ON.format(rough(more))}, which may be enough. "
                'Or raise the temperature, use a smaller policy, or use method="mh".'
            )
        elif self._loses_too_much(lesson):
            remedy = f"{GO_ON.format(rough(steps))}, to find the temperature."
            if self._is_coldest(lesson, policy):
                remedy = "The prior gives better ones too little weight. Widen it, or raise regret."
            yield (
                f"The draws lose about {lesson.regret:.3g} to the best policy found, not "
                f"{self.regret:g}. {remedy}"
            )
        if (
            len(state.modes)
            and effective_directions(policy.network).shape[1] > MOST_MODE_DIRECTIONS
        ):
            yield (
                "These draws cannot be trusted: there is a separate mode of better policies, and "
                'with so many parameters the surrogate cannot weigh it. Use method="smc", or a '
                "smaller policy."
            )
        if not state.is_mixed:
            yield (
                "The draws move slowly even under the fit, so parts of the posterior may be missed "
                "or weighed wrongly. Raise the temperature, or use a smaller policy."
            )


def _best(fit: Fit, state: SurrogateState, points: np.ndarray) -> float:
    return float(fit.mean(np.vstack([points, state.candidates])).max())


def _episodes_to_reach(aim: float, state: SurrogateState) -> float:
    """The aim is for the noise. What the fit misses shrinks slowly, so that need only be small."""
    found, archive = state.lesson.validation, state.archive
    excess = max(found.noise / aim, found.error / max(aim, 0.6 * LARGEST_ERROR))
    lately = GROUP * archive.episodes[archive.round >= archive.round[-1] - 2].sum()
    return max(lately * (excess**2 - 1), 0)


def _temperature_for(
    level: float, returns: np.ndarray, at: float, low: float, high: float
) -> float:
    """The temperature from `low` to `high` at which the draws' mean return would be `level`."""
    from scipy.optimize import brentq
    from scipy.special import softmax

    def excess(log_temperature: float) -> float:
        return softmax((math.exp(-log_temperature) - 1 / at) * returns) @ returns - level

    if excess(math.log(low)) <= 0:
        return low
    if excess(math.log(high)) >= 0:
        return high
    return math.exp(brentq(excess, math.log(low), math.log(high)))
