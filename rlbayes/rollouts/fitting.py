"""Fitting a policy to an environment: its kind, and the scale of what it observes."""

from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.checks import Stream
from rlbayes.policies import scaling
from rlbayes.policies.policy import KINDS, BasePolicy, Policy
from rlbayes.policies.rule import Outsider, check_arguments
from rlbayes.policies.spaces import Observations
from rlbayes.rollouts.simulator import Simulator

PILOT_EPISODES = 8
DEFAULT_HIDDEN = 16
LARGEST_DEFAULT_TABLE = 5000


def blank_policy(
    simulator: Simulator,
    policy: str | BasePolicy | None,
    continuous: str = "linear",
    hidden: int | None = None,
) -> Policy:
    """The policy that `policy` names, as algorithms take it, but not yet scaled. It takes no step.

    Args:
        simulator: The environment.
        policy: A kind, a policy, or None.
        continuous: The kind that None stands for when observations are not discrete.
        hidden: The number of tanh units in an "mlp".
    """
    spaces = simulator.observation_space, simulator.action_space
    if isinstance(policy, BasePolicy) and policy.is_average:
        raise TypeError(
            "An averaged policy has no single parameter vector. Pass run.policy, or "
            "posterior.template.with_parameters(draw)."
        )
    if isinstance(policy, Policy):
        policy.check_spaces(*spaces)
        return policy.standardised()
    if policy is None:
        levels = Observations(spaces[0]).levels
        is_small = levels.all() and np.log(levels).sum() <= np.log(LARGEST_DEFAULT_TABLE)
        policy = "tabular" if is_small else continuous
    kind = checks.one_of("policy", policy, KINDS)
    if kind != "mlp":
        if hidden is not None:
            raise ValueError(f'hidden= goes with the "mlp" policy, not with {policy!r}.')
        return Policy(kind, *spaces)
    hidden = DEFAULT_HIDDEN if hidden is None else checks.whole("hidden", hidden)
    return Policy(kind, *spaces, hidden)


def acting_policy(simulator: Simulator, given: Any) -> BasePolicy:
    """A policy of ours, a function or a model, as something that `simulator` can play."""
    spaces = simulator.observation_space, simulator.action_space
    if isinstance(given, BasePolicy):
        given.check_spaces(*spaces)
        return given
    if not hasattr(given, "predict"):
        check_arguments(given, "observation")
    return Outsider(given, *spaces)


def fitted_policy(simulator: Simulator, blank: Policy, ranges: Any = None) -> Policy:
    """`blank` with its scaling fixed. It starts out choosing uniformly at random.

    The pilot episodes have keys of their own, so one environment always gives one scaling.
    """
    seen, spaces = blank.observations, (simulator.observation_space, simulator.action_space)
    bounds = scaling.given_ranges(ranges, seen)
    bounds[seen.levels > 0] = -1, 1
    missing = np.isnan(bounds[:, 0])
    if missing.any():
        keys = checks.episode_keys(checks.generator(0, Stream.POLICY), PILOT_EPISODES)
        rows = simulator.run(blank, blank.members, keys, trace=True).observations
        bounds[missing] = scaling.learned_ranges(rows, seen, blank.kind == "triangular")[missing]
    policy = Policy(blank.kind, *spaces, blank.network.hidden, bounds)
    # Equal hidden units would stay equal under gradient steps. The outputs still start at zero.
    hidden_weights = policy.network.output_start
    policy.members[0, :hidden_weights] = checks.generator(1, Stream.POLICY).normal(
        size=hidden_weights
    )
    return policy
