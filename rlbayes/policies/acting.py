"""Choosing actions for a block of episodes. Arrays have one column an episode.

Policies draw from negative channels of a step's key, which leaves 0, 1, 2, ... to the environment.
"""

import numpy as np

from rlbayes.fastmath import exp, f32, inline, jit, normal, step_key, uniform
from rlbayes.policies.network import Network, average_output, features, forward


@jit
def general_outputs(
    net: Network,
    parameters: np.ndarray,
    owner: np.ndarray,
    shares: np.ndarray,
    rows: np.ndarray,
    key: np.ndarray,
    is_greedy: bool,
) -> np.ndarray:
    """Outputs of any policy, one row an episode.

    With `shares`, the policy is the average of all `parameters`. Acting on one of them, drawn anew
    at each step, gives exactly the averaged probabilities.
    """
    if len(shares) and is_greedy:
        return average_output(net, parameters, shares[0], rows)
    if len(shares):
        owner = np.empty(len(rows), np.int64)
        for i in range(len(rows)):
            owner[i] = np.searchsorted(shares[1, :-1], uniform(key[i], -1))
    index, value = features(net, rows)
    return forward(net, parameters, owner, index, value)[1]


@inline
def choose(
    net: Network,
    z: np.ndarray,
    key: np.ndarray,
    is_greedy: bool,
    choice: np.ndarray,
    scratch: np.ndarray,
    n: int,
) -> None:
    """Draw each episode's choice from its outputs `z`, which are used up."""
    if net.is_gaussian:
        for k in range(net.outputs):
            if is_greedy:
                for i in range(n):
                    choice[k, i] = z[k, i]
            else:
                for i in range(n):
                    choice[k, i] = z[k, i] + exp(z[net.outputs + k, i]) * normal(key[i], -2 - k)
        return
    first = 0
    for j in range(len(net.choices)):
        size = net.choices[j]
        if size == 2 and not is_greedy:
            for i in range(n):
                odds = exp(z[first + 1, i] - z[first, i])
                choice[j, i] = uniform(key[i], -2 - j) * (f32(1) + odds) > f32(1)
        else:
            for i in range(n):
                scratch[i], choice[j, i] = z[first, i], 0
            for k in range(1, size):
                for i in range(n):
                    is_better = z[first + k, i] > scratch[i]
                    scratch[i] = z[first + k, i] if is_better else scratch[i]
                    choice[j, i] = f32(k) if is_better else choice[j, i]
            if not is_greedy:  # invert the cumulative distribution, so that shared luck couples
                for i in range(n):
                    z[first, i] = exp(z[first, i] - scratch[i])
                for k in range(first + 1, first + size):
                    for i in range(n):
                        z[k, i] = z[k - 1, i] + exp(z[k, i] - scratch[i])
                for i in range(n):
                    scratch[i], choice[j, i] = uniform(key[i], -2 - j) * z[first + size - 1, i], 0
                for k in range(first, first + size - 1):
                    for i in range(n):
                        choice[j, i] += f32(z[k, i] < scratch[i])
        first += size


@jit
def act(
    net: Network,
    parameters: np.ndarray,
    owner: np.ndarray,
    shares: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    steps: np.ndarray,
    is_greedy: bool,
) -> np.ndarray:
    """One row of choices for each row of observations, given each episode's key and step."""
    n = len(rows)
    key = np.empty(n, np.uint32)
    for i in range(n):
        key[i] = step_key(keys[i], keys[i] >> np.uint64(32), steps[i])
    outputs = general_outputs(net, parameters, owner, shares, rows, key, is_greedy)
    z, choice = np.empty((outputs.shape[1], n), f32), np.empty((len(net.choices), n), f32)
    transpose(outputs, z, n, len(z))
    choose(net, z, key, is_greedy, choice, np.empty(n, f32), n)
    choices = np.empty((n, len(choice)))
    transpose(choice, choices, len(choice), n)
    return choices


@inline
def transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """Copy the top left corner of `source` into `target`, turned."""
    for r in range(rows):
        for c in range(columns):
            target[c, r] = source[r, c]
