"""Tempered sequential Monte Carlo as an optimiser: reweigh, resample, move, for ever colder."""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes import checks
from rlbayes._jit import jit
from rlbayes.algorithms.base import Algorithm, Count, Positive, Report, Share, settings
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

LEADERS = 2
FADING = 0.8  # the share of the shortfall that a stage carries over
HIDDEN_FACTOR, LOGIT_FACTOR, RULE_FACTOR = 0.3, 10.0, 0.1


class PopulationState(NamedTuple):
    parameters: np.ndarray  # the best particle on fresh episodes
    particles: np.ndarray
    mean: np.ndarray  # of the survivors of recent stages
    center: np.ndarray  # the prior's mean
    stages: int
    shortfall: float  # by how much `mean` has lately earned less than the leading particles


@jit
def inverse_temperature(values: np.ndarray, keep: float) -> float:
    """The β at which weights exp(β · value) leave the share `keep` of the effective sample size.

    If more than that share tie for the best value, it is a β so large that only they survive.
    """
    gaps = values - values.max()
    span = -gaps.min()
    if span <= 1e-12 * np.abs(values).max():
        return 0.0
    low, high = -8.0, 20.0  # the logarithm of β × span
    for _ in range(20):
        middle = (low + high) / 2
        weights = np.exp(np.exp(middle) / span * gaps)
        if weights.sum() ** 2 > keep * len(values) * (weights**2).sum():
            low = middle
        else:
            high = middle
    return np.exp(low) / span


def resample(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: the survivors' indices, in order, so that relatives are neighbours."""
    running = np.exp(log_weights - log_weights.max()).cumsum()
    teeth = (rng.random() + np.arange(len(running))) / len(running)
    return np.searchsorted(running[:-1], teeth * running[-1], side="right")


def crank_nicolson(offsets: np.ndarray, step: float, noise: np.ndarray) -> np.ndarray:
    """Move `offsets` part of the way to `noise`. This preserves the normal law of `noise`."""
    return math.sqrt(1 - step**2) * offsets + step * noise


def _winner(fresh: np.ndarray, shortfall: float) -> int:
    """The best finalist, from a row of returns for each. The first is the survivors' running mean.

    The top scorer is rarely the best particle, and the mean has their noise averaged out, so only a
    clear win over it counts. But the mean of good policies can be a poor one, and then it is out.
    """
    gains = fresh - fresh[0]
    if shortfall > 0:
        return 1 + int(gains[1:].mean(axis=1).argmax())
    is_clear = gains.mean(axis=1) > 3 * gains.std(axis=1) / math.sqrt(gains.shape[1])
    return int(np.argmax(is_clear * gains.mean(axis=1)))


@settings
class SMC(Algorithm):
    """`"smc"`: a population of policies, each stage colder than the last.

    Its moves have no accept step, so the particles are not draws from a posterior. For those, use
    `sample_posterior(..., method="smc")`.

    Attributes:
        particles: The size of the population.
        episodes: Episodes for each particle in the first stage, on shared random numbers.
        keep: Each stage cools until this share of the effective sample size is left.
        prior_scale: The prior is N(starting point, prior_scale² I). For a rule, 10 stands for
            the width of its own priors.
        first_step: The size of the first Crank-Nicolson moves, as a share of `prior_scale`.
        last_step: The size that they shrink toward.
        half_life: Stages in which the size falls half way to `last_step`.
        final_episodes: Fresh episodes on which the first stage picks its best particle.
        growth: Both counts of episodes double every two half-lives, up to this many times their
            first size, because smaller moves make smaller differences. With 1 they stay fixed.
        scale_layers: In an "mlp", give the hidden layer 0.3 times the prior's scale, which keeps
            its units from saturating, and the logits 10 times, which makes particles nearly
            deterministic. Turn it off where the best policy is random.
    """

    name: ClassVar[str] = "smc"
    State: ClassVar[type] = PopulationState
    default_policy: ClassVar[str] = "mlp"

    particles: Annotated[Count, Field(ge=4, le=100_000)] = 64
    episodes: Count = 2
    keep: Annotated[Positive, Field(lt=1)] = 0.15
    prior_scale: Positive = 10.0
    first_step: Share = 0.35
    last_step: Share = 0.03
    half_life: Positive = 50.0
    final_episodes: Count = 6
    growth: Annotated[Positive, Field(ge=1, le=10_000)] = 8.0
    scale_layers: bool = True

    def check(self, policy: Policy) -> None:
        size = self.particles * len(policy.parameters)
        checks.fits_in_memory("The population", 4 * size, "Use fewer particles.")
        checks.episodes_in_a_call(self.particles, int(self.growth * self.episodes))

    def prior_sds(self, policy: Policy) -> np.ndarray:
        """The prior's standard deviation for each parameter."""
        net, sds = policy.network, np.full(len(policy.parameters), self.prior_scale)
        if policy.has_priors:
            return RULE_FACTOR * sds
        if self.scale_layers and net.hidden:
            sds[: net.output_start] *= HIDDEN_FACTOR
            sds[net.output_start :] *= 1 if net.is_gaussian else LOGIT_FACTOR
        return sds

    def start(
        self, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> PopulationState:
        center = policy.parameters
        particles = rng.normal(center, self.prior_sds(policy), (self.particles, len(center)))
        return PopulationState(center, particles, center, center, 0, 0.0)

    def step(
        self, state: PopulationState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[PopulationState, Report]:
        best, particles, mean, center, stages, shortfall = state
        shrunk = 0.5 ** (stages / self.half_life)
        grown = min(self.growth, max(shrunk, 1e-300) ** -0.5)
        keys = checks.episode_keys(rng, int(grown * self.episodes))
        returns = simulator.run(policy, particles, keys).returns.mean(axis=1)
        survivors = particles[resample(inverse_temperature(returns, self.keep) * returns, rng)]

        window = min(1 + stages / 20, 20)  # a twentieth of the stages so far
        mean = mean + (survivors.mean(axis=0) - mean) / window
        leaders = particles[np.argsort(-returns, kind="stable")[:LEADERS]]
        finalists = np.vstack([mean, best, leaders])
        keys = checks.episode_keys(rng, int(grown * self.final_episodes))
        fresh = simulator.run(policy, finalists, keys).returns
        shortfall = FADING * shortfall + float(fresh[-LEADERS:].mean() - fresh[0].mean())
        winner = _winner(fresh, shortfall)

        size = self.last_step + (self.first_step - self.last_step) * shrunk
        noise = self.prior_sds(policy) * rng.standard_normal(particles.shape)
        moved = center + crank_nicolson(survivors - center, size, noise)

        report = {"mean_return": float(returns.mean()), "best_return": float(fresh[winner].mean())}
        state = PopulationState(finalists[winner], moved, mean, center, stages + 1, shortfall)
        return state, report | {"step_size": size}

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"prior_scale": (0.3, 30.0), "last_step": (0.005, 0.5), "half_life": (3.0, 1000.0)}
