import dataclasses
import inspect

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlbayes as rb
from rlbayes.algorithms import ALGORITHMS, buffer, mh
from rlbayes.algorithms.base import settings
from rlbayes.algorithms.smc import inverse_temperature, resample
from rlbayes.rollouts.source import Source
from rlbayes.sampling.target import penalised
from tests.toys import MDP, Ledger, Sign, as_function, brief

BUDGETS = {"smc": 15_000, "mh": 15_000, "off-policy-mh": 12_000, "model-based": 300}
RETURNS = {  # the least and the most that twelve steps can earn
    "Blackjack-v1": (-1, 1),
    "FrozenLake-v1": (0, 1),
    "Taxi-v4": (-120, 20),
    "Acrobot-v1": (-12.001, -11.999),
    "Pendulum-v1": (-196, 0),
    "MountainCarContinuous-v0": (-1.2, 0),
}


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("units", [(1e-4, 1e5, 1e6), (1e4, 0.0, 1e-6)])
def test_defaults_learn_at_any_scale_and_count_every_step(name, units):
    ledger = Ledger(lambda: Sign(*units))
    run = rb.train(name, ledger, steps=BUDGETS.get(name, 4000))
    assert run.journal.position.spent[1:3] == (run.steps, ledger.resets)
    assert run.steps == ledger.steps
    assert (
        rb.evaluate(run.policy, ledger.make, episodes=200).returns.mean() > 3.5 * units[2]
    )  # chance: 2.5


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("env", RETURNS)
@pytest.mark.filterwarnings("ignore:.*action_mask")
def test_runs_on_gymnasiums_environments(name, env):
    small = {
        "smc": rb.SMC(particles=4, episodes=1, final_episodes=2),
        "mh": rb.MetropolisHastings(episodes=2),
    }
    kwargs = {"max_episode_steps": 12}
    run = rb.train(small.get(name, brief(name)), env, iterations=2, env_kwargs=kwargs)
    assert np.isfinite(run.history.to_numpy(float)).all()
    assert np.isfinite(run.policy.parameters).all()
    low, high = RETURNS[env]
    whole = run.history[run.history["length"] == 12] if "length" in run.history else run.history
    assert whole["mean_return"].between(low, high).all()
    assert run.history["episodes"].iloc[-1] <= run.steps <= 12 * run.history["episodes"].iloc[-1]

    # The policy earns in a plain Gymnasium loop exactly what `evaluate` reports for that seed.
    seeds = []
    own = gym.make(env, **kwargs)
    own.reset = lambda seed, reset=own.reset: seeds.append(seed) or reset(seed=seed)
    reported = rb.evaluate(run.policy, own, episodes=1, deterministic=True).returns[0]
    observation, total, is_over = own.reset(seeds[0])[0], 0, False
    while not is_over:
        action = run.policy.predict(observation, deterministic=True)[0]
        observation, reward, *ends, _ = own.step(action)
        total, is_over = total + reward, any(ends)
    assert total == pytest.approx(reported, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_help_shows_each_setting_with_its_default(kind):
    unused = settings(type("Unused", (kind,), {}))
    shown = {name: each.default for name, each in inspect.signature(unused).parameters.items()}
    assert shown == dataclasses.asdict(kind())


@pytest.mark.parametrize(
    ("growth", "factors"), [(1, [1, 1, 1, 1, 1]), (3, [1, 2, 3, 3, 3]), (8, [1, 2, 4, 8, 8])]
)
def test_smc_doubles_its_episodes_every_two_half_lives(growth, factors):
    method = rb.SMC(particles=10, episodes=3, final_episodes=5, half_life=0.5, growth=growth)
    history = rb.train(method, MDP, iterations=5).history
    assert list(np.diff(history["episodes"], prepend=0)) == [(30 + 4 * 5) * k for k in factors]


@pytest.mark.parametrize(
    ("env", "kind", "scale_layers", "first", "last"),
    [
        ("CartPole-v1", "mlp", True, 0.6, 20),
        ("Pendulum-v1", "mlp", True, 0.6, 2),
        ("CartPole-v1", "mlp", False, 2, 2),
        ("CartPole-v1", "linear", True, 2, 2),
    ],
)
def test_smcs_moves_keep_its_prior_when_nearly_all_survive(env, kind, scale_layers, first, last):
    method = rb.SMC(particles=2000, prior_scale=2, keep=0.9999, scale_layers=scale_layers)
    run = rb.train(method, env, policy=kind, iterations=5, env_kwargs={"max_episode_steps": 1})
    assert run.draws.std(axis=0)[[0, -1]] == pytest.approx([first, last], rel=0.1)


def test_mh_solves_cartpole_in_gymnasiums_own_environment():
    policy = rb.train("mh", "CartPole-v1", steps=2_000_000).policy
    assert rb.evaluate(policy, as_function("CartPole-v1"), episodes=30).returns.mean() >= 475


@pytest.mark.parametrize(
    ("gain", "temperature", "prior", "rule", "chance"),
    [
        (0.1, 1, -2, "printed", 1),
        (0.1, 1, -2, "metropolis", np.exp(-1.9)),
        (-0.1, 0.2, -0.5, "printed", np.exp(-1)),
        (-1e-9, 0.0, 5, "printed", 0),
        (0, 0.0, -1, "printed", np.exp(-1)),
        (-1e6, 1e-300, 0, "metropolis", 0),
    ],
)
def test_accept_rules(gain, temperature, prior, rule, chance):
    class Fixed(rb.MetropolisHastings):
        def _propose(self, theta, rng):
            return np.array([np.sqrt(50 - 2 * prior), 0])

        def _estimates(self, *_):
            return mh.Measurement(0, 0), mh.Measurement(gain, gain), 16

    method, rng = Fixed(rule=rule, prior_scale=1), np.random.default_rng(0)
    state = mh.ChainState(np.array([np.sqrt(50), 0]), 0, 0, temperature, 16)
    found = np.mean([method.step(state, None, None, rng)[1]["accepted"] for _ in range(10_000)])
    assert found == pytest.approx(chance, abs=0.015)


def test_the_penalty_restores_detailed_balance():
    noise = np.random.default_rng(0).normal(0, 4, (200_000, 16))
    up, down = (np.exp(np.minimum(penalised(noise + delta), 0)).mean() for delta in (1, -1))
    assert np.log(up / down) == pytest.approx(1, abs=0.015)


def test_algorithm_1_as_printed_keeps_its_estimate_and_every_theta():
    printed = rb.MetropolisHastings(
        proposal_scale=0.5,
        temperature=1,
        cooling=0.5,
        episodes=8,
        estimate="stored",
        random_start=True,
    )
    run = rb.train(printed, MDP, iterations=1200)  # the temperature underflows to 0
    history, moved = run.history, (np.diff(run.draws, axis=0) != 0).any(axis=1)
    assert run.draws.shape == (1201, 40)
    assert run.steps == 8 * 1201
    assert run.draws[0].std() == pytest.approx(0.5, abs=0.15)
    np.testing.assert_array_equal(moved, history["accepted"])
    np.testing.assert_allclose(history["temperature"][:50], 0.5 ** np.arange(50))
    np.testing.assert_array_equal(
        history["mean_return"][100:], history["mean_return"][100:].cummax()
    )


def test_the_buffer_holds_exactly_its_steps():
    policy = rb.make_policy("CartPole-v1")
    with Source("CartPole-v1").open() as simulator:
        steps = buffer.fill(
            simulator, policy, policy.parameters, np.random.default_rng(0), 1, 10_000
        )
    assert len(steps.rewards) == steps.lengths.sum() == 10_000 <= simulator.steps < 13_000
    np.testing.assert_array_equal(steps.lengths[:-1], steps.returns[:-1])


@pytest.mark.parametrize("baseline", [False, True])
def test_reinforce_steps_along_the_exact_gradient(baseline):
    kwargs = {"states": 2, "actions": 2, "horizon": 3}
    policy, mdp = rb.make_policy(MDP, env_kwargs=kwargs), gym.make(MDP, **kwargs).unwrapped
    exact = [
        (mdp.value(policy.with_parameters(step)) - mdp.value(policy)) / 1e-6
        for step in 1e-6 * np.eye(4)
    ]
    sgd = rb.Reinforce(
        learning_rate=3, optimizer="sgd", baseline=baseline, discount=1, episodes=200_000
    )
    found = rb.train(sgd, MDP, env_kwargs=kwargs, iterations=1).policy.parameters
    np.testing.assert_allclose(found, exact, atol=0.01)


def test_off_policy_mh_reuses_its_steps_and_the_printed_weight_fails():
    mdp = gym.make(MDP).unwrapped
    assert mdp.value(rb.train("off-policy-mh", MDP, steps=30_000).policy) > 0.75 * mdp.optimum()
    printed = rb.OffPolicyMetropolisHastings(
        weights="printed", refresh_below=0, episodes=3000, reuse=10**6
    )
    assert mdp.value(rb.train(printed, MDP, iterations=500).policy) < 0.4 * mdp.optimum()


def test_the_repository_keeps_the_best_or_the_latest():
    for repository, kept in [("best", lambda x: np.sort(x)[-3:]), ("latest", lambda x: x[-3:])]:
        history = rb.train(
            rb.EMPG(trajectories=3, repository=repository), MDP, iterations=40
        ).history
        expected = kept(history["mean_return"].to_numpy()).mean()
        assert history["repository_return"].iloc[-1] == pytest.approx(expected)


def test_b_em_pg_is_em_pg_only_with_the_obvious_fisher_matrix():
    def final(method, **options):
        settings = method(learning_rate=0.01, normalize=False, **options)
        return rb.train(settings, "rlbayes/HeatingCoil-v0", iterations=25).policy.parameters

    np.testing.assert_allclose(
        final(rb.BayesianEMPG, fisher="trajectories"), final(rb.EMPG), atol=1e-7
    )
    assert abs(final(rb.BayesianEMPG) - final(rb.EMPG)).max() > 0.01


def test_ablated_entropy_steps_have_the_printed_length():
    def first(settings):
        return rb.train(settings, "rlbayes/HeatingCoil-v0", iterations=1).policy.parameters

    literal = {"learning_rate": 0.01, "normalize": False}
    start = first(rb.BayesianEMPG(**literal))
    kinds = "printed", "reward", "bonus"
    steps = [first(rb.BayesianEMCEPG(entropy_step=kind, **literal)) - start for kind in kinds]
    assert np.linalg.norm(steps, axis=1) == pytest.approx(np.linalg.norm(steps[0]))
    assert np.linalg.norm(steps[0]) > 0


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(("horizon", "limit", "value"), [(1, None, 2), (1000, 1, 4)])
def test_the_critic_bootstraps_at_a_time_limit_but_not_at_the_end(
    is_compiled, horizon, limit, value
):
    kwargs = {"rewards": [[2, 2]], "horizon": horizon, "max_episode_steps": limit}
    env = {"env": MDP, "env_kwargs": kwargs} if is_compiled else {"env": as_function(MDP, **kwargs)}
    run = rb.train(rb.RAC(discount=0.5, normalize=False), iterations=300, **env)
    assert run.journal.position.state.values == pytest.approx([value], abs=1e-3)


def test_the_critics_reach_the_average_reward_and_the_advantages():
    frozen = rb.NACAP(
        actor_rate=1e-12, critic_rate=0.001, discount=None, averaging_rate=0.001, normalize=False
    )
    run = rb.train(frozen, MDP, env_kwargs={"rewards": [[1, 3]], "horizon": 1000}, iterations=30)
    assert run.journal.position.state.average_reward == pytest.approx(2, abs=0.1)
    assert run.journal.position.state.advantage == pytest.approx([-1, 1], abs=0.05)


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=30))
def test_resampling_is_within_one_of_the_expected_count(log_weights):
    log_weights = np.array(log_weights)
    weights = np.exp(log_weights - log_weights.max())
    counts = np.bincount(resample(log_weights, np.random.default_rng(0)), minlength=len(weights))
    assert abs(counts - len(weights) * weights / weights.sum()).max() < 1 + 1e-9


