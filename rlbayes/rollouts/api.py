"""The low-level way in: make a policy, and simulate it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from rlbayes import checks
from rlbayes.policies.policy import BasePolicy, Policy
from rlbayes.rollouts.fitting import blank_policy, fitted_policy
from rlbayes.rollouts.simulator import Episodes
from rlbayes.rollouts.source import EnvLike, Source


def make_policy(
    env: EnvLike,
    kind: str | None = None,
    *,
    hidden: int | None = None,
    ranges: Sequence[tuple[float, float] | None] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Policy:
    """A policy for `env` that starts out choosing at random.

    Args:
        env: A Gymnasium id, a function that makes an environment, or an environment.
        kind: "linear", "tabular", "triangular" or "mlp". By default, "tabular" for discrete
            observations and "linear" for others.
        hidden: The number of tanh units in an "mlp". By default, 16.
        ranges: A (low, high) pair for each component of the flattened observation. The pair is
            mapped onto (-1, 1), or covered by ten triangles. Where it is None, it is learned from
            eight episodes of random actions.
        env_kwargs: Arguments for `gymnasium.make`, with an id.

    >>> make_policy("CartPole-v1", "mlp", hidden=8)
    Policy(mlp, categorical, 58 parameters)
    """
    if isinstance(kind, BasePolicy):
        raise TypeError("kind is a name. For other parameters, use policy.with_parameters.")
    with Source(env, env_kwargs).open() as simulator:
        return fitted_policy(simulator, blank_policy(simulator, kind, hidden=hidden), ranges)


def rollout(
    env: EnvLike,
    policy: Policy,
    parameters: ArrayLike | None = None,
    *,
    episodes: int = 64,
    seed: int = 0,
    deterministic: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Episodes:
    """Simulate `episodes` episodes for each row of `parameters`.

    All rows meet the same random numbers, so differences between them are far less noisy than the
    returns themselves.

    Args:
        env: A Gymnasium id, a function that makes an environment, or an environment.
        policy: Gives the parameters their meaning.
        parameters: Shape (n, d). By default, the policy's own.
        episodes: Episodes for each row.
        seed: Fixes the result.
        deterministic: Take the most probable action, or the mean one.
        env_kwargs: Arguments for `gymnasium.make`, with an id.
        threads: The most threads for a large call on the compiled path. By default, one a core.

    Returns:
        Episodes whose `returns` and `lengths` have shape (n, episodes).

    >>> policy = make_policy("CartPole-v1")
    >>> rollout("CartPole-v1", policy, [policy.parameters] * 3, episodes=5).returns.shape
    (3, 5)
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must come from make_policy or run.policy. Got {policy!r}.")
    matrix = policy.members if parameters is None else policy.checked(parameters)
    source = Source(env, env_kwargs)
    threads = None if threads is None else checks.whole("threads", threads)
    return _simulate(source, policy, matrix, episodes, seed, deterministic, False, threads)


def evaluate(
    policy: BasePolicy,
    env: EnvLike,
    *,
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool = False,
    trace: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Episodes:
    """Simulate a policy, single or averaged.

    Args:
        policy: The policy.
        env: A Gymnasium id, a function that makes an environment, or an environment.
        episodes: How many episodes.
        seed: Fixes the result. Training never uses these episodes, whatever its seed.
        deterministic: Take the most probable action, or the mean one.
        trace: Keep every step's observation, action and reward.
        env_kwargs: Arguments for `gymnasium.make`, with an id.

    Returns:
        Episodes whose `returns` and `lengths` have shape (episodes,).

    >>> evaluate(make_policy("MountainCar-v0"), "MountainCar-v0", episodes=2).returns
    array([-200., -200.])
    """
    if not isinstance(policy, BasePolicy):
        raise TypeError(f"The first argument must be a policy, such as run.policy. Got {policy!r}.")
    source, trace = Source(env, env_kwargs), checks.flag("trace", trace)
    result = _simulate(source, policy, policy.members, episodes, seed, deterministic, trace, None)
    result = dataclasses.replace(result, returns=result.returns[0], lengths=result.lengths[0])
    if not trace:
        return result
    observations = result.observations + policy.observations.start
    actions = policy.actions.decode(result.actions)
    return dataclasses.replace(result, observations=observations, actions=actions)


def _simulate(
    source: Source,
    policy: BasePolicy,
    parameters: Any,
    episodes: int,
    seed: int,
    deterministic: bool,
    trace: bool,
    threads: int | None,
) -> Episodes:
    episodes = checks.whole("episodes", episodes, 1, checks.MAX_EPISODES_PER_CALL)
    greedy = checks.flag("deterministic", deterministic)
    keys = checks.episode_keys(checks.generator(seed, checks.Stream.EPISODES), episodes)
    with source.open(threads) as simulator:
        policy.check_spaces(simulator.observation_space, simulator.action_space)
        return simulator.run(policy, parameters, keys, deterministic=greedy, trace=trace)
