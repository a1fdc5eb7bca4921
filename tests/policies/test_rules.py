"""The user's own functions as policies, and the user's own metrics."""

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rlbayes as rb
from benchmarks.tasks import LostSales
from tests.stock import PRIORS, STOCK, fast_order, order
from tests.toys import MDP, AnySpaces, Ledger, Sign

PATHS = [(LostSales, order), (STOCK, order), (STOCK, fast_order)]


@pytest.mark.parametrize(("env", "function"), PATHS)
def test_a_rule_earns_what_dynamic_programming_says(env, function):
    from booktools.oracles import lost_sales

    exact = lost_sales.outcome(lost_sales.capped(19, 12), lost_sales.poisson())
    rule = rb.make_rule(env, function, PRIORS).with_parameters([19, 12])
    played = rb.evaluate(rule, env, episodes=200, metrics=["lost"])
    assert exact.value == pytest.approx(-314.5, abs=0.05)
    for found, mean in [(played.returns, exact.value), (played.metrics["lost"], exact.lost)]:
        assert found.shape == (200,)
        assert abs(found.mean() - mean) < 3.5 * stats.sem(found)


def test_python_and_numba_meet_the_same_luck_on_compiled_dynamics():
    slow, fast = (rb.make_rule(STOCK, function, PRIORS) for function in (order, fast_order))
    options = {"episodes": 5, "metrics": "lost"}
    first, second = (rb.rollout(STOCK, x, [[19, 6], [12, 3]], **options) for x in (slow, fast))
    np.testing.assert_array_equal(first.returns, second.returns)
    np.testing.assert_array_equal(first.metrics["lost"], second.metrics["lost"])
    plain = rb.evaluate(lambda seen: order([19, 6], seen), STOCK, episodes=5, trace=True)
    np.testing.assert_array_equal(plain.returns, first.returns[0])
    np.testing.assert_array_equal(
        plain.actions, fast.with_parameters({"cap": 6, "level": 19}).predict(plain.observations)[0]
    )


@pytest.mark.parametrize("compile_", [lambda f: f, numba.njit])
def test_a_continuous_action_is_in_the_environments_units_and_has_no_noise(compile_):
    torque = compile_(lambda theta, observation: theta[0])
    rule = rb.make_rule("Pendulum-v1", torque, {"torque": stats.norm()})
    for asked, taken in [(0.75, 0.75), (-9, -2)]:
        played = rb.evaluate(rule.with_parameters([asked]), "Pendulum-v1", episodes=1, trace=True)
        assert set(played.actions.flat) == {taken}


@pytest.mark.parametrize("env", [LostSales, STOCK])
@pytest.mark.parametrize("compile_", [lambda f: f, numba.njit])
def test_an_action_outside_the_space_is_an_error(env, compile_):
    rule = rb.make_rule(env, compile_(lambda theta, seen: theta[0] / theta[1]), PRIORS)
    for theta in ([13, 1], [11, 2], [-1, 1]):
        with pytest.raises(RuntimeError, match="not an action of Discrete"):
            rb.evaluate(rule.with_parameters(theta), env)


def test_a_numba_rule_may_not_read_past_its_parameters():
    rule = rb.make_rule(STOCK, numba.njit(lambda theta, seen: int(theta[2] > 0)), PRIORS)
    with pytest.raises(RuntimeError, match="the rule raised an error"):
        rb.evaluate(rule, STOCK)


def test_nested_observations_reach_a_rule_whole():
    seen = spaces.Dict(b=spaces.Discrete(3, start=5), a=spaces.Box(0, 1, (2, 2)))
    env = AnySpaces(seen, spaces.Discrete(3, start=5))
    rule = rb.make_rule(env, lambda theta, observation: observation["b"], {"x": stats.norm()})
    played = rb.evaluate(rule, env, episodes=4, trace=True)
    np.testing.assert_array_equal(played.actions, played.observations[:, -1])
    assert list(rule.probabilities({"a": np.zeros((2, 2)), "b": 7})) == [0, 0, 1]


@given(st.floats(0.01, 0.99), st.integers(0, 3))
def test_a_parameter_survives_the_way_to_the_samplers_and_back(share, which):
    prior = [stats.uniform(-3, 40), stats.lognorm(2), stats.poisson(4), stats.Normal(mu=9)][which]
    value = prior.icdf(share) if which == 3 else prior.ppf(share)
    rule = rb.make_rule(Sign, lambda theta, seen: 0, {"x": prior}).with_parameters([value])
    assert rule.standardised().natural().parameters == pytest.approx([value])


