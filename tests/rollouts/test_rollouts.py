import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import rlbayes as rb
from rlbayes._engine import acting, fastmath
from rlbayes.compiled import CompiledEnv, kernel, normal
from rlbayes.rollouts.compiled_path import CompiledSimulator
from rlbayes.rollouts.simulator import Batch
from rlbayes.rollouts.source import Source
from tests.toys import MDP, Ledger, Sign, as_function


def population(name, kind, count, **options):
    policy = rb.make_policy(name, kind, **options)
    return policy, np.random.default_rng(0).normal(size=(count, len(policy.parameters)))


@pytest.mark.parametrize(
    ("name", "kind", "kwargs"),
    [
        ("CartPole-v1", "linear", {"max_episode_steps": 60}),
        ("CartPole-v1", "mlp", {"max_episode_steps": 60}),
        ("Pendulum-v1", "mlp", {"max_episode_steps": 10}),
        ("rlbayes/HeatingCoil-v0", "triangular", {}),
        (MDP, "tabular", {"horizon": 3}),
    ],
)
def test_the_two_paths_agree_in_distribution(name, kind, kwargs):
    policy, theta = population(name, kind, 1)
    fast = rb.rollout(name, policy, theta, episodes=20_000, env_kwargs=kwargs)
    slow = rb.rollout(as_function(name, **kwargs), policy, theta, episodes=600, seed=1)
    assert stats.ks_2samp(fast.returns[0], slow.returns[0]).pvalue > 0.001


@pytest.mark.parametrize("hidden", [None, 1, 7, 32])
@pytest.mark.parametrize("name", ["Acrobot-v1", "Pendulum-v1"])
def test_the_vectorised_policy_acts_as_predict_does(name, hidden):
    policy, theta = population(name, "mlp" if hidden else "linear", 1, hidden=hidden)
    policy = policy.with_parameters(theta[0])
    trace = rb.evaluate(policy, name, episodes=3, deterministic=True, trace=True)
    expected = policy.predict(trace.observations, deterministic=True)[0]
    assert np.isclose(trace.actions, expected, atol=2e-3).mean() > 0.995
    np.testing.assert_allclose([part.sum() for part in trace.split(trace.rewards)], trace.returns)


@kernel
def scatter(b):
    for row in range(len(b.state)):
        for i in range(b.n):
            b.state[row, i] = 100 + normal(b.key[i], row) if row < len(b.state) - 1 else np.nan


def first_key(episode):
    return np.array([fastmath.step_key(episode, 0, 0)], np.uint32)


@settings(max_examples=100)
@given(
    seen=st.integers(1, 13),
    hidden=st.none() | st.integers(1, 13),
    actions=st.lists(st.integers(1, 4), min_size=1, max_size=3).map(gym.spaces.MultiDiscrete)
    | st.integers(1, 3).map(lambda size: gym.spaces.Box(-1, 1, (size,))),
    episodes=st.sampled_from([3, 32]),
    is_greedy=st.booleans(),
)
def test_any_shape_of_vectorised_policy_chooses_as_the_plain_one(
    seen, hidden, actions, episodes, is_greedy
):
    env = CompiledEnv(scatter, scatter, gym.spaces.Box(0, 200, (seen,)), actions, hidden_rows=1)
    ranges = [(99 - j, 102) for j in range(seen)]
    policy, theta = population(env, "mlp" if hidden else "linear", 20, hidden=hidden, ranges=ranges)
    keys = np.arange(episodes, dtype=np.uint64)
    simulator = CompiledSimulator(env, horizon=1, threads=1)
    trace = simulator.run(policy, theta, keys[None], deterministic=is_greedy, trace=True)
    actors = Batch(policy, theta, keys[None], is_greedy).actors
    expected = [
        acting.choose_one(actors, np.array([t // episodes]), row[None], first_key(t % episodes))[
            :, 0
        ]
        for t, row in enumerate(trace.observations)
    ]
    assert np.isclose(trace.actions, expected, atol=2e-3).mean() > 0.98


@pytest.mark.parametrize("kind", ["linear", "mlp", "triangular"])
def test_results_do_not_depend_on_the_batch_or_the_threads(kind):
    policy, theta = population("CartPole-v1", kind, 90)
    whole = rb.rollout("CartPole-v1", policy, theta, episodes=37, threads=1).returns
    split = rb.rollout("CartPole-v1", policy, theta, episodes=37, threads=3).returns
    np.testing.assert_array_equal(split, whole)
    for row in (0, 41, 89):
        alone = rb.rollout("CartPole-v1", policy, theta[row], episodes=5).returns
        np.testing.assert_array_equal(alone[0], whole[row, :5])


def test_an_object_and_a_function_give_one_result():
    policy, theta = population(Sign, "linear", 3)
    one, many = (rb.rollout(env, policy, theta, episodes=11).returns for env in (Sign(), Sign))
    np.testing.assert_array_equal(one, many)


@pytest.mark.parametrize("env", ["Pendulum-v1", as_function("Pendulum-v1", max_episode_steps=1)])
def test_one_seed_one_result_and_neighbours_share_nothing(env):
    policy = rb.make_policy("Pendulum-v1")
    first, again, second = (
        rb.evaluate(policy, env, episodes=400, seed=s).returns for s in (5, 5, 6)
    )
    np.testing.assert_array_equal(first, again)
    assert not set(first) & set(second)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


def test_a_twin_stands_in_only_when_it_is_exact():
    def is_compiled(env, **kwargs):
        with Source(env, kwargs).open() as simulator:
            return isinstance(simulator, CompiledSimulator)

    assert is_compiled("CartPole-v1", max_episode_steps=9)
    assert is_compiled("rlbayes/HeatingCoil-v0", disturbances=True)
    for name in ("CartPole-v1", *(name for name in gym.registry if name.startswith("rlbayes/"))):
        assert is_compiled(name, render_mode=None)
    assert not is_compiled("CartPole-v1", render_mode="rgb_array")
    assert not is_compiled("CartPole-v1", sutton_barto_reward=True)
    assert not is_compiled("Pendulum-v1", g=3.0)
    assert not is_compiled(gym.make("CartPole-v1"))


def test_wrappers_and_changed_attributes_are_honoured():
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -3 * reward)
    env.unwrapped.x_threshold = 0
    assert set(rb.evaluate(rb.make_policy("CartPole-v1"), env, episodes=5).returns) == {-3}


def test_we_close_what_we_open_and_nothing_else():
    ledger = Ledger()
    rb.train("mh", ledger, iterations=2, test_every=1)
    assert ledger.open == 0
    rb.train("mh", ledger(), iterations=2, test_every=1)
    assert ledger.open == 1


def test_a_function_that_hands_out_one_object():
    env, policy = Sign(), rb.make_policy(Sign)
    assert set(rb.evaluate(policy, lambda: env, episodes=20).lengths) == {5}


class OldReset(Sign):
    def reset(self):
        return self.show()


class OldStep(Sign):
    def step(self, action):
        return super().step(action)[:4]


class Endless(Sign):
    def step(self, action):
        return self.show(), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "word"),
    [
        (OldReset, "old Gym"),
        (OldStep, "old Gym"),
        (Endless, "TimeLimit"),
        ("Cartpole-v1", "rlbayes/RandomMDP-v0"),
        (3, "Gymnasium id"),
        (lambda: gym.make_vec("CartPole-v1", 2), "one environment"),
    ],
)
def test_unusable_environments(env, word, monkeypatch):
    monkeypatch.setattr(rb.checks, "MAX_EPISODE_STEPS", 500)
    with pytest.raises((ValueError, TypeError), match=word):
        rb.train("mh", env, iterations=1)


