"""Our entrants in the race, at their defaults, and CMA-ES driving our engine."""

from collections.abc import Iterator
from typing import Any

import cma
import gymnasium as gym
import numpy as np

import rlbayes as rb
from benchmarks.judge import SLOW_TASKS, Actor, Judge

Progress = Iterator[tuple[int, Any]]  # the steps so far, and the policy that they have bought
# On the slow tasks, these take less CPU time than PPO's recipes do.
BUDGETS = {"LunarLander-v3": 6_000_000, "Swimmer-v4": 1_000_000}
CMA_EPISODES = 8


def _ours(name: str, env: Any, seed: int, budget: int) -> Progress:
    """Train in legs that end at the judge's checks. A resumed run equals an unbroken one."""
    run = rb.train(name, env, policy="mlp", steps=2000, seed=seed, progress=False)
    while True:
        yield run.steps, run.policy
        if run.steps >= budget:
            return
        run = rb.resume(run, env, steps=min(run.steps // 4 + 1, budget - run.steps), progress=False)


def _cma(task: str, seed: int, budget: int) -> Progress:
    """CMA-ES at its own defaults, with the policy and the spread that smc starts with."""
    policy = rb.make_policy(task, "mlp")
    options = {"CMA_stds": rb.SMC().spread(policy), "seed": seed + 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(policy.parameters, 1.0, options)
    rng, steps = np.random.default_rng(seed), 0
    while steps < budget:
        candidates, luck = search.ask(), int(rng.integers(2**63))
        result = rb.rollout(task, policy, candidates, episodes=CMA_EPISODES, seed=luck)
        search.tell(candidates, (-result.returns.mean(axis=1)).tolist())
        steps += int(result.lengths.sum())
        yield steps, policy.with_parameters(search.mean)


def _actor(policy: Any) -> Actor:
    return lambda observations: policy.predict(observations, deterministic=True)[0]


def run(method: str, task: str, seed: int) -> dict[str, Any]:
    """Train one entrant, and return the judge's record.

    "smc-gymnasium" is smc without the compiled engine. It runs only long enough to be timed.
    """
    name, is_plain = method.removesuffix("-gymnasium"), method.endswith("-gymnasium")
    env = (lambda: gym.make(task)) if is_plain else task
    budget = 300_000 if is_plain else BUDGETS.get(task, 20_000_000)
    entrant = _cma(task, seed, budget) if name == "cma" else _ours(name, env, seed, budget)

    # Load the compiled code, for both paths, before the clock starts.
    warm_up = "CartPole-v1" if task in SLOW_TASKS else task
    for each in (warm_up, gym.make(warm_up, max_episode_steps=2)):
        rb.train("reinforce" if name == "cma" else name, each, policy="mlp", iterations=1)
    judge = Judge(task)
    for steps, policy in entrant:
        judge.watch(steps, _actor(policy))
    return judge.finish(steps, _actor(policy))
