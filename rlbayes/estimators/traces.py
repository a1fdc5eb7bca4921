"""What the gradient estimators take, worked out from `evaluate(policy, env, trace=True)`."""

import numpy as np

from rlbayes import checks
from rlbayes.estimators import fisher
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.policies.spaces import first_invalid
from rlbayes.rollouts.simulator import Episodes


def scores(policy: Policy, episodes: Episodes, *, per_step: bool = False) -> np.ndarray:
    """The gradient of each episode's log probability, or with `per_step` of each action's.

    Args:
        policy: The policy whose parameters the gradient is taken at.
        episodes: From `evaluate(policy, env, trace=True)`.
        per_step: Give a row for each step, and not for each episode.

    >>> import rlbayes as rb
    >>> policy = rb.make_policy("CartPole-v1")
    >>> episodes = rb.evaluate(policy, "CartPole-v1", episodes=50, trace=True)
    >>> U, G = scores(policy, episodes), fisher_matrix(policy, episodes)
    >>> gradient = rb.estimators.bayesian_gradient(U, episodes.returns, G)
    >>> gradient.mean.shape, gradient.covariance.shape
    ((10,), (10, 10))
    """
    rows, choices = _steps(policy, episodes)
    runs = np.ones(len(rows), np.int64) if checks.flag("per_step", per_step) else episodes.lengths
    checks.fits_in_memory("The scores", len(runs) * policy.network.size, "Trace fewer episodes.")
    weights = np.ones(len(rows))
    return network.scores(policy.network, policy.parameters, rows, choices, weights, runs)[0]


def log_probabilities(policy: Policy, episodes: Episodes) -> np.ndarray:
    """For each episode, the sum of log π(a|s) over its steps."""
    rows, choices = _steps(policy, episodes)
    each = network.log_probabilities(policy.network, policy.parameters, rows, choices)
    return np.add.reduceat(each, episodes.lengths.cumsum() - episodes.lengths)


def fisher_matrix(policy: Policy, episodes: Episodes) -> np.ndarray:
    """The Fisher matrix G of an episode's score, summed over every action of the visited states."""
    rows, _ = _steps(policy, episodes)
    checks.fits_in_memory("The Fisher matrix", policy.network.size**2, "Use a smaller policy.")
    return fisher.from_states(policy.network, policy.parameters, rows, len(episodes.lengths))


def _steps(policy: Policy, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(policy, Policy) or not policy.has_scores:
        raise TypeError(f"Only a network with one parameter vector has a score. Got {policy!r}.")
    if not isinstance(episodes, Episodes) or not len(episodes.log_probabilities):
        raise ValueError(
            "A score needs every step, with its action drawn at random. Get the episodes from "
            "evaluate(policy, env, trace=True), without deterministic=True."
        )
    seen, levels, choices = policy.observations, policy.actions.levels, episodes.choices
    sizes = episodes.observations.shape[1], choices.shape[1]
    if sizes != (seen.size, len(levels)) or first_invalid(levels, choices) >= 0:
        raise ValueError("These episodes are not from the environment that this policy is for.")
    return seen.checked(episodes.observations), choices
