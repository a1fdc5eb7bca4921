import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm

import rlbayes as rb
from rlbayes.algorithms import ALGORITHMS
from rlbayes.policies import network
from rlbayes.policies.policy import AveragedPolicy, Policy
from rlbayes.policies.spaces import describe, rebuild
from tests.toys import MDP, AnySpaces, brief

MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])
FINITE = spaces.MultiDiscrete([2, 3])


def randomised(policy, seed=0):
    return policy.with_parameters(np.random.default_rng(seed).normal(size=len(policy.parameters)))


@pytest.mark.parametrize("kind", ["linear", "tabular", "triangular", "mlp"])
@pytest.mark.parametrize("actions", [spaces.Discrete(3), FINITE, spaces.Box(-2, 2, (2,))])
def test_scores_match_finite_differences(kind, actions):
    seen = FINITE if kind == "tabular" else MIXED
    policy = randomised(Policy(kind, seen, actions, hidden=3 * (kind == "mlp")))
    seen.seed(0), actions.seed(0)
    rows = policy.observations.rows([seen.sample() for _ in range(4)])
    choices = np.array([np.ravel(actions.sample()) for _ in range(4)], float)
    net, theta, weights = policy.network, policy.parameters, np.array([1.0, -2, 3, 4])
    slopes = [
        network.log_probabilities(net, theta + step, rows, choices)
        - network.log_probabilities(net, theta - step, rows, choices)
        for step in 1e-6 * np.eye(len(theta))
    ]
    expected = np.add.reduceat(np.array(slopes) * weights / 2e-6, [0, 3], axis=1).T
    found = network.scores(net, theta, rows, choices, weights, np.array([3, 1]))[0]
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5)


def test_the_documented_parameter_layouts():
    x = np.array([0.3, -0.2, 0.1, 0.5])
    table = randomised(rb.make_policy(MDP))
    logits = table.parameters.reshape(10, 4)
    np.testing.assert_allclose(table.probabilities(np.arange(10)), softmax(logits, axis=1))
    linear = randomised(rb.make_policy("CartPole-v1", ranges=[(-2, 2)] * 4))
    expected = softmax(np.append(x / 2, 1) @ linear.parameters.reshape(5, 2))
    np.testing.assert_allclose(linear.probabilities(x), expected)
    mlp = randomised(rb.make_policy("CartPole-v1", "mlp", hidden=3, ranges=[(-1, 1)] * 4))
    units = np.tanh(np.append(x, 1) @ mlp.parameters[:15].reshape(5, 3) / 5**0.5)
    expected = softmax(np.append(units, 1) @ mlp.parameters[15:].reshape(4, 2) / 3**0.5)
    np.testing.assert_allclose(mlp.probabilities(x), expected)


@given(st.floats(-1e9, 1e9))
def test_triangles_interpolate_and_hold_beyond_the_range(x):
    policy = Policy(
        "triangular", spaces.Box(0, 9, (1,)), spaces.Discrete(2), 0, np.array([[0.0, 9]])
    )
    heights = np.arange(10.0) ** 0.5
    p = policy.with_parameters(np.c_[np.zeros(10), heights].ravel()).probabilities([x])
    assert np.log(p[1] / p[0]) == pytest.approx(np.interp(x, np.arange(10), heights), abs=1e-9)


def test_gaussian_density_and_samples():
    policy = Policy("linear", spaces.Box(-1, 1, (1,)), spaces.Box(-100, 300, (1,)))
    policy = policy.with_parameters([0.2, 0.1, -2])
    mean, sd, one = 0.2 * 0.5 + 0.1, 0.5 * np.exp(-2), np.array([[0.5]])
    found = network.log_probabilities(policy.network, policy.parameters, one, one)
    assert found[0] == pytest.approx(norm.logpdf(0.5, mean, sd))
    actions = policy.predict(np.full((20_000, 1), 0.5))[0]
    assert (actions.mean(), actions.std()) == pytest.approx((100 + 200 * mean, 200 * sd), rel=0.02)
    assert policy.predict([0.5], deterministic=True)[0] == pytest.approx([100 + 200 * mean])


@pytest.mark.parametrize("actions", [2, 5])
def test_an_averaged_policy_acts_by_the_mean_probabilities(actions):
    kwargs = {"states": 1, "actions": actions}
    policy = rb.make_policy(MDP, env_kwargs=kwargs)
    draws = np.random.default_rng(1).normal(0, 2, (3, actions))[[0, 0, 0, 1, 2, 2]]
    averaged, expected = AveragedPolicy(policy, draws), softmax(draws, axis=1).mean(axis=0)
    np.testing.assert_allclose(averaged.probabilities(0), expected)
    played = rb.evaluate(averaged, MDP, env_kwargs=kwargs, episodes=40_000, trace=True).actions
    for taken in (played, averaged.predict(np.zeros(40_000, int))[0]):
        np.testing.assert_allclose(np.bincount(taken) / 40_000, expected, atol=0.01)
    assert averaged.predict(0, deterministic=True)[0] == expected.argmax()