@pytest.mark.parametrize(
    ("function", "priors", "word"),
    [
        (lambda seen: 0, PRIORS, r"function of \(theta, observation\)"),
        (order, [stats.norm()], "must name each"),
        (order, {"level": (0, 40)}, "prior of level must be a SciPy"),
        (order, {"level": stats.uniform(40, -40)}, "start and a width"),
        (order, {"level": stats.norm([0, 1])}, "one number"),
    ],
)
def test_mistakes_in_a_rule(function, priors, word):
    with pytest.raises((TypeError, ValueError), match=word):
        rb.make_rule(LostSales, function, priors)


@pytest.mark.parametrize(
    "name", sorted(set(rb.algorithms.ALGORITHMS) - {"mh", "smc", "model-based"})
)
def test_methods_that_need_a_score_refuse_a_rule(name):
    ledger = Ledger(LostSales)
    with pytest.raises(ValueError, match="a rule does not have"):
        rb.train(name, ledger, policy=rb.make_rule(LostSales, order, PRIORS), steps=100)
    assert ledger.steps == 0


@pytest.mark.parametrize("name", ["mh", "smc"])
def test_a_rule_is_trained_saved_and_resumed_in_its_own_units(name, tmp_path):
    rule, path = rb.make_rule(STOCK, fast_order, PRIORS), tmp_path / "run.npz"
    run = rb.train(name, STOCK, policy=rule, iterations=100, test_every=50)
    assert rb.evaluate(run.policy, STOCK, episodes=2000).returns.mean() > -325
    assert ((run.draws >= 0) & (run.draws <= [40, 12])).all()
    run.save(path)
    resumed = rb.resume(rb.load(path, policy=rule), STOCK, iterations=3)
    whole = rb.train(name, STOCK, policy=rule, iterations=103)
    np.testing.assert_array_equal(resumed.draws, whole.draws)

    rb.load(path).save(path)
    bare = rb.load(path)
    np.testing.assert_allclose(bare.draws, run.draws)
    np.testing.assert_allclose(bare.test_policies[0].parameters, run.test_policies[0].parameters)
    with pytest.raises(ValueError, match="policy=rule"):
        rb.resume(bare, STOCK, iterations=1)
    with pytest.raises(ValueError, match="other priors"):
        rb.load(path, policy=rb.make_rule(STOCK, order, PRIORS | {"cap": stats.uniform(0, 10)}))


def test_a_start_that_the_prior_rules_out_is_refused():
    rule = rb.make_rule(STOCK, fast_order, PRIORS).with_parameters([50, 6])
    with pytest.raises(ValueError, match="prior of level rules out 50"):
        rb.train("smc", STOCK, policy=rule, iterations=1)


def test_workers_change_nothing_for_a_rule():
    rule = rb.make_rule(LostSales, order, PRIORS)
    method = rb.SMC(particles=8, final_episodes=2)
    one, two = (rb.train(method, LostSales, policy=rule, iterations=2, n_jobs=n) for n in (1, 2))
    np.testing.assert_array_equal(one.draws, two.draws)


def test_a_model_keeps_its_state_within_an_episode():
    class Counter:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            count = 0 if state is None else state + 1
            return np.array(count % 2 * deterministic), count

    played = rb.evaluate(Counter(), Sign, episodes=2, trace=True, deterministic=True)
    assert list(played.actions) == [0, 1, 0, 1, 0] * 2


@pytest.mark.parametrize("env", [Sign, "CartPole-v1"])
def test_a_baseline_meets_the_episodes_of_the_last_test(env):
    method, seed = rb.MetropolisHastings(), 4
    learned = rb.train(method, env, steps=3000, seed=seed).policy
    entries = {"mh": method, "same": lambda seen: learned.predict(seen, deterministic=True)[0]}
    table = rb.compare(entries, env, steps=3000, seeds=[seed, 5], test_deterministic=True)
    finals = rb.stats.final_returns(table)
    assert finals["mh"][0] == finals["same"][0]
    assert list(table.query("policy == 'fixed'")["steps"]) == [0, 0]
    line = rb.plot_comparison(table).lines[1]
    assert list(line.get_ydata()) == [finals["same"].mean()] * 2


def test_metrics_may_be_sparse_but_not_missing_or_nan():
    def reporting(info):
        return Ledger(fail_at=7, fault=lambda *outcome: (*outcome[:4], info))

    played = rb.evaluate(lambda seen: 0, reporting({"hit": True}), episodes=3, metrics=["hit"])
    assert list(played.metrics["hit"]) == [0, 1, 0]
    for info, word in [({"hti": 1}, "'hit'.*hti"), ({"hit": "a"}, "one number")]:
        with pytest.raises(ValueError, match=word):
            rb.evaluate(lambda seen: 0, reporting(info), episodes=3, metrics=["hit"])
    with pytest.raises(RuntimeError, match="was nan"):
        rb.evaluate(lambda seen: 0, reporting({"hit": np.nan}), episodes=3, metrics=["hit"])
    with pytest.raises(ValueError, match="CompiledEnv"):
        rb.evaluate(rb.make_policy(MDP), MDP, metrics=["hit"])
    assert gym.make(STOCK).unwrapped.info_rows == {"lost": 2}


