"""The learner that collects its own log."""

import warnings
from functools import partial

import gymnasium as gym
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import rlbayes as rb
from benchmarks.tasks import LostSales
from booktools.oracles.plants import TANK, TANK_PRIORS, Linear, pump, tank
from tests.toys import Ledger, as_function, brief

QUICK = brief("model-based")
SILENT = pytest.mark.filterwarnings("error::rlbayes.TrainingWarning")


def score(policy, env, episodes=200):
    return rb.evaluate(policy, env, episodes=episodes).returns.mean()


class Stubborn(gym.Wrapper):
    """It cannot be reset in the middle of an episode."""

    is_busy = False

    def reset(self, **options):
        if self.is_busy:
            raise RuntimeError("Finish the batch first.")
        return super().reset(**options)

    def step(self, action):
        outcome = super().step(action)
        self.is_busy = not any(outcome[2:4])
        return outcome


@pytest.mark.parametrize("make", [LostSales, lambda: Stubborn(LostSales())])
@given(st.integers(51, 400))
@settings(max_examples=5)
def test_it_takes_exactly_its_steps(make, steps):
    ledger = Ledger(make)
    run = rb.train(QUICK, ledger, steps=steps)
    assert run.steps == ledger.steps
    assert run.steps == steps or (make is not LostSales and run.steps == steps - 1)


@SILENT
def test_it_balances_cartpole_from_300_steps_and_its_model_knows(tmp_path):
    run = rb.train("model-based", as_function("CartPole-v1"), steps=300)
    assert run.steps == 300
    assert score(run.policy, "CartPole-v1") > 475
    run.save(tmp_path / "run.npz")
    with warnings.catch_warnings(action="ignore"):
        value, again = (x.model.value(x.policy) for x in (run, rb.load(tmp_path / "run.npz")))
    assert value == again
    assert value.high > 475
    assert rb.resume(run, as_function("CartPole-v1"), steps=30).steps == 330


@pytest.mark.parametrize("function", [pump, pump.py_func])
@SILENT
def test_it_tunes_a_rule_and_finds_the_time_limit(function):
    def env():
        return gym.wrappers.TimeLimit(tank(), 30)

    rule = rb.make_rule(env, function, TANK_PRIORS)
    run = rb.train(rb.ModelBased(search_steps=1_000_000), env, policy=rule, steps=300)
    best = rb.train("smc", TANK, policy=rb.make_rule(TANK, pump, TANK_PRIORS), steps=10**6).policy
    assert score(run.policy, TANK) > score(best, TANK) - 0.3
    assert run.model.horizon == 30


def test_a_trained_start_is_not_lost():
    good = rb.train("smc", "Acrobot-v1", steps=3_000_000).policy
    for steps in (150, 700):
        with pytest.warns(rb.TrainingWarning):
            run = rb.train(QUICK, "Acrobot-v1", policy=good, steps=steps)
        assert score(run.policy, "Acrobot-v1") > score(good, "Acrobot-v1") - 8


def test_a_poor_start_is_improved():
    start = rb.make_rule(TANK, pump, TANK_PRIORS).with_parameters([30, 20])
    run = rb.train(rb.ModelBased(search_steps=500_000), TANK, policy=start, steps=400)
    assert score(run.policy, TANK) > -12 > 2 * score(start, TANK)


def test_where_its_model_fails_it_names_bac():
    with pytest.warns(rb.TrainingWarning, match='"bac"'):
        rb.train(QUICK, "Taxi-v4", steps=600, env_kwargs={"max_episode_steps": 20})
    wide = gym.spaces.Box(-1, 1, (40,))
    env = gym.wrappers.TransformObservation(LostSales(), lambda _: np.zeros(40, "f"), wide)
    with pytest.raises(ValueError, match=r'at most 32.*"bac"'):
        rb.train("model-based", env, steps=1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "target"),
    [("Pendulum-v1", 1000, -300), ("MountainCarContinuous-v0", 3000, 90)],
)
def test_it_learns_what_takes_a_nonlinear_model_or_exploring(env, steps, target):
    """Pendulum's bound only asks for a swing-up: about a third of the seeds end below -200."""
    runs = [rb.train("model-based", env, steps=steps, seed=seed) for seed in range(3)]
    assert np.median([score(run.policy, env) for run in runs]) > target


@pytest.mark.slow
@SILENT
def test_it_comes_near_the_regulator_of_an_unstable_plant_with_wide_bounds():
    env = partial(Linear, 7, room=100)
    run = rb.train("model-based", env, steps=1500)
    assert score(run.policy, env) > 1.25 * score(env().optimal, env)


class Store(gym.Env):
    """Under an order-up-to rule, the order gives the stock away."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(0, 20, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.stock, self.t = self.stock + action[0] - self.np_random.poisson(5), self.t + 1
        return np.float32([self.stock]), -abs(self.stock - 10), False, self.t == 50, {}


@pytest.mark.parametrize("seed", range(3))
def test_a_rules_own_episodes_do_not_mislead_it(seed):
    order = numba.njit(lambda theta, stock: theta - stock)
    rule = rb.make_rule(Store, order, {"level": stats.uniform(0, 40)})
    run = rb.train(rb.ModelBased(search_steps=300_000), Store, policy=rule, steps=600, seed=seed)
    assert run.policy.parameters[0] == pytest.approx(15, abs=1.5)


def test_a_model_looks_no_further_than_any_episode_has_gone():
    run = rb.train(QUICK, Store, steps=60)
    assert run.model.horizon < 50