def test_the_inverse_temperature_leaves_the_asked_effective_size():
    values = np.random.default_rng(0).normal(1e6, 1e-2, 500)
    weights = np.exp(inverse_temperature(values, 0.3) * (values - values.max()))
    assert weights.sum() ** 2 / (weights**2).sum() == pytest.approx(150, rel=1e-3)


@given(
    st.sampled_from(list(ALGORITHMS.values())),
    st.data(),
    st.sampled_from([-1, np.nan, np.inf, "high"]),
)
def test_every_setting_refuses_nonsense(method, data, value):
    name = data.draw(st.sampled_from([field.name for field in dataclasses.fields(method)]))
    with pytest.raises(ValueError, match=name):
        method(**{name: value})


def test_settings_are_frozen_and_list_what_is_allowed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        rb.SMC().particles = 3
    for arguments, word in [
        ({"coolling": 0.9}, "'cooling'"),
        ({"cooling": 2}, "less than or equal to 1"),
        ({"rule": "x"}, "'printed' or 'metropolis'"),
        ({"batch": 5}, "buffer"),
    ]:
        with pytest.raises(ValueError, match=word):
            rb.MetropolisHastings(**arguments)
    assert rb.MetropolisHastings(episodes=np.int64(3), cooling=np.float32(0.5)).episodes == 3


@pytest.mark.parametrize("name", ["rac", "nacap"])
def test_actor_critics_do_not_settle_for_the_state_they_know_best(name):
    # Each action leads to its own state. All pay about 100, and the second state a little more.
    kwargs = {"transitions": np.eye(2)[[[0, 1]] * 2], "rewards": [[100, 100], [101, 101]]}
    kwargs |= {"start": [1, 0], "horizon": 10_000, "max_episode_steps": 5}
    for seed in range(5):
        run = rb.train(name, MDP, env_kwargs=kwargs, steps=5000, seed=seed)
        assert run.policy.probabilities(0)[1] > 0.8