@pytest.mark.parametrize("mean", [0.01, 5, 80, 3000])
def test_poisson_draws_invert_the_distribution(mean):
    keys = np.random.default_rng(0).integers(2**32, size=300, dtype=np.uint32)
    found = [rb.compiled.poisson(key, 2, mean) for key in keys]
    exact = stats.poisson(mean).ppf([rb.compiled.uniform(key, 2) for key in keys])
    np.testing.assert_array_equal(found, exact)
    assert (
        rb.compiled.poisson(keys[0], 0, 0.0),
        np.isnan(rb.compiled.poisson(keys[0], 0, -1.0)),
    ) == (0, True)


def test_categorical_draws_follow_their_weights():
    keys = np.random.default_rng(0).integers(2**32, size=4000, dtype=np.uint32)
    counts = np.bincount([rb.compiled.categorical(key, 0, (1.0, 0.0, 3.0)) for key in keys])
    assert counts / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert counts[1] == 0


@pytest.mark.parametrize(
    ("prior", "values"),
    [
        (stats.Binomial(n=12, p=0.6), [2, 7, 12]),
        (stats.hypergeom(20, 7, 12), [1, 4]),
        (stats.zipf(2), [1, 2, 500]),
        (stats.poisson(3e7), [3e7]),
        (stats.rv_discrete(values=([0.5, 2.5], [0.3, 0.7])), [0.5, 2.5]),
        (stats.halfcauchy(0, 5), [1e-3, 1e4]),
        (stats.exp(stats.Normal(mu=-20, sigma=3)), [1e-9]),
    ],
)
def test_a_search_can_start_from_any_value_of_its_prior(prior, values):
    rule = rb.make_rule(Sign, lambda theta, seen: 0, {"a": prior})
    for value in values:
        back = rule.with_parameters([value]).standardised().natural().parameters[0]
        assert back == pytest.approx(value, rel=1e-6)


def test_a_discrete_power_law_is_drawn_from_or_refused():
    rule = rb.make_rule(Sign, lambda theta, seen: 0, {"a": stats.zipf(2)}).standardised()
    draws = rule.in_units(np.append(np.random.default_rng(0).normal(size=20_000), 9)[:, None])
    shares = [(draws == k).mean() for k in (1, 2, 3)]
    np.testing.assert_allclose(shares, 6 / (np.pi * np.arange(1, 4)) ** 2, atol=0.01)
    with pytest.raises(ValueError, match="continuous"):
        rb.make_rule(Sign, lambda theta, seen: 0, {"a": stats.zipf(1.1)})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_tail_that_overflows_is_named():
    with pytest.raises(ValueError, match="less vague"):
        rb.make_rule(Sign, lambda theta, seen: 0, {"a": stats.invgamma(0.001, scale=0.001)})


@pytest.mark.filterwarnings("ignore")
def test_a_parameter_may_be_tiny_and_have_any_name():
    names = ["chain", "draw", "m/s", "draw_", "x[0] $"]
    rule = rb.make_rule(Sign, lambda theta, seen: 0, dict.fromkeys(names, stats.uniform(0, 1e-9)))
    posterior = rb.sample_posterior(Sign, policy=rule, temperature=1, steps=2000, draws=50)
    table = posterior.diagnostics()
    assert list(table.index) == names
    np.testing.assert_allclose(table["mean"], posterior.to_frame().mean())
    assert len(posterior.to_arviz().posterior.data_vars) == 5


class Model:
    """What rlbayes uses of a Stable-Baselines3 model, and of its VecNormalize."""

    observation_space, action_space = Sign().observation_space, Sign.action_space
    _last_original_obs = np.zeros(1)

    def get_vec_normalize_env(self):
        return self

    def normalize_obs(self, observation):
        return observation - 300

    def predict(self, observation, deterministic):
        return int(observation[0] > 0), None


def test_a_model_is_played_through_its_normaliser_or_refused():
    assert rb.evaluate(Model(), Sign(offset=300)).returns.mean() == 5
    with pytest.raises(ValueError, match="made for"):
        rb.evaluate(Model(), "CartPole-v1")
    parted = Model()
    parted.get_vec_normalize_env = lambda: None
    with pytest.raises(ValueError, match="VecNormalize"):
        rb.evaluate(parted, Sign)


def test_an_off_policy_model_is_not_taken_for_one_that_lost_its_normaliser():
    model = Model()
    model.replay_buffer, model.get_vec_normalize_env = None, lambda: None
    model.normalize_obs = None
    assert rb.evaluate(model, Sign, deterministic=True).returns.mean() == 5
