"""Fitting a policy to an environment: its kind, and the scale of what it observes."""

from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.policies.policy import KINDS, AveragedPolicy, Policy
from rlbayes.policies.spaces import Observations
from rlbayes.rollouts.simulator import Simulator

PILOT_EPISODES = 8
DEFAULT_HIDDEN = 16
LARGEST_DEFAULT_TABLE = 5000


def blank_policy(
    simulator: Simulator, policy: Any, continuous: str = "linear", hidden: int | None = None
) -> Policy:
    """The policy that `policy` names, not yet scaled. This checks all it can, and takes no step.

    Args:
        simulator: The environment.
        policy: A kind, a policy, or None.
        continuous: The kind that None stands for when observations are not discrete.
        hidden: The number of tanh units in an "mlp".
    """
    spaces = simulator.observation_space, simulator.action_space
    if isinstance(policy, AveragedPolicy):
        raise TypeError(
            "An averaged policy has no single parameter vector. Pass run.policy, or "
            "posterior.template.with_parameters(draw)."
        )
    if isinstance(policy, Policy):
        policy.check_spaces(*spaces)
        return policy
    if policy is None:
        levels = Observations(spaces[0]).levels
        is_small = levels.all() and np.log(levels).sum() <= np.log(LARGEST_DEFAULT_TABLE)
        policy = "tabular" if is_small else continuous
    if checks.one_of("policy", policy, KINDS) != "mlp":
        if hidden is not None:
            raise ValueError(f'hidden= goes with the "mlp" policy, not with {policy!r}.')
        return Policy(policy, *spaces)
    hidden = DEFAULT_HIDDEN if hidden is None else checks.whole("hidden", hidden)
    return Policy(policy, *spaces, hidden)


def fitted_policy(simulator: Simulator, blank: Policy, ranges: Any = None) -> Policy:
    """`blank` with its scaling fixed. It starts out choosing uniformly at random.

    The pilot episodes have keys of their own, so one environment always gives one scaling.
    """
    seen, spaces = blank.observations, (simulator.observation_space, simulator.action_space)
    bounds = _given_ranges(ranges, seen)
    width = seen.high - seen.low
    is_bounded = (width > 0) & (abs(seen.low) < 1e8) & (abs(seen.high) < 1e8)
    declared = np.where(is_bounded[:, None], np.column_stack([seen.low, seen.high]), np.nan)
    bounds[seen.levels > 0] = -1, 1
    rng = checks.generator(0, checks.Stream.POLICY)
    missing = np.isnan(bounds[:, 0])
    if missing.any():
        keys = checks.episode_keys(rng, PILOT_EPISODES)
        rows = simulator.run(blank, blank.members, keys, trace=True).observations
        bounds[missing] = _learned_ranges(rows, declared, blank.kind == "triangular")[missing]
    policy = Policy(blank.kind, *spaces, blank.network.hidden, bounds)
    # Equal hidden units would stay equal under gradient steps. The outputs still start at zero.
    first_layer = policy.network.features * policy.network.hidden
    policy.members[0, :first_layer] = checks.generator(1, checks.Stream.POLICY).normal(
        size=first_layer
    )
    return policy


def _given_ranges(ranges: Any, seen: Observations) -> np.ndarray:
    """One (low, high) row a component, with NaN where the user gave none."""
    if ranges is None:
        return np.full((seen.size, 2), np.nan)
    if seen.levels.all():
        raise ValueError("ranges= scales continuous observations, and these are all discrete.")
    message = (
        f"ranges must hold a finite (low, high) pair with low < high, or None, for each of the "
        f"{seen.size} components of the observation. Got {ranges!r}."
    )
    try:
        bounds = np.array([(np.nan, np.nan) if pair is None else pair for pair in ranges], float)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if bounds.shape != (seen.size, 2):
        raise ValueError(message)
    given = bounds[[pair is not None for pair in ranges]]
    if not (np.isfinite(given).all() and (given[:, 0] < given[:, 1]).all()):
        raise ValueError(message)
    return bounds


def _learned_ranges(rows: np.ndarray, declared: np.ndarray, is_triangular: bool) -> np.ndarray:
    """What to map onto (-1, 1), from a random policy's observations and the space's bounds."""
    center, spread = rows.mean(axis=0), rows.std(axis=0)
    half_width = (declared[:, 1] - declared[:, 0]) / 2
    is_constant = spread <= 1e-12 * abs(center)
    fallback = np.where(np.isnan(half_width), np.where(center == 0, 1, abs(center)), half_width)
    spread = np.where(is_constant, fallback, spread)
    if is_triangular:  # cover what was seen with room to spare, but nothing the space rules out
        low, high = center - 6 * spread, center + 6 * spread
        low, high = np.fmax(low, declared[:, 0]), np.fmin(high, declared[:, 1])
        return np.where((low < high)[:, None], np.column_stack([low, high]), declared)
    # A good policy often goes further than a random one. Bounds say how far, unless they are loose.
    scale = spread * np.sqrt(np.nan_to_num(np.clip(half_width / spread, 1, 16), nan=1))
    return np.column_stack([center - scale, center + scale])
