"""Our entrants in the race, at their defaults, and CMA-ES driving our engine."""

from typing import Any

import cma
import gymnasium as gym
import numpy as np

import rlbayes as rb
from benchmarks.judge import Actor, Judge
from benchmarks.record import package_version
from booktools.studies.race import MODEL_STEPS, TASKS, Check

COMPILED_STEPS = 10_000_000  # about a second's work on the compiled path
CMA_EPISODES = 8


def version(method: str) -> str:
    """The code that a result comes from."""
    return package_version() + (f", cma {cma.__version__}" if method == "cma" else "")


def _actor(policy: Any) -> Actor:
    return lambda observations: policy.predict(observations, deterministic=True)[0]


def _ours(name: str, task: str, env: Any, seed: int, budget: int) -> list[Check]:
    # A first run loads the compiled code, before the clock starts.
    rb.train(name, env, iterations=2, progress=False)
    judge = Judge(task)

    def watch(run: rb.Run) -> None:
        judge.watch(run.steps, _actor(run.policy))

    run = rb.train(name, env, steps=budget, seed=seed, callback=watch, progress=False)
    return judge.finish(run.steps, _actor(run.policy))


def _cma(task: str, seed: int, budget: int) -> list[Check]:
    """CMA-ES at its own defaults, with the policy and the spread that smc starts with."""
    policy = rb.make_policy(task, "mlp")
    rb.rollout(task, policy, episodes=1)
    judge = Judge(task)
    options = {"CMA_stds": rb.SMC().prior_sds(policy), "seed": seed + 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(policy.parameters, 1.0, options)
    rng, steps = np.random.default_rng(seed), 0
    while steps < budget:
        candidates, luck = search.ask(), int(rng.integers(2**63))
        result = rb.rollout(task, policy, candidates, episodes=CMA_EPISODES, seed=luck, threads=1)
        search.tell(candidates, (-result.returns.mean(axis=1)).tolist())
        steps += int(result.lengths.sum())
        actor = _actor(policy.with_parameters(search.mean))
        judge.watch(steps, actor)
    return judge.finish(steps, actor)


def run(method: str, task: str, seed: int) -> list[Check]:
    """Train one entrant, and return the judge's curve."""
    if method == "bac":  # through a function, so that it steps Gymnasium's own code, as PPO does
        return _ours(method, task, lambda: gym.make(task), seed, TASKS[task].steps)
    if method == "model-based":
        return _ours(method, task, lambda: gym.make(task), seed, MODEL_STEPS)
    if method == "cma":
        return _cma(task, seed, COMPILED_STEPS)
    return _ours(method, task, task, seed, COMPILED_STEPS)