def test_batches_of_nested_observations():
    blackjack = randomised(rb.make_policy("Blackjack-v1"))
    hands = [(12, 3, 0), (20, 10, 1), (5, 1, 0)]
    each = [blackjack.probabilities(hand) for hand in hands]
    for batch in (hands, np.array(hands), tuple(np.transpose(hands))):
        np.testing.assert_array_equal(blackjack.probabilities(batch), each)
    nested = randomised(Policy("linear", spaces.Dict(a=MIXED, b=FINITE), FINITE))
    one = {"b": [1, 2], "a": ([0.1, 0.2], 1)}
    stacked = {"b": [[1, 2]] * 2, "a": ([[0.1, 0.2]] * 2, [1, 1])}
    for batch in ([one, one], stacked):
        np.testing.assert_array_equal(nested.probabilities(batch), [nested.probabilities(one)] * 2)


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: rb.make_policy("CartPole-v1", "tabular"), "discrete observations"),
        (lambda: rb.make_policy("CartPole-v1", "cnn"), "linear, tabular"),
        (lambda: rb.make_policy("CartPole-v1", "linear", hidden=4), "mlp"),
        (lambda: rb.make_policy("CartPole-v1", "mlp", hidden=10**6), "limit"),
        (lambda: rb.make_policy("CartPole-v1", ranges=[(0, 1)]), "4 components"),
        (lambda: rb.make_policy("CartPole-v1", ranges=[(1, 0)] * 4), "low < high"),
        (lambda: rb.make_policy(MDP).probabilities(10), "outside"),
        (lambda: rb.make_policy("CartPole-v1").predict([0, np.nan, 0, 0]), "NaN"),
        (lambda: rb.make_policy("CartPole-v1").predict([0, 0]), "shape"),
        (lambda: rb.make_policy(MDP).with_parameters([1]), "40 parameters"),
        (lambda: rb.evaluate(rb.make_policy(MDP), "CartPole-v1"), "made for"),
        (lambda: rb.make_policy(AnySpaces(spaces.Text(3), FINITE)), "TransformObservation"),
        (lambda: rb.make_policy(AnySpaces(FINITE, MIXED)), "TransformAction"),
    ],
)
def test_mistakes(call, word):
    with pytest.raises(ValueError, match=word):
        call()


shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
boxes = st.one_of(
    st.builds(
        lambda ends, shape, dtype: spaces.Box(*ends, shape, dtype),
        st.sampled_from([(-1, 1), (0.1, 0.3), (5, 5), (-np.inf, np.inf), (2, np.inf), (-1e6, -3)]),
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(
        lambda shape, dtype: spaces.Box(2, 100, shape, dtype),
        shapes,
        st.sampled_from([np.uint8, np.int64]),
    ),
)
arrays = st.one_of(
    boxes,
    st.builds(
        lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), st.integers(-3, 3)
    ),
    st.sampled_from([FINITE, spaces.MultiDiscrete([[2, 3]], np.int32, start=[[-1, 4]])]),
    st.sampled_from([spaces.MultiBinary(3), spaces.MultiBinary([2, 2])]),
)
nested = st.recursive(
    arrays,
    lambda part: (
        st.builds(spaces.Tuple, st.lists(part, min_size=1, max_size=2))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("zab"), part, min_size=1))
    ),
    max_leaves=3,
)


@pytest.mark.filterwarnings("ignore:.*(precision|equal)")
@given(
    nested, arrays, st.sampled_from(list(ALGORITHMS)), st.sampled_from([None, "mlp", "triangular"])
)
def test_any_algorithm_on_any_spaces(seen, taken, algorithm, kind):
    small = {
        "smc": rb.SMC(particles=4, episodes=2),
        "off-policy-mh": rb.OffPolicyMetropolisHastings(episodes=4),
    }
    env = AnySpaces(seen, taken)
    run = rb.train(small.get(algorithm, brief(algorithm)), env, iterations=2, policy=kind)
    assert np.isfinite(run.history.to_numpy(float)).all()
    assert taken.contains(run.policy.predict(env.reset(seed=0)[0])[0])
    assert rebuild(json.loads(json.dumps(describe(seen)))) == seen


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_the_pair_from_reset_is_named_as_the_mistake(name):
    with pytest.raises(ValueError, match="observation, info"):
        rb.make_policy(name).predict(gym.make(name).reset(seed=0))
