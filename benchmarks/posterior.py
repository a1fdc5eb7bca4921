"""How right the surrogate is: `python -m benchmarks.posterior [part ...]`.

Its defaults were chosen on other seeds than these, and on the tests' problems.
Each part replaces its own stored figures, so each row names its processor.
"""

import json
import sys
import time
import warnings
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import stats

import rlbayes as rb
from benchmarks import problems
from benchmarks.record import processor, record
from benchmarks.tasks import LostSales
from booktools.oracles import lost_sales
from booktools.studies.protocols import BENCHMARKS

CONTROL = {"CartPole-v1": 44, "Acrobot-v1": 20}  # and their temperatures
SEEDS, PROBLEMS, SIZES = range(40, 50), range(1000, 1200), (2, 4, 8, 16, 32, 64)
ENTRANTS: dict[str, Any] = {
    "runs": ({"steps": 4_000_000}, SEEDS),
    "runs with more draws": ({"steps": 4_000_000, "draws": 4000}, SEEDS),
    "exact runs": ({"method": "mh"}, SEEDS[:4]),
}
# Episodes for each unit of 1 + an episode's variance in J/T. The last is ample.
FUNDING = 30, 300, 3000, 30_000


def _sample(**arguments: Any) -> tuple[rb.Posterior, dict[str, Any]]:
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        posterior = rb.sample_posterior(**arguments, progress=False)
    seconds = round(time.process_time() - started, 1)
    row = {"steps": posterior.steps, "seconds": seconds, "processor": processor()}
    error = round(posterior.error, 3) if posterior.error and posterior.error < np.inf else None
    return posterior, row | {"warned": bool(posterior.warnings), "reported error": error}


def _errors(table: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> dict[str, float]:
    miss, spread = abs(table.mean(axis=0) - mean), abs(table.std(axis=0) / sd - 1)
    found = {"mean": miss.max(), "mean in sds": (miss / sd).max(), "sd": spread.max()}
    return {name: round(float(value), 4) for name, value in found.items()}


def _against_chains(
    env: str, seed: int, states: np.ndarray, exact: np.ndarray, **options: Any
) -> dict[str, Any]:
    posterior, row = _sample(env=env, temperature=CONTROL[env], seed=seed, **options)
    return row | _errors(posterior.probabilities(states), exact.mean(axis=0), exact.std(axis=0))


def control() -> dict[str, Any]:
    """Linear policies against 20,000 exact draws, at 100 of the states that those visit.

    Other exact chains take the same test, to show how much of an error is Monte Carlo error.
    """
    results = {}
    for env, temperature in CONTROL.items():
        chains = rb.sample_posterior(env, temperature=temperature, draws=5000, n_jobs=-1, seed=100)
        policies = map(chains.template.with_parameters, chains.draws[:, ::200].reshape(100, -1))
        rng, states = np.random.default_rng(0), []
        for seed, policy in enumerate(policies):
            played = rb.evaluate(policy, env, episodes=1, seed=seed, trace=True)
            states.append(rng.choice(played.observations))
        exact = np.array(states), chains.probabilities(np.array(states))
        results[env] = {"exact steps": chains.steps}
        for name, (options, seeds) in ENTRANTS.items():
            jobs = (delayed(_against_chains)(env, seed, *exact, **options) for seed in seeds)
            results[env][name] = Parallel(-1)(jobs)
    return results


def _order(theta: np.ndarray, observation: np.ndarray) -> int:
    level, cap = theta.tolist()
    stock, due = observation.tolist()
    return min(max(round(level - stock - due), 0), round(cap))


def _base_stock(seed: int) -> dict[str, Any]:
    rule = rb.make_rule(
        LostSales, _order, {"level": stats.uniform(0, 40), "cap": stats.uniform(0, 12)}
    )
    posterior, row = _sample(env=LostSales, policy=rule, temperature=3, seed=seed)
    exact = lost_sales.moments(lost_sales.capped_outcomes()[0], 3)
    env, theta, started = LostSales(), np.array([19.0, 6.0]), time.process_time()
    for episode in range(1000):
        observation, _ = env.reset(seed=episode)
        for _ in range(lost_sales.DAYS):
            observation = env.step(_order(theta, observation))[0]
    bare = (time.process_time() - started) * posterior.steps / (1000 * lost_sales.DAYS)
    return row | {"bare seconds": round(bare, 1)} | _errors(posterior.to_frame().to_numpy(), *exact)


def base_stock() -> list[dict[str, Any]]:
    """The capped rule through Python, beside the time of as many steps in a bare loop."""
    return list(Parallel(-1)(delayed(_base_stock)(seed) for seed in SEEDS[:5]))


def _seeded_problem(seed: int) -> dict[str, Any]:
    family = problems.FAMILIES[seed % len(problems.FAMILIES)]
    problem, funding = family(np.random.default_rng(seed)), FUNDING[seed % len(FUNDING)]
    env, kwargs = problem.arguments["env"], problem.arguments["env_kwargs"]
    policy = problem.arguments.get("policy") or rb.make_policy(env, env_kwargs=kwargs)
    played = rb.evaluate(policy, env, env_kwargs=kwargs, episodes=100_000)
    noise = played.returns.var() / problem.arguments["temperature"] ** 2
    steps = int(max(funding * (1 + noise), 100) * played.lengths.mean())
    posterior, row = _sample(**problem.arguments, steps=steps, seed=seed)
    errors = _errors(problem.read(posterior), problem.mean, problem.sd)
    return {"family": family.__name__, "funding": funding} | row | errors


def seeded() -> list[dict[str, Any]]:
    """Five families of problems, each under budgets from starved to ample."""
    return list(Parallel(-1, batch_size=1)(map(delayed(_seeded_problem), PROBLEMS)))


def _bowl(size: int) -> dict[str, Any]:
    problem = problems.bowl(size)
    posterior, row = _sample(**problem.arguments, steps=1_000_000)
    return {"parameters": size} | row | _errors(problem.read(posterior), problem.mean, problem.sd)


def sizes() -> list[dict[str, Any]]:
    """One-step episodes on a bowl, with at most a million of them."""
    return list(Parallel(-1, batch_size=1)(map(delayed(_bowl), SIZES[::-1])))[::-1]


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (control, base_stock, seeded, sizes)}
    if unknown := set(names) - set(parts):
        sys.exit(f"Unknown parts {sorted(unknown)}. Choose from {list(parts)}.")
    file = BENCHMARKS / "posterior.json"
    for name in names or parts:
        found = parts[name]()
        stored = json.loads(file.read_text())["results"] if file.exists() else {}
        record("posterior", stored | {name: found})


if __name__ == "__main__":
    main(sys.argv[1:])
