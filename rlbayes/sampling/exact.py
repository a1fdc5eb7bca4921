"""The exact samplers: a tempered population for each chain, and then perhaps Markov chains."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms.base import Count, Report, settings
from rlbayes.checks import Real, Whole, episode_keys
from rlbayes.estimators.value import ValueBaseline
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import NOTHING, Simulator
from rlbayes.sampling import diagnostics, modes, moves
from rlbayes.sampling.base import FLAT, GO_ON, Result, Sampler, rough
from rlbayes.sampling.moves import Gaussian, Shape
from rlbayes.sampling.population import Population
from rlbayes.sampling.target import FEWEST_EPISODES, Noise, Target

MOST_THINNING = 100
SEARCH_EPISODES = 16  # for each draw, which itself costs at least 32 a move
TRACED_EPISODES = 2048  # at a time, for the value baseline
SEGMENTS = 50  # the steps in which the chains make their draws


class Chains(NamedTuple):
    """Markov chains with fixed proposals: all that adapts has done so in `pool`."""

    pool: Population
    points: np.ndarray  # where each stands
    draws: np.ndarray  # (chain, draw, parameter)
    wanted: int  # draws from each
    thin: int
    noise: Noise = Noise()
    baseline: ValueBaseline | None = None


class ExactState(NamedTuple):
    populations: list[Population]  # one for each chain
    has_searched: bool = False
    is_flat: bool = False  # whether every episode earned the same
    modes: np.ndarray = NOTHING
    finished: int = 0  # how many of the populations have had their last moves
    chains: Chains | None = None


@settings
class Populations(Sampler):
    """The method "smc". The particles are the draws."""

    name: ClassVar[str] = "smc"
    State: ClassVar[type] = ExactState
    adds_draws: ClassVar[bool] = True

    draws: Annotated[Whole, Field(ge=8)] = 1000
    max_episodes: Annotated[Count, Field(ge=4)] = 4096

    @property
    def particles(self) -> int:
        return self.draws

    def target(
        self, simulator: Simulator, policy: Policy, baseline: ValueBaseline | None = None
    ) -> Target:
        def returns(points: np.ndarray, keys: np.ndarray) -> np.ndarray:
            if baseline is None:
                return simulator.run(policy, points, keys).returns
            chunks = np.array_split(keys, 1 + len(points) * keys.shape[1] // TRACED_EPISODES, 1)
            traces = (simulator.run(policy, points, x, trace=True) for x in chunks if x.size)
            return np.hstack([baseline.returns(policy.network, points, each) for each in traces])

        assert self.temperature
        return Target(returns, self.temperature, self.prior_scale, self.max_episodes)

    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> ExactState:
        prior = Gaussian.prior(policy.network.size, self.prior_scale)
        return ExactState(
            [Population.drawn(prior, self.particles, rng) for _ in range(self.chains)]
        )

    def step(
        self, state: ExactState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[ExactState, Report]:
        """A stage of the hottest population, then the search, then each one's last moves."""
        target, populations = self.target(simulator, policy), list(state.populations)
        hottest = int(np.argmin([population.beta for population in populations]))
        if populations[hottest].beta < 1:
            populations[hottest] = populations[hottest].tempered(target, rng)
        elif not state.has_searched:
            episodes = max(SEARCH_EPISODES * self.chains * self.draws, simulator.episodes // 10)
            found = modes.search(simulator, policy, self.prior_scale, episodes, rng)
            candidates = np.vstack([modes.given_candidates(policy), found])
            pool = _pooled(populations)
            missed = modes.missed(simulator, policy, target, pool, candidates, 16 * episodes, rng)
            is_flat = not (len(found) or len(missed) or np.ptp(pool.values))
            state = state._replace(has_searched=True, is_flat=is_flat, modes=missed)
        else:
            whole = populations[state.finished].including(state.modes, target, rng)
            populations[state.finished] = self._last_moves(whole, target, rng)
            state = state._replace(finished=state.finished + 1)
        return state._replace(populations=populations), {"beta": populations[hottest].beta}

    def _last_moves(
        self, whole: Population, target: Target, rng: np.random.Generator
    ) -> Population:
        return whole.burnt_in(target, rng, MOST_THINNING)

    def is_done(self, state: ExactState) -> bool:
        return state.finished == self.chains

    def reopened(self, state: ExactState) -> ExactState:
        return state._replace(modes=NOTHING, finished=0)

    def result(self, state: ExactState, policy: Policy, steps: int, episodes: int) -> Result:
        points, pool = np.array([x.points for x in state.populations]), _pooled(state.populations)
        if not self.is_done(state):
            least = 2 * FEWEST_EPISODES * self.chains * self.draws * steps / max(episodes, 1)
            message = (
                "These are the particles of the warm-up, and not draws from the posterior. "
                f'{GO_ON.format(rough(max(least, steps)))} or more, or use method="surrogate".'
            )
            return Result(points, {"episodes": 0, "thin": None}, [message])
        used = pool.episodes(self.max_episodes)
        doubts = self._doubts(state, pool.noise, used, pool.moves < MOST_THINNING)
        return Result(points, {"episodes": used, "thin": None}, list(doubts))

    def _doubts(self, state: ExactState, noise: Noise, used: int, is_mixed: bool) -> Iterator[str]:
        if state.is_flat:
            yield FLAT.format("draws")
        if (needed := noise.episodes(1)) > 2 * used:
            remedy = "max_episodes" if used == self.max_episodes else "draws, for a longer warm-up,"
            yield (
                "The returns are too noisy to correct for at this temperature: an estimate needs "
                f"about {needed:,} episodes, and had {used:,}. Raise {remedy} or the temperature."
            )
        if not is_mixed:
            yield (
                f"After {MOST_THINNING} moves the draws still remember where they were, so parts "
                "of the posterior may be missed or weighed wrongly. Raise the temperature, use a "
                f'smaller policy, or set thin above {MOST_THINNING} with method="mh".'
            )


@settings
class MarkovChains(Populations):
    """The method "mh". Small populations are its warm-up, and its chains make the same moves."""

    name: ClassVar[str] = "mh"

    draws: Annotated[Whole, Field(ge=1)] = 1000
    thin: Count | None = None
    value_baseline: Annotated[Real, Field(ge=0, le=1)] | None = None

    @property
    def particles(self) -> int:
        return min(max(self.draws // 8, 32), 128)

    def check(self, policy: Policy) -> None:
        super().check(policy)
        is_one_choice = (
            policy.has_scores and policy.actions.levels.all() and len(policy.actions.levels) == 1
        )
        if self.value_baseline is not None and not is_one_choice:
            raise ValueError("value_baseline needs a network with Discrete actions.")

    def step(
        self, state: ExactState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[ExactState, Report]:
        if state.finished < self.chains:
            return super().step(state, simulator, policy, rng)
        if state.chains is None:
            chains = self._burnt_in(_pooled(state.populations), simulator, policy, rng)
        else:
            target = self.target(simulator, policy, state.chains.baseline)
            chains = self._thinned(self._advanced(state.chains, target, rng))
        return state._replace(chains=chains), {"draws": chains.draws.shape[1], "thin": chains.thin}

    def _last_moves(
        self, whole: Population, target: Target, rng: np.random.Generator
    ) -> Population:
        return whole  # they burn in together

    def _burnt_in(
        self, pool: Population, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> Chains:
        baseline = None
        if self.value_baseline is not None:
            keys = episode_keys(rng, 2, len(pool.points))
            trace = simulator.run(policy, pool.points, keys, trace=True)
            baseline = ValueBaseline.fit(policy.network, trace, self.value_baseline)
            pool = pool._replace(noise=Noise())  # it was measured without the baseline
        pool = pool.burnt_in(self.target(simulator, policy, baseline), rng, MOST_THINNING)
        # Chain i starts from a descendant of population i, so R-hat compares separate searches.
        points, thin = pool.points[: self.chains], self.thin or min(pool.moves, 8)
        return Chains(pool, points, points[:, None][:, :0], self.draws, thin, Noise(), baseline)

    def _advanced(self, chains: Chains, target: Target, rng: np.random.Generator) -> Chains:
        """After one more segment of draws."""
        pool, points, noise, scale = chains.pool, chains.points, chains.noise, self.prior_scale
        shape = Shape.of(pool.points, pool.values, scale)
        episodes = pool.episodes(self.max_episodes)
        count = min(1 + self.draws // SEGMENTS, chains.wanted - chains.draws.shape[1])
        draws = [chains.draws]
        for kinds in rng.choice(len(pool.shares), (count, chains.thin), p=pool.shares):
            for kind in kinds:
                proposed = moves.propose(points, kind, pool.step_sizes[kind], shape, scale, rng)
                points, _, _, seen = moves.move(points, proposed, target, 1.0, episodes, rng)
                noise = noise.plus(seen)
            draws.append(points[:, None])
        return chains._replace(points=points, draws=np.concatenate(draws, axis=1), noise=noise)

    def _thinned(self, chains: Chains) -> Chains:
        """Until every fifth draw counts as independent, run as long again and keep every second."""
        if chains.draws.shape[1] < chains.wanted or self.thin or self.draws < 8:
            return chains
        if chains.wanted > self.draws:
            chains = chains._replace(draws=chains.draws[:, 1::2].copy(), thin=2 * chains.thin)
        is_enough = diagnostics.effective_size(chains.draws).min() >= self.chains * self.draws / 5
        is_last = is_enough or 2 * chains.thin > MOST_THINNING
        return chains._replace(wanted=self.draws if is_last else 2 * self.draws)

    def is_done(self, state: ExactState) -> bool:
        return state.chains is not None and state.chains.draws.shape[1] == state.chains.wanted

    def reopened(self, state: ExactState) -> ExactState:
        assert state.chains
        return state._replace(chains=state.chains._replace(draws=state.chains.draws[:, :0]))

    def result(self, state: ExactState, policy: Policy, steps: int, episodes: int) -> Result:
        if not (chains := state.chains) or not chains.draws.size:
            return super().result(state, policy, steps, episodes)
        used = chains.pool.episodes(self.max_episodes)
        is_mixed = chains.pool.moves < MOST_THINNING or chains.thin > MOST_THINNING
        doubts = list(self._doubts(state, chains.noise, used, is_mixed))
        if self.value_baseline not in (None, 1):
            doubts.append("A value_baseline below 1 biases the posterior. Use 1, or leave it out.")
        return Result(chains.draws, {"episodes": used, "thin": chains.thin}, doubts)


def _pooled(parts: list[Population]) -> Population:
    """One population from several at β = 1. Part i becomes `points[i :: len(parts)]`."""
    points = np.stack([part.points for part in parts], axis=1)
    return Population(
        points.reshape(-1, points.shape[2]),
        np.stack([part.values for part in parts], axis=1).ravel(),
        beta=1.0,
        step_sizes=np.mean([part.step_sizes for part in parts], axis=0),
        noise=Noise(*np.sum([part.noise for part in parts], axis=0)),
        moves=max(part.moves for part in parts),
    )
