"""The policy that is handed back, and what is said about it."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlbayes as rb
from rlbayes.algorithms import ALGORITHMS
from tests.toys import MDP, Ledger, Sign

MODEL_FREE = [name for name in ALGORITHMS if name != "model-based"]  # it has tests of its own


def test_every_way_to_a_policy_goes_on_with_its_random_stream():
    run = rb.train(rb.Reinforce(learning_rate=1e-9), MDP, iterations=1, test_every=1)
    template, zeros = rb.make_policy(MDP), np.zeros(40)
    for get in (
        lambda: run.policy,
        lambda: run.test_policies[0],
        lambda: template.with_parameters(zeros),
    ):
        counts = np.bincount([get().predict(0)[0] for _ in range(1000)])
        assert counts == pytest.approx([250] * 4, abs=50)


@pytest.mark.parametrize("seed", range(5))
def test_the_averaged_policy_is_that_of_the_settled_chain(seed):
    run = rb.train("mh", "CartPole-v1", steps=1_000_000, seed=seed)
    final, averaged = (
        rb.evaluate(p, "CartPole-v1").returns.mean() for p in (run.policy, run.averaged_policy)
    )
    assert averaged > 0.9 * final


def test_a_chain_at_one_temperature_keeps_nearly_half_its_draws():
    method = rb.MetropolisHastings(temperature=1, cooling=1, prior_scale=1, rule="metropolis")
    run = rb.train(method, MDP, env_kwargs={"rewards": [[1, 0]]}, iterations=2000)
    chances = [run.policy.with_parameters(theta).probabilities(0) for theta in run.draws[1000:]]
    assert run.averaged_policy.probabilities(0) == pytest.approx(np.mean(chances, 0), abs=0.01)


@pytest.fixture(scope="module")
def good():
    return rb.train("smc", "Acrobot-v1", steps=5_000_000).policy


@pytest.mark.parametrize("name", MODEL_FREE)
def test_no_method_hands_back_much_less_than_it_was_given(name, good):
    run = rb.train(name, "Acrobot-v1", policy=good, steps=30_000)
    before, after = (
        rb.evaluate(p, "Acrobot-v1", episodes=400).returns.mean() for p in (good, run.policy)
    )
    assert after > before - 8


def test_a_kept_start_is_explained_counted_and_saved(tmp_path):
    ledger, start = Ledger(), rb.make_policy(Sign).with_parameters([-50, 50, 0, 0])
    wild = rb.MetropolisHastings(proposal_scale=500, temperature=1e9, cooling=1)
    with pytest.warns(rb.TrainingWarning, match="worse.*last_iterate"):
        run = rb.train(wild, ledger, policy=start, iterations=3, seed=2)
    assert run.steps == ledger.steps
    run.save(tmp_path / "run.npz")
    for each in (run, rb.load(tmp_path / "run.npz")):
        np.testing.assert_array_equal(each.policy.parameters, start.parameters)
        np.testing.assert_array_equal(each.last_iterate.parameters, run.draws[-1])


def test_an_improvement_is_handed_back():
    start = rb.make_policy(Sign).with_parameters([-0.1, 0.1, 0, 0])
    run = rb.train("reinforce", Sign, policy=start, iterations=30)
    assert rb.evaluate(run.policy, Sign).returns.mean() > 4


class Either(gym.Env):
    """Going far in any direction is likely to pay. The mean of good policies is poor."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < np.mean(action**2)), True, False, {}


def test_smc_hands_back_no_less_than_its_typical_particle():
    shortfalls = []
    for seed in range(8):
        run = rb.train(rb.SMC(prior_scale=1, keep=0.8), Either, iterations=12, seed=seed)
        everyone = np.vstack([run.policy.parameters, run.draws])
        returns = rb.rollout(Either, run.policy, everyone, episodes=50).returns.mean(axis=1)
        shortfalls.append(np.median(returns[1:]) - returns[0])
        assert f"return {run.history['best_return'].iloc[-1]:.4g}" in repr(run)
    assert max(shortfalls) < 0.1


@pytest.mark.parametrize("name", MODEL_FREE)
@pytest.mark.parametrize(("noise", "words"), [(0, "never varied from 2"), (1, "never rose")])
def test_a_run_that_learned_nothing_says_so(name, noise, words):
    kwargs = {"rewards": [[2, 2]], "reward_noise": noise}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", rb.TrainingWarning)
        for seed in range(10):
            rb.train(
                name, MDP, env_kwargs=kwargs, iterations=600 if "off" in name else 60, seed=seed
            )
    assert sum(words in str(warning.message) for warning in said) >= (7 if noise else 10)


@pytest.mark.filterwarnings("error::rlbayes.TrainingWarning")
@pytest.mark.parametrize("name", MODEL_FREE)
def test_a_run_that_learned_says_nothing(name):
    run = rb.train(name, "CartPole-v1", steps=300_000 if "mh" in name or name == "smc" else 50_000)
    assert rb.evaluate(run.policy, "CartPole-v1").returns.mean() > 40


def test_a_comparison_gives_all_one_policy_and_names_a_method_that_learned_nothing():
    with pytest.warns(rb.TrainingWarning, match="On every seed of .*never varied"):
        table = rb.compare(["reinforce", "rac"], "MountainCar-v0", seeds=2, iterations=3)
    assert set(table["policy"]) == {"triangular"}
    options = {"iterations": 3, "test_every": 3}
    table = rb.compare(["reinforce", "smc"], Sign, seeds=1, **options)
    alone = rb.train("reinforce", Sign, policy="mlp", **options).tests
    assert list(table.loc[0, ["steps", "test_return"]]) == list(
        alone.loc[0, ["steps", "test_return"]]
    )
