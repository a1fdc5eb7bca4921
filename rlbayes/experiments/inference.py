"""`sample_posterior`: warm up, run the chains, and say when not to trust them."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlbayes import checks
from rlbayes.checks import Stream
from rlbayes.estimators.value import ValueBaseline
from rlbayes.experiments import support
from rlbayes.experiments.posterior import Posterior
from rlbayes.experiments.run import TrainingError
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.fitting import blank_policy, fitted_policy
from rlbayes.rollouts.simulator import SimulationError
from rlbayes.rollouts.source import EnvLike, Source
from rlbayes.sampling import diagnostics
from rlbayes.sampling.chain import Chain
from rlbayes.sampling.population import Population
from rlbayes.sampling.target import Noise, Target

MOST_THINNING = 100


class SamplingWarning(UserWarning):
    """The draws may not be from the posterior. The message names a remedy."""


class _Outcome(NamedTuple):
    """What one chain, or one population, came to."""

    draws: np.ndarray
    noise: Noise
    steps: int
    is_mixed: bool = True
    error: BaseException | None = None


def sample_posterior(
    env: EnvLike,
    *,
    temperature: float,
    prior_scale: float = 1.0,
    policy: str | Policy | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    method: str = "mh",
    thin: int | None = None,
    max_episodes: int = 4096,
    value_baseline: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw policy parameters from N(0, prior_scale² I) · exp(J(θ) / temperature).

    J is the expected undiscounted return. A `SamplingWarning` says when the draws are in doubt.
    Ctrl-C returns the draws so far, if there are any.

    Args:
        env: A Gymnasium id, a function that makes an environment, or an environment.
        temperature: In units of return: a policy that earns this much more is e times as probable.
        prior_scale: The prior's standard deviation.
        policy: "linear", "tabular", "triangular", "mlp", or a policy to take the scaling of.
        chains: How many independent chains, or populations.
        draws: The draws kept from each chain, or the particles in each population.
        seed: Fixes the result.
        method: "mh" runs Markov chains, after a warm-up by "smc": tempered sequential Monte Carlo.
        thin: For "mh", the moves from one kept draw to the next. By default it grows until the
            effective sample size is a fifth of the draws, or until it would pass 100.
        max_episodes: The most episodes behind one estimate. The warm-up finds how many it takes.
        value_baseline: For "mh" with `Discrete` actions: λ of a learned baseline that lowers the
            noise. 1 is unbiased. Anything less is biased, and says so in a warning.
        env_kwargs: Arguments for `gymnasium.make`, with an id.
        n_jobs: joblib's number of workers for the chains. The result does not depend on it.
        progress: Show a bar once sampling has taken two seconds.

    >>> arms = {"rewards": [[1.0, 0.6]]}
    >>> posterior = sample_posterior("rlbayes/RandomMDP-v0", temperature=0.2, env_kwargs=arms)
    >>> posterior.policy.probabilities(0).round(1)
    array([0.6, 0.4])
    """
    source = Source(env, env_kwargs)
    settings: dict[str, Any] = {
        "env": source.describe(),
        "temperature": checks.positive("temperature", temperature),
        "prior_scale": checks.positive("prior_scale", prior_scale),
        "chains": checks.whole("chains", chains, 1, 1024),
        "draws": checks.whole("draws", draws, 8 if method == "smc" else 1),
        "seed": checks.whole("seed", seed, 0),
        "method": checks.one_of("method", method, ("mh", "smc")),
        "thin": None if thin is None else checks.whole("thin", thin),
        "max_episodes": checks.whole("max_episodes", max_episodes, 4, 10_000_000),
        "value_baseline": None if value_baseline is None else float(value_baseline),
    }
    if method == "smc" and (thin, value_baseline) != (None, None):
        raise ValueError('thin and value_baseline go with method="mh".')
    if value_baseline is not None and not 0 <= value_baseline <= 1:
        raise ValueError(f"value_baseline is a λ from 0 to 1, not {value_baseline!r}.")
    count = support.workers(source, n_jobs)
    total = settings["chains"] * settings["draws"]
    try:
        with source.open() as simulator:
            template = blank_policy(simulator, policy)
            size = (total + 128 * chains) * len(template.parameters)
            checks.fits_in_memory("The draws", 4 * size, "Use fewer draws or a smaller policy.")
            actions = template.actions
            if value_baseline is not None and (actions.is_continuous or len(actions.levels) > 1):
                raise ValueError(f"value_baseline needs Discrete actions, not {actions.space}.")
            template = template if template is policy else fitted_policy(simulator, template)
        target = Target(
            template, settings["temperature"], settings["prior_scale"], settings["max_episodes"]
        )
        with support.progress_bar(total, "draws", "sample_posterior", progress) as bar:
            sampler = _Sampler(source, target, settings, count, bar, simulator.steps)
            outcomes = sampler.populations() if method == "smc" else sampler.chains()
    except SimulationError as error:
        raise TrainingError(f"The warm-up failed, so there are no draws yet. {error}") from error
    return _conclude(outcomes, target, settings, sampler.steps)


