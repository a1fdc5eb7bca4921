"""The policies that users hold."""

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from rlbayes import checks
from rlbayes.policies import acting, network
from rlbayes.policies.spaces import Actions, Observations

KINDS = {
    "linear": network.DENSE,
    "tabular": network.TABULAR,
    "triangular": network.TRIANGULAR,
    "mlp": network.DENSE,
}
NO_SHARES = np.empty((0, 0))


class BasePolicy:
    """What single and averaged policies share: a shape, and ways to act."""

    kind: str
    observations: Observations
    actions: Actions
    network: network.Network
    members: np.ndarray  # the parameter vectors that act, shape (members, d)
    shares: np.ndarray = NO_SHARES  # of an average: the members' weights, and their running sum

    def probabilities(self, observation: Any) -> np.ndarray:
        """π(a|s) for one observation, or a row for each of a batch. Actions must be discrete.

        The components of a multi-discrete action stand side by side, each summing to 1.
        """
        if self.actions.is_continuous:
            raise TypeError("Continuous actions have no probabilities. Use predict.")
        rows, is_batch = self.observations.parse(observation)
        weights = self.shares[0] if len(self.shares) else np.ones(1)
        table = network.average_output(self.network, self.members, weights, rows)
        return table if is_batch else table[0]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, None]:
        """An action for one observation or for a batch, with Stable-Baselines3's signature.

        Policies have no memory, so `state` and `episode_start` make no difference. Random actions
        come from a stream that belongs to this policy object, and starts the same each time.
        """
        rows, is_batch = self.observations.parse(observation)
        keys, zeros = checks.episode_keys(self._rng, len(rows))[0], np.zeros(len(rows), np.int64)
        greedy = checks.flag("deterministic", deterministic)
        choices = acting.act(
            self.network, self.members, zeros, self.shares, rows, keys, zeros, greedy
        )
        actions = self.actions.decode(choices)
        return (actions if is_batch else actions[0]), None

    @cached_property
    def _rng(self) -> np.random.Generator:
        return checks.generator(0, checks.Stream.POLICY, 1)

    def check_spaces(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """Refuse an environment that this policy cannot observe, or act in."""
        if observation_space is self.observations.space and action_space is self.actions.space:
            return
        seen, ours = Observations(observation_space), self.observations
        taken, own = Actions(action_space), self.actions
        pairs = [(seen.levels, ours.levels), (seen.start, ours.start), (taken.low, own.low)]
        pairs += [(taken.levels, own.levels), (taken.high, own.high)]
        if action_space.shape != own.space.shape or not all(np.array_equal(*p) for p in pairs):
            raise ValueError(
                f"This policy observes {ours.space} and acts in {own.space}, but the environment "
                f"has {observation_space} and {action_space}. Use the environment it was made for."
            )


class Policy(BasePolicy):
    """A categorical or Gaussian policy over a flat parameter vector. `make_policy` makes one.

    >>> import rlbayes as rb
    >>> policy = rb.make_policy("rlbayes/RandomMDP-v0", env_kwargs={"states": 1, "actions": 2})
    >>> policy.with_parameters([0.0, np.log(3)]).probabilities(0).round(2)
    array([0.25, 0.75])
    """

    def __init__(
        self,
        kind: str,
        observation_space: Space[Any],
        action_space: Space[Any],
        hidden: int = 0,
        ranges: np.ndarray | None = None,
        gains: tuple[float, float] | None = None,
    ) -> None:
        self.kind = checks.one_of("policy", kind, KINDS)
        self.observations, self.actions = Observations(observation_space), Actions(action_space)
        levels, is_gaussian = self.observations.levels, self.actions.is_continuous
        if kind == "tabular" and not levels.all():
            raise ValueError(
                f"A tabular policy needs discrete observations, not {observation_space}. "
                'Use policy="linear", "triangular" or "mlp".'
            )
        features, active = network.count_features(KINDS[kind], levels)
        outputs = len(self.actions.levels) if is_gaussian else int(self.actions.levels.sum())
        size = features * hidden + (hidden + 1) * outputs if hidden else features * outputs
        size += outputs * is_gaussian
        if size > checks.MAX_PARAMETERS:
            raise ValueError(
                f"This {kind} policy would have {size:,} parameters, and the limit is "
                f"{checks.MAX_PARAMETERS:,}. Use a smaller policy or a smaller observation."
            )
        # These factors keep a unit's input near 1 under standard normal weights, at any width.
        gains = gains or ((1 / math.sqrt(active), 1 / math.sqrt(hidden)) if hidden else (1.0, 1.0))
        self.ranges = np.tile([-1.0, 1.0], (len(levels), 1)) if ranges is None else ranges
        low, high = self.ranges.T
        self.network = network.Network(
            *(KINDS[kind], hidden, features, active, outputs, is_gaussian, *gains),
            *(levels, (low + high) / 2, (high - low) / 2, self.actions.levels),
        )
        self.members = np.zeros((1, size))

    @property
    def parameters(self) -> np.ndarray:
        """A copy of the flat parameter vector."""
        return self.members[0].copy()

    def with_parameters(self, parameters: ArrayLike) -> "Policy":
        """A new policy like this one, with other parameters."""
        if np.ndim(parameters) != 1:
            raise ValueError(f"parameters must be flat, not of shape {np.shape(parameters)}.")
        policy = copy.copy(self)
        policy.members = self.checked(parameters)
        vars(policy).pop("_rng", None)
        return policy

    def checked(self, parameters: ArrayLike) -> np.ndarray:
        """A copy of one parameter vector or many, as the rows of a matrix."""
        matrix, size = np.array(parameters, float, order="C", ndmin=2), self.members.shape[1]
        if matrix.ndim != 2 or matrix.shape[1] != size or not len(matrix):
            raise ValueError(
                f"This policy has {size} parameters, so it needs shape ({size},) or (n, {size}), "
                f"not {np.shape(parameters)}."
            )
        if not (abs(matrix) < 1e30).all():
            raise ValueError("The parameters must be finite, and below 1e30 in size.")
        return matrix

    def __repr__(self) -> str:
        head = "Gaussian" if isinstance(self.actions.space, spaces.Box) else "categorical"
        return f"Policy({self.kind}, {head}, {self.members.shape[1]} parameters)"


class AveragedPolicy(BasePolicy):
    """The mean of π(a|s, θ) over draws of θ: equation 1 of the MCMC paper.

    Its deterministic action is the most probable one, or the mean of a continuous one.
    """

    def __init__(self, policy: Policy, draws: np.ndarray) -> None:
        self.kind, self.network = policy.kind, policy.network
        self.observations, self.actions = policy.observations, policy.actions
        # A chain repeats a draw at each rejection, so only its moves are kept, with weights.
        moves = np.flatnonzero(np.append(True, (draws[1:] != draws[:-1]).any(axis=1)))
        weights = np.diff(moves, append=len(draws)) / len(draws)
        self.members = policy.checked(draws[moves])
        self.shares = np.array([weights, weights.cumsum()])

    def __repr__(self) -> str:
        return f"AveragedPolicy({self.kind}, {len(self.members):,} distinct draws)"