@kernel
def _nothing(b):
    pass


@kernel
def _count(b):
    for i in range(b.n):
        b.state[0, i] += 1
        is_due = b.state[0, i] == 3
        b.reward[i] = b.constants[0] if is_due else 0
        b.state[1, i] = b.constants[1] if is_due else 0


def _counter(faults=(0, 0)):
    seen = gym.spaces.Box(0, 1e6, (2,))
    return CompiledEnv(_nothing, _count, seen, gym.spaces.Discrete(2), constants=faults)


gym.register("Counter-v0", _counter)


@pytest.mark.parametrize("algorithm", ["mh", "rac"])
@pytest.mark.parametrize(
    ("faults", "word"), [((np.nan, 0), "reward"), ((0, np.inf), "observation")]
)
def test_compiled_dynamics_that_fail_say_where(algorithm, faults, word):
    policy = rb.make_policy("Counter-v0", ranges=[(0, 9)] * 2)
    kwargs = {"faults": faults, "max_episode_steps": 9}
    with pytest.raises(rb.TrainingError, match=f"step 3 of episode .*{word}"):
        rb.train(algorithm, "Counter-v0", iterations=1, policy=policy, env_kwargs=kwargs)


def test_compiled_dynamics_that_never_end():
    with pytest.raises(ValueError, match="max_episode_steps"):
        rb.train("mh", "Counter-v0", iterations=1)


def test_a_reward_that_a_kernel_leaves_unwritten_is_zero():
    @kernel
    def step(b):
        for i in range(b.n):
            b.state[0, i] += 1
            if b.state[0, i] == 2:
                b.reward[i] = 1

    spaces = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
    gym.register("Once-v0", lambda: CompiledEnv(_nothing, step, *spaces), max_episode_steps=5)
    for env in ("Once-v0", as_function("Once-v0")):
        assert set(rb.train("rac", env, episodes=2).history["mean_return"]) == {1}
        assert set(rb.evaluate(rb.make_policy(env), env, episodes=3).returns) == {1}


@pytest.mark.parametrize("env", ["CartPole-v1", "function"])
def test_episodes_know_how_they_ended(env):
    kwargs = {"max_episode_steps": 20}
    given = (env, kwargs) if env != "function" else (as_function("CartPole-v1", **kwargs), None)
    policy = rb.make_policy("CartPole-v1")
    played = rb.evaluate(policy, given[0], env_kwargs=given[1], episodes=600, trace=True)
    original, ends = gym.make("CartPole-v1").unwrapped, played.lengths.cumsum() - 1
    for episode, end in enumerate(ends):
        original.reset()
        original.state = played.observations[end]
        following, _, terminated, *_ = original.step(played.actions[end])
        assert played.last_observations[episode] == pytest.approx(following, abs=1e-4)
        assert played.terminated[episode] == terminated
    np.testing.assert_array_equal(played.truncated, played.lengths == 20)
    assert len(set(zip(played.terminated, played.truncated, strict=True))) == 3
    assert played.log_probabilities == pytest.approx(np.log(0.5))
