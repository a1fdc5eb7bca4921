"""A learned model against the truth, and as an environment."""

import pickle
import warnings
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import rlbayes as rb
from booktools.oracles.plants import TANK, TANK_PRIORS, Heater, pump
from rlbayes.models.fit import FreeRun, inputs
from rlbayes.models.logs import Log
from rlbayes.models.regression import Regression, predict
from tests.models.test_logs import fit, heater

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEAT = gym.spaces.Box(0, 100, (1,))


def logged(env, episodes, seed=0, policy=None):
    return rb.evaluate(policy or rb.make_policy(env), env, episodes=episodes, seed=seed, trace=True)


@pytest.fixture(scope="module")
def model():
    return rb.fit_model(logged(TANK, 20))


@pytest.fixture(scope="module")
def rule():
    return rb.make_rule(TANK, pump, TANK_PRIORS).with_parameters([55, 150])


def test_the_regressions_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    regression = Regression(np.column_stack([rng.normal(size=(9, 4)), np.ones(9)]), 3, 2, rng)
    weights = regression.weights = rng.normal(size=len(regression.weights))
    predicted, *layers = regression._forward(weights)
    moved = [regression._forward(weights + 1e-6 * unit)[0] for unit in np.eye(len(weights))]
    expected = (np.array(moved) - predicted).T / 1e-6
    assert regression._jacobian(*layers, np.ones(9)) == pytest.approx(expected, abs=1e-4)
    assert predict(regression.table(5, 4)[None], regression.x)[:, 0] == pytest.approx(predicted)


@pytest.mark.parametrize(("env", "episodes"), [("Pendulum-v1", 2), (Heater, 5)])
def test_the_kernel_steps_as_the_regressions_predict(env, episodes):
    played = logged(env, episodes)
    with warnings.catch_warnings(action="ignore"):
        found, log = rb.fit_model(played).fit.dynamics, Log.of(played, played.actions)
    run, size = FreeRun(found._replace(noise=0 * found.noise), np.array([3])), len(found.stride)
    run.begin(log, np.array([40]))
    for row in range(40, 45):
        x = inputs(found, log, np.array([row]), found.history)
        change = predict(found.weights[3], found.features(x))[0, :size] * found.stride
        expected = log.observations[row] + change * found.scale[:size]
        log.observations[row + 1] = run.step(log.actions[row, None])[0]
        assert log.observations[row + 1] == pytest.approx(expected, abs=1e-3)


def test_it_chooses_its_history_and_its_form():
    with warnings.catch_warnings(action="ignore"):
        hidden, bent = rb.fit_model(logged(Heater, 6)), rb.fit_model(logged("Pendulum-v1", 3))
    plain = fit(heater(300))
    assert (plain.history, plain.fit.is_linear) == (1, True)
    assert (hidden.history > 1, hidden.fit.is_linear) == (True, True)
    assert (bent.history, bent.fit.is_linear) == (1, False)
    assert "nothing changes" in str(plain) and f"{plain.fit.errors[-1, 0]:.3g}" in repr(plain)


def test_intervals_hold_the_truth_and_narrow_with_data(rule):
    truth, widths = rb.evaluate(rule, TANK, episodes=20_000).returns.mean(), {}
    for episodes in (4, 20):
        found = [rb.fit_model(logged(TANK, episodes, seed)).value(rule) for seed in range(6)]
        assert sum(low < truth < high for _, low, high in found) >= 5
        widths[episodes] = np.median([high - low for _, low, high in found]) / abs(truth)
    assert widths[20] < min(0.7 * widths[4], 0.3)


@given(st.floats(-4, 4), st.floats(-100, 100), st.floats(-4, 4), st.floats(-6, 6))
@settings(max_examples=4)
def test_units_do_not_matter(seen, offset, taken, paid):
    def value(seen, offset, taken, paid):
        table = heater()
        table = table.assign(T=(table["T"] + offset) * seen, heat=table["heat"] * taken)
        model = fit(table.assign(gain=table["gain"] * paid), horizon=20)
        control = lambda x: [taken * (500 - 10 * (x[0] / seen - offset))]  # noqa: E731
        return rb.evaluate(control, model).returns.mean() / paid

    with warnings.catch_warnings(action="ignore"):
        expected = value(1, 0, 1, 1)
        assert value(10**seen, offset, 10**taken, 10**paid) == pytest.approx(expected, rel=0.03)


def test_a_rules_posterior_is_near_the_exact_one(model, rule):
    axes = [prior.ppf((np.arange(30) + 0.5) / 30) for prior in TANK_PRIORS.values()]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    mass = softmax(rb.rollout(TANK, rule, grid, episodes=200).returns.mean(axis=1) / 0.5)
    sd = np.sqrt(mass @ (grid - mass @ grid) ** 2)
    options = {"temperature": 0.5, "method": "surrogate"}
    draws = rb.sample_posterior(model, policy=rule, **options).draws.reshape(-1, 2)
    assert abs((draws.mean(axis=0) - mass @ grid) / sd).max() < 0.25


def test_noise_is_where_it_was_and_keeps_its_skew():
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, 3000)
    jumps = np.where(push > 0.5, rng.exponential(size=3000), 0)
    table = pd.DataFrame({"x": np.roll(push + jumps, 1), "push": push})
    model = rb.fit_model(table, "x", "push", "x", horizon=1)
    quiet, noisy = (logged(model, 1000, policy=lambda _, u=u: [u]) for u in (-0.5, 0.8))
    assert quiet.last_observations.std() < 0.1
    jumps = noisy.last_observations - 0.8
    assert (jumps.mean(), np.median(jumps)) == pytest.approx((1, np.log(2)), abs=0.15)