class _Sampler:
    """Hands the chains to the workers, and counts the steps that they take."""

    def __init__(
        self, source: Source, target: Target, settings: Any, workers: int, bar: Any, steps: int
    ) -> None:
        self.source, self.target, self.settings = source, target, settings
        self.workers, self.bar, self.steps = workers, bar, steps

    def _each(self, function: Callable[..., Any], jobs: list[Any], *stream: Any) -> Any:
        seed, threads = self.settings["seed"], 1 if self.workers > 1 else None
        calls = [
            (self.source, threads, function, job, checks.generator(seed, *stream, chain))
            for chain, job in enumerate(jobs)
        ]
        return support.in_parallel(_simulated, calls, self.workers)

    def _gather(self, results: Any) -> list[_Outcome]:
        """The outcomes up to the first failure or interrupt."""
        outcomes: list[_Outcome] = []
        try:
            for outcome in results:
                outcomes.append(outcome)
                self.steps += outcome.steps
                self.bar.update(len(outcomes) * self.settings["draws"] - self.bar.n)
                if outcome.error:
                    break
        except (KeyboardInterrupt, SimulationError) as error:
            if not outcomes:
                raise
            outcomes[-1] = outcomes[-1]._replace(error=error)
        return outcomes

    def populations(self) -> list[_Outcome]:
        jobs = [(self.target, self.settings["draws"])] * self.settings["chains"]
        return self._gather(self._each(_populate, jobs, Stream.CHAINS))

    def chains(self) -> list[_Outcome]:
        settings, count = self.settings, self.settings["chains"]
        jobs = [(self.target, min(max(settings["draws"] // 8, 32), 128))] * count
        parts, costs = zip(*self._each(_warm_up, jobs, Stream.WARM_UP), strict=True)
        pool = Population.pooled(self.target, list(parts))
        rng = checks.generator(settings["seed"], Stream.WARM_UP)
        with self.source.open() as simulator, support.one_blas_thread():
            if settings["value_baseline"] is not None:
                keys = checks.episode_keys(rng, 2, len(pool.points))
                trace = simulator.run(self.target.policy, pool.points, keys, trace=True)
                net, decay = self.target.policy.network, settings["value_baseline"]
                baseline = ValueBaseline.fit(net, trace, decay)
                pool.target = dataclasses.replace(self.target, baseline=baseline)
            needed = pool.settle(simulator, rng, MOST_THINNING)
        self.steps += sum(costs) + simulator.steps
        is_free, chain = (
            settings["thin"] is None,
            Chain.of(pool, settings["thin"] or min(needed, 8)),
        )
        # Chain i starts from a descendant of warm-up i, so that R-hat compares separate searches.
        outcomes = self._run(chain, list(pool.points[:count]), 0)
        while is_free and not outcomes[-1].error and _is_sticky(outcomes, chain.thin):
            # Go on for as long again, and keep every second draw of the whole.
            try:
                more = self._run(chain, [outcome.draws[-1] for outcome in outcomes], chain.thin)
            except (KeyboardInterrupt, SimulationError) as error:
                more = [outcomes[-1]._replace(error=error)]
            if more[-1].error:
                outcomes[-1] = outcomes[-1]._replace(error=more[-1].error)
                break
            outcomes = [
                new._replace(draws=np.concatenate([old.draws, new.draws])[1::2])
                for old, new in zip(outcomes, more, strict=True)
            ]
            chain = chain._replace(thin=2 * chain.thin)
        settings.update(episodes=chain.episodes, thin=chain.thin)
        is_mixed = needed < MOST_THINNING or chain.thin > MOST_THINNING
        return [outcome._replace(is_mixed=is_mixed) for outcome in outcomes]

    def _run(self, chain: Chain, starts: list[np.ndarray], leg: int) -> list[_Outcome]:
        self.bar.n = 0
        tick = self.bar.update if self.workers == 1 else None
        jobs = [(chain, start, self.settings["draws"], tick) for start in starts]
        return self._gather(self._each(_run_chain, jobs, Stream.CHAINS, leg))


def _is_sticky(outcomes: list[_Outcome], thin: int) -> bool:
    """Whether more thinning is allowed, and needed for every fifth draw to count as independent."""
    draws = np.array([outcome.draws for outcome in outcomes])
    if 2 * thin > MOST_THINNING or draws.shape[1] < 8:
        return False
    return bool(diagnostics.effective_size(draws).min() < draws[..., 0].size / 5)


def _simulated(source: Source, threads: Any, function: Any, job: Any, rng: Any) -> Any:
    try:
        with source.open(threads) as simulator, support.one_blas_thread():
            return function(simulator, rng, *job)
    except SystemError as error:
        if support.is_interrupt(error):
            raise KeyboardInterrupt from None
        raise


def _warm_up(simulator: Any, rng: Any, target: Target, size: int) -> tuple[Population, int]:
    population = Population.from_prior(target, size, rng)
    population.anneal(simulator, rng)
    return population, simulator.steps


def _populate(simulator: Any, rng: Any, target: Target, size: int) -> _Outcome:
    population, _ = _warm_up(simulator, rng, target, size)
    moves = population.settle(simulator, rng, MOST_THINNING)
    return _Outcome(population.points, population.noise, simulator.steps, moves < MOST_THINNING)


def _run_chain(
    simulator: Any, rng: Any, chain: Chain, start: np.ndarray, count: int, tick: Any
) -> _Outcome:
    draws, kept, noise, failure = np.empty((count, len(start))), 0, Noise(), None
    try:
        for draws[kept], noise in itertools.islice(chain.draws(start, simulator, rng), count):  # noqa: B007
            kept += 1
            if tick:
                tick()
    except BaseException as error:
        if not (support.is_interrupt(error) or isinstance(error, SimulationError)):
            raise
        failure = KeyboardInterrupt() if support.is_interrupt(error) else error
    return _Outcome(draws[:kept], noise, simulator.steps, error=failure)


def _conclude(outcomes: list[_Outcome], target: Target, settings: Any, steps: int) -> Posterior:
    """The posterior from as many draws as the chains can give in equal numbers."""
    error, whole = outcomes[-1].error, len(outcomes[0].draws)
    outcomes = [outcome for outcome in outcomes if len(outcome.draws) == whole]
    posterior = None
    if whole:
        draws = np.array([outcome.draws for outcome in outcomes])
        doubts = ["Sampling stopped early, and these are the draws so far."] * bool(error)
        doubts += _doubts(draws, outcomes, target, settings)
        posterior = Posterior(draws, target.policy, settings, steps, tuple(doubts))
    if isinstance(error, SimulationError):
        message = f"Sampling failed. {error}\nThe draws so far are in this error's .run."
        raise TrainingError(message, posterior) from error
    if posterior is None:
        raise KeyboardInterrupt
    for doubt in posterior.warnings:
        warnings.warn(doubt, SamplingWarning, stacklevel=3)
    return posterior


def _doubts(
    draws: np.ndarray, outcomes: list[_Outcome], target: Target, settings: Any
) -> list[str]:
    doubts = []
    noise = Noise(*np.sum([outcome.noise for outcome in outcomes], axis=0))
    needed = noise.episodes(1.0)
    used = settings.setdefault("episodes", target.affordable(needed))
    if needed > 2 * used:
        remedy = "max_episodes" if used == target.max_episodes else "draws, for a longer warm-up,"
        doubts.append(
            "The returns are too noisy to correct for at this temperature: an estimate needs "
            "about "
            f"{needed:,} episodes, and had {used:,}. Raise {remedy} or the temperature."
        )
    if settings["value_baseline"] not in (None, 1):
        doubts.append("A value_baseline below 1 biases the posterior. Use 1, or leave it out.")
    if not all(outcome.is_mixed for outcome in outcomes):
        doubts.append(
            f"After {MOST_THINNING} moves the draws still remember where they were, so parts of "
            "the "
            "posterior may be missed or weighed wrongly. Raise the temperature, use a smaller "
            f'policy, or set thin above {MOST_THINNING} with method="mh".'
        )
    if draws.shape[1] < 8:
        return [*doubts, "There are too few draws to check them. Raise draws."]
    r_hat, size = diagnostics.r_hat(draws).max(), diagnostics.effective_size(draws).min()
    if r_hat > 1.05:
        doubts.append(
            f"The chains disagree: R-hat is {r_hat:.3g}, and should be below 1.05. Raise draws or "
            'the temperature. If the posterior has separate modes, use method="smc".'
        )
    if size < 100:
        doubts.append(f"The effective sample size is only {size:.0f}. Raise draws, to pass 100.")
    return doubts
