"""The actor-critics of Bhatnagar et al. (2009), which update at every step.

With features f, the score ψ = ∇log π(a|s), and the average reward J or a discount γ:

    δ = r − J + γ v·f(s') − v·f(s),    v += α δ f(s),
    RAC:    θ += β δ ψ
    NACAP:  w += α (δ − ψ·w) ψ,    θ += β w

v·f(s') is zero after a terminal state, but not at a time limit.
"""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from rlbayes.algorithms.base import Algorithm, Positive, Report, Share, settings
from rlbayes.checks import episode_keys
from rlbayes.estimators.value import CRITIC_REACH, critic_network
from rlbayes.fastmath import jit
from rlbayes.policies import network
from rlbayes.policies.network import Network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator

# The compiled update gets one array: these numbers, then v, then w.
ACTOR, CRITIC, DISCOUNT, AVERAGING, NORMALIZE, NATURAL = range(6)
AVERAGE, LEAK, POWER, SCORE_POWER, UPDATES, VALUES = range(6, 12)


class CriticState(NamedTuple):
    parameters: np.ndarray
    values: np.ndarray  # v
    advantage: np.ndarray  # w
    average_reward: float  # J
    leak: float  # running means of the share of value that a step loses, of δ², and of |ψ|²
    power: float
    score_power: float
    updates: float


@jit
def _critic_features(net: Network, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features of `estimators.value.critic_network`."""
    if net.encoding != network.DENSE:
        return network.features(net, rows)
    active = len(net.levels) + (net.levels == 0).sum()
    shape = (network.TRIANGULAR, 0, 0, active, net.outputs, net.is_gaussian, 1.0, 1.0)
    critic = Network(*shape, net.levels, net.center, CRITIC_REACH * net.scale, net.choices)
    return network.features(critic, rows)


@jit
def _centred(reward: float, terminated: bool, memory: np.ndarray) -> float:
    """The reward, less J or less what a constant value function accounts for.

    A discounted critic that starts at zero takes long to reach its level. Until then the states
    seen most look best, and the actor learns to stay in them. So `normalize` gives v an offset.
    """
    memory[UPDATES] += 1
    if memory[AVERAGING] or not memory[NORMALIZE]:
        memory[AVERAGE] += memory[AVERAGING] * (reward - memory[AVERAGE])
        return reward - memory[AVERAGE]
    leak, window = 1 - memory[DISCOUNT] * (not terminated), min(memory[UPDATES], 1000)
    memory[AVERAGE] += (reward - memory[AVERAGE]) / window
    memory[LEAK] += (leak - memory[LEAK]) / window
    return reward - leak * memory[AVERAGE] / max(memory[LEAK], 1e-3)


@jit
def _normalised(delta: float, size: float, memory: np.ndarray) -> tuple[float, float]:
    """δ in standard units, and the usual size of 1 + |ψ|².

    Both use running means. Dividing by this step's own |ψ| would favour the likelier actions.
    """
    memory[POWER] += (delta**2 - memory[POWER]) / min(memory[UPDATES], 10_000)
    memory[SCORE_POWER] += (size - memory[SCORE_POWER]) / min(memory[UPDATES], 10_000)
    return delta / (np.sqrt(memory[POWER]) + 1e-300), 1 + memory[SCORE_POWER]


@jit
def _update(
    net: Network,
    theta: np.ndarray,
    memory: np.ndarray,
    rows: np.ndarray,
    choice: np.ndarray,
    reward: float,
    terminated: bool,
) -> None:
    v, w = memory[VALUES : -len(theta)], memory[-len(theta) :]
    index, value = _critic_features(net, rows)
    here = there = size = 0.0
    for m in range(index.shape[1]):
        here += v[index[0, m]] * value[0, m]
        there += v[index[1, m]] * value[1, m] * (not terminated)
        size += value[0, m] ** 2
    delta = _centred(reward, terminated, memory) + memory[DISCOUNT] * there - here
    rate = memory[CRITIC] / (size if memory[NORMALIZE] else 1)
    for m in range(index.shape[1]):
        v[index[0, m]] += rate * delta * value[0, m]

    psi = network.scores(net, theta, rows[:1], choice, np.ones(1), np.ones(1, np.int64))[0][0]
    predicted = size = 0.0
    for j in range(len(theta)):
        predicted, size = predicted + psi[j] * w[j], size + psi[j] ** 2
    actor_rate, advantage_rate = memory[ACTOR], memory[CRITIC]
    if memory[NORMALIZE]:
        delta, usual = _normalised(delta, size, memory)
        advantage_rate = min(advantage_rate / usual, 1 / size)
        actor_rate /= 1 if memory[NATURAL] else np.sqrt(usual)
    if not abs(delta) + abs(predicted) + size < 1e100:  # stop before a NaN reaches the environment
        memory[POWER] = np.nan
    elif memory[NATURAL]:
        for j in range(len(theta)):
            w[j] += advantage_rate * (delta - predicted) * psi[j]
            theta[j] += actor_rate * w[j]
    else:
        for j in range(len(theta)):
            theta[j] += actor_rate * delta * psi[j]


@settings
class RAC(Algorithm):
    """`"rac"`: the regular actor-critic. An iteration is one episode.

    Attributes:
        actor_rate: β.
        critic_rate: α.
        discount: γ. None uses the average reward, which learns nothing if each step pays the same.
        averaging_rate: ξ, the rate at which J follows the rewards when `discount` is None.
        normalize: Centre the values, and divide each step by its usual size. Then
            one pair of rates suits any scale of reward. The published algorithms have False.
    """

    name: ClassVar[str] = "rac"
    State: ClassVar[type] = CriticState
    default_policy: ClassVar[str] = "triangular"
    is_natural: ClassVar[bool] = False

    actor_rate: Positive = 0.05
    critic_rate: Positive = 0.1
    discount: Annotated[float, Field(ge=0, le=1)] | None = 0.99
    averaging_rate: Share = 0.01
    normalize: bool = True

    def start(self, simulator: Simulator, policy: Policy, rng: np.random.Generator) -> CriticState:
        theta, values = policy.parameters, np.zeros(critic_network(policy.network).features)
        return CriticState(theta, values, np.zeros_like(theta), 0.0, 0.0, 0.0, 0.0, 0.0)

    def step(
        self, state: CriticState, simulator: Simulator, policy: Policy, rng: np.random.Generator
    ) -> tuple[CriticState, Report]:
        horizon = (1, self.averaging_rate) if self.discount is None else (self.discount, 0)
        fixed = [self.actor_rate, self.critic_rate, *horizon, self.normalize, self.is_natural]
        memory = np.concatenate([fixed, state[3:], state.values, state.advantage])
        theta = state.parameters.copy()
        earned = simulator.run_online(policy, _update, theta, memory, episode_keys(rng, 1)[0, 0])
        if not np.isfinite(memory).all():
            raise FloatingPointError("The critic diverged. Lower critic_rate and actor_rate.")
        v, w = memory[VALUES : -len(theta)], memory[-len(theta) :]
        return CriticState(theta, v, w, *memory[AVERAGE:VALUES].tolist()), {"mean_return": earned}

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {"actor_rate": (1e-4, 30.0), "critic_rate": (1e-4, 2.0)}


@settings
class NACAP(RAC):
    """`"nacap"`: the natural actor-critic with advantage parameters. Its settings are `RAC`'s."""

    name: ClassVar[str] = "nacap"
    is_natural: ClassVar[bool] = True

    actor_rate: Positive = 0.002

    def search_space(self) -> dict[str, tuple[float, float]]:
        return super().search_space() | {"actor_rate": (1e-6, 0.3)}
