"""The speed of the two rollout paths against Gymnasium's: `python -m benchmarks.engine`.

Each side of a ratio is the best of several turns, and the two sides take turns.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

import rlbayes as rb
from benchmarks.record import record

ENV, VECTORS, EPISODES, COPIES = "CartPole-v1", 256, 64, 4096
BALANCE = np.array([1.0, 5.0, 50.0, 15.0])  # the log-odds of pushing right, per unit of each input


def best_rates(*workers: Callable[[], float], turns: int = 9) -> list[float]:
    """For each worker, the most units of work that it did in a second."""
    rates = [0.0] * len(workers)
    for _ in range(turns):
        for i, work in enumerate(workers):
            started = time.perf_counter()
            rates[i] = max(rates[i], work() / (time.perf_counter() - started))
    return rates


def population(sign: int, hidden: int | None) -> tuple[Any, np.ndarray]:
    """A policy on unscaled observations, and 256 parameter vectors that balance or fall."""
    policy = rb.make_policy(ENV, "mlp" if hidden else "linear", hidden=hidden, ranges=[(-1, 1)] * 4)
    layer = np.zeros((5, hidden or 2))
    if hidden:
        layer[:4] = 0.1 * BALANCE[:, None] / policy.network.input_gain
        outer = np.zeros((hidden + 1, 2))
        outer[:-1, 1] = sign * 10 / hidden / policy.network.output_gain
        theta = np.append(layer, outer)
    else:
        layer[:4, 1] = sign * BALANCE
        theta = layer.ravel()
    return policy, theta + np.random.default_rng(0).normal(0, 0.02, (VECTORS, len(theta)))


def numpy_peer(policy: Any, parameters: np.ndarray) -> Callable[[], float]:
    """Gymnasium's NumPy vector CartPole under the same policies, with 16 copies for each."""
    env = gym.make_vec(ENV, COPIES, vectorization_mode="vector_entry_point")
    rng, net, theta = np.random.default_rng(0), policy.network, parameters.astype(np.float32)
    split = 5 * net.hidden
    first = theta[:, :split].reshape(VECTORS, 5, net.hidden) * np.float32(net.input_gain)
    last = theta[:, split:].reshape(VECTORS, -1, 2) * np.float32(net.output_gain)
    odds = last[..., 1:] - last[..., :1]

    def work() -> float:
        x = env.reset(seed=0)[0]
        for _ in range(200):
            x = np.ascontiguousarray(x).reshape(VECTORS, -1, 4)
            if net.hidden:
                x = np.tanh(x @ first[:, :4] + first[:, 4:])
            z = (x @ odds[:, :-1] + odds[:, -1:]).ravel()
            x = env.step((rng.random(COPIES, np.float32) * (1 + np.exp(z)) > 1).astype(int))[0]
        return 200 * COPIES

    return work


def compiled(sign: int, hidden: int | None) -> dict[str, float]:
    policy, parameters = population(sign, hidden)

    def ours(threads: int) -> Callable[[], float]:
        arguments: dict[str, Any] = {"episodes": EPISODES, "threads": threads}
        return lambda: int(rb.rollout(ENV, policy, parameters, **arguments).lengths.sum())

    one, two, peer = best_rates(ours(1), ours(2), numpy_peer(policy, parameters))
    return {
        "mean_episode_length": ours(1)() / (VECTORS * EPISODES),
        "million_steps_a_second": one / 1e6,
        "peer_million_steps_a_second": peer / 1e6,
        "ratio": one / peer,
        "gain_from_two_threads": two / one,
    }


def gymnasium_path(sign: int) -> dict[str, float]:
    """Time a step through rlbayes, against a step of 16 synchronous copies with fixed actions."""
    policy, parameters = population(sign, None)
    episodes = 64 if sign > 0 else 2048
    env = gym.make_vec(ENV, 16, vectorization_mode="sync")
    actions = np.random.default_rng(0).integers(2, size=(2000, 16))

    def ours() -> float:
        result = rb.rollout(lambda: gym.make(ENV), policy, parameters[0], episodes=episodes)
        return int(result.lengths.sum())

    def peer() -> float:
        env.reset(seed=0)
        for batch in actions:
            env.step(batch)
        return actions.size

    our_rate, peer_rate = best_rates(ours, peer, turns=5)
    return {"mean_episode_length": ours() / episodes, "time_ratio": peer_rate / our_rate}


def start_up(code: str) -> float:
    """Seconds from starting Python to its exit, with a warm cache."""
    command = [sys.executable, "-c", code]
    return 1 / best_rates(lambda: subprocess.run(command, check=True).returncode + 1, turns=5)[0]


def main() -> None:
    first_result = f"import rlbayes as rb; rb.train('mh', '{ENV}', iterations=10).history"
    with threadpool_limits(1):
        results = {
            "compiled": {
                "linear, balances": compiled(1, None),
                "linear, falls at once": compiled(-1, None),
                "32 hidden units, balances": compiled(1, 32),
            },
            "gymnasium": {"balances": gymnasium_path(1), "falls at once": gymnasium_path(-1)},
            "seconds": {
                "import rlbayes": start_up("import rlbayes"),
                "first CartPole result": start_up(first_result),
            },
        }
    record("engine", results)


if __name__ == "__main__":
    main()