def test_episodes_end_as_the_logs_did():
    policy = rb.make_policy("CartPole-v1")
    model = rb.fit_model(logged("CartPole-v1", 50), horizon=500)
    real, ours = (rb.evaluate(policy, env, episodes=2000) for env in ("CartPole-v1", model))
    assert ours.returns.mean() == pytest.approx(real.returns.mean(), rel=0.1)
    assert ours.terminated.mean() > 0.99


@pytest.mark.parametrize("usual", [lambda x: [55], lambda x: [55 + 60 * (1.2 - x[0])]])
@pytest.mark.filterwarnings("ignore:The model predicts poorly")
def test_a_log_that_cannot_show_what_the_actions_do_says_so(usual, rule):
    with pytest.warns(rb.ModelWarning, match="cannot show what the actions do"):
        model = rb.fit_model(logged(TANK, 20, policy=usual))
    with pytest.warns(rb.ModelWarning, match="leaves the data"):
        model.value(rule)
    _, low, high = model.value(usual)  # what was logged is known well
    assert low < rb.evaluate(usual, TANK, episodes=300).returns.mean() < high


def test_a_policy_that_leaves_the_data_is_told_so():
    model = fit(heater(), action_space=HEAT)
    with pytest.warns(rb.ModelWarning, match="leaves the data"):
        model.value(lambda _: [100])
    hot = rb.fit_model(heater(), "T", "heat", "T", episode="run")
    with pytest.warns(rb.ModelWarning, match="leaves the data"):
        rb.train("smc", hot, steps=300_000)
    with pytest.warns(rb.ModelWarning, match="leaves the data"):  # and is not clipped in silence
        fit(heater()).value(lambda x: [50 + 300 * np.sign(45 - x[0])])


@pytest.mark.parametrize("shape", [np.cumsum, np.asarray])
def test_a_model_that_predicts_poorly_says_so(shape):
    noises = np.random.default_rng(0).normal(size=(6, 800))
    with pytest.warns(rb.ModelWarning, match="predicts poorly") as said:
        for noise in noises:
            fit(heater(400).assign(T=shape(noise)))
    assert len(said) >= 5  # a random walk may drift, and so be foreseen by chance


def squared(observation, action):
    return -((observation[0] - 45) ** 2) - 0.01 * action[0]


@pytest.mark.parametrize("reward", [squared, lambda *x: {"cost": squared(*x), 0: ""}["cost"]])
def test_a_reward_function_is_paid_exactly_compiled_or_not(reward, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as said:
        model = rb.fit_model(heater(), "T", "heat", reward, episode="run", horizon=10)
    assert model.is_compiled == (reward is squared) == (not said)
    played = logged(model, 3)
    expected = list(map(squared, played.observations, played.actions))
    assert played.rewards == pytest.approx(expected, rel=1e-5)
    model.save(tmp_path / "model.npz")
    assert logged(rb.load(tmp_path / "model.npz", reward=reward), 3).returns == pytest.approx(
        played.returns
    )
    with pytest.raises(ValueError, match="pass the function again"):
        logged(rb.load(tmp_path / "model.npz"), 1)


def test_a_reward_function_is_taken_as_it_now_stands():
    target = np.array([45.0])
    model = rb.fit_model(heater(), "T", "heat", lambda x, _: -abs(x[0] - target[0]), horizon=1)
    before, target[0] = logged(model, 1).returns[0], 50
    assert (before, logged(model, 1).returns[0]) == pytest.approx((-15, -20), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*(symmetric|render modes)")
def test_it_is_an_environment_on_both_paths(model, rule, tmp_path):
    check_env(model)
    model.save(tmp_path / "model.npz")
    slow = rb.make_rule(model, pump.py_func, TANK_PRIORS).with_parameters(rule.parameters)
    expected = rb.evaluate(rule, model, episodes=5).returns
    for policy, env in [
        (slow, model),
        (rule, rb.load(tmp_path / "model.npz")),
        (rule, pickle.loads(pickle.dumps(model))),
    ]:
        assert rb.evaluate(policy, env, episodes=5).returns == pytest.approx(expected, rel=1e-5)
    model.reset(seed=0)
    assert [model.step(np.float32([50]))[3] for _ in range(50)] == [False] * 49 + [True]


def test_a_policy_trained_in_it_works_in_the_world_and_resumes_only_there(model, rule):
    run = rb.resume(rb.train("bac", model, steps=20_000), model, steps=10_000)
    assert "compiled" in repr(run)
    assert rb.evaluate(run.policy, TANK).returns.mean() > rb.evaluate(rule, TANK).returns.mean() - 1
    with pytest.raises(ValueError, match="another task"):
        rb.resume(run, rb.fit_model(logged(TANK, 20, seed=1)), steps=1000)


@pytest.mark.filterwarnings("error::UserWarning", "ignore::rlbayes.TrainingWarning")
def test_workers_give_the_serial_result(model):
    options = {"seeds": 2, "iterations": 3}
    one, two = (rb.compare(["reinforce"], model, n_jobs=n, **options) for n in (1, 2))
    assert list(one["test_return"]) == list(two["test_return"])


def test_a_saved_model_still_opens():
    model, table = rb.load(FIXTURES / "model-3.npz"), heater(seed=1)
    assert (model.forecast(table)["T"] - table["T"]).abs().mean() < 0.3
    hold = rb.make_rule(model, numba.njit(lambda theta, x: theta), {"u": TANK_PRIORS["base"]})
    assert model.value(hold.with_parameters([50])).value == pytest.approx(-165, rel=0.15)
