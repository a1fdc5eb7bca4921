import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlbayes as rb
from rlbayes.algorithms import bac
from rlbayes.algorithms.standing import Standing
from tests.toys import MDP, AnySpaces, Sign, as_function


def score(run, env, episodes=50):
    return rb.evaluate(run.policy, env, episodes=episodes, deterministic=True).returns.mean()


@pytest.mark.parametrize(
    ("task", "steps", "target"),
    [
        ("CartPole-v1", 25_000, 475),
        ("Pendulum-v1", 60_000, -250),
        ("MountainCar-v0", 150_000, -140),
    ],
)
def test_it_learns_gymnasiums_tasks_from_few_steps(task, steps, target):
    assert score(rb.train("bac", task, steps=steps), as_function(task)) > target


def test_it_nears_the_optimum_of_a_table():
    kwargs = {"states": 8, "actions": 3, "horizon": 10}
    mdp, run = gym.make(MDP, **kwargs).unwrapped, rb.train("bac", MDP, env_kwargs=kwargs, steps=4e4)
    chance = mdp.value(rb.make_policy(MDP, env_kwargs=kwargs))
    assert mdp.value(run.policy) - chance > 0.9 * (mdp.optimum() - chance)


class Corridor(gym.Env):
    """A prize lies forty steps away, where random actions never get. Moving may cost a little."""

    observation_space, action_space = spaces.Box(-60, 60, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, cost):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.t = self.x + action[0], self.t + 1
        reward = 100 * (self.x > 40) - self.cost * action[0] ** 2
        return np.float32([self.x]), reward, self.x > 40, self.t == 50, {}


@pytest.mark.parametrize("cost", [0, 0.1])
def test_it_is_the_search_that_finds_a_sparse_reward(cost):
    with_it, without = (
        rb.train(rb.BayesianActorCritic(search=search), Corridor(cost), steps=50_000)
        for search in (True, False)
    )
    assert score(with_it, Corridor(cost)) > 90
    assert score(without, Corridor(cost)) <= 0


class Patience(gym.Env):
    """The first action pays 1 at once, or 3 after six hundred steps. The state remembers which."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t, self.waits = 0, 0
        return np.float32([1, 0]), {}

    def step(self, action):
        self.t += 1
        self.waits = action if self.t == 1 else self.waits
        reward = 3 * (self.t == 600) if self.waits else self.t == 1
        return np.float32([0, self.waits]), float(reward), False, self.t == 600, {}


def test_it_waits_for_a_late_reward_where_a_usual_discount_would_not():
    own, usual = (
        rb.train(rb.BayesianActorCritic(discount=discount, search=False), Patience, steps=40_000)
        for discount in (None, 0.99)
    )
    assert (score(own, Patience, 1), score(usual, Patience, 1)) == (3, 1)


def test_the_units_of_the_reward_make_no_difference():
    plain, scaled = (
        rb.train("bac", Sign(pay=pay), iterations=6).policy.parameters for pay in (1, 2.0**-200)
    )
    np.testing.assert_array_equal(plain, scaled)


@pytest.mark.parametrize(
    ("seen", "kind"),
    [
        (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,))), "mlp"),
        (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,))), "triangular"),
        (spaces.MultiBinary(20), None),
        (spaces.Box(0, 255, (12, 12), np.uint8), "linear"),
        (spaces.Discrete(4), None),
    ],
)
@pytest.mark.parametrize("taken", [spaces.MultiDiscrete([2, 3]), spaces.Box(0, 9, (2,), int)])
def test_it_learns_in_every_kind_of_space(seen, taken, kind):
    class Greedy(AnySpaces):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action.sum()), *rest

    env = Greedy(seen, taken)
    run = rb.train("bac", env, policy=kind, iterations=20)
    first, last = run.history["mean_return"].iloc[[1, -1]]
    assert last > 1.1 * first


def test_its_memory_does_not_grow(monkeypatch):
    monkeypatch.setattr(bac, "MOST_STEPS", 1000)
    sizes = []

    def measure(run):
        sizes.append(len(run.journal.position.state.memory.rewards))

    rb.train("bac", Sign, iterations=12, callback=measure)
    assert max(sizes) <= 1000
    assert sizes[-1] == 800


def test_a_step_keeps_to_its_divergence():
    method = rb.BayesianActorCritic(max_divergence=0.002, averaging=1, search=False)
    runs = []
    rb.train(method, "CartPole-v1", iterations=6, callback=runs.append)
    old, new = (run.policy.with_parameters(run.journal.position.state.actor) for run in runs[-2:])
    states = rb.evaluate(old, "CartPole-v1", trace=True).observations
    p, q = old.probabilities(states), new.probabilities(states)
    assert (p * np.log(p / q)).sum(axis=1).mean() == pytest.approx(0.002, rel=0.5)


def test_a_fall_is_told_from_a_wobble():
    rng, standing = np.random.default_rng(0), Standing.at(np.zeros(1))
    for theta in range(1, 21):
        standing = standing.after(rng.normal(100, 5, 8), np.array([theta]), 0.25, 0.1)
        assert not standing.has_fallen
    for theta in range(1000, 1005):
        standing = standing.after(rng.normal(50, 5, 8), np.array([theta]), 0.25, 0.1)
    assert standing.has_fallen
    assert standing.best < 21


def test_a_lucky_first_batch_does_not_stay_the_best():
    rng = np.random.default_rng(0)
    standing = Standing.at(np.zeros(1)).after(np.ones(2), np.ones(1), 0.25, 0.1)
    for _ in range(10):
        standing = standing.after(rng.choice([-1.0, 1.0], 300), np.ones(1), 0.25, 0.1)
    assert not standing.has_fallen
    assert standing.best_score.mean < 0.2
