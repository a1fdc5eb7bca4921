"""bac on tasks in other units, with long episodes, time limits, rare rewards and changes."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import rlbayes as rb
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from tests.toys import MDP, Ledger, Sign


def score(policy, env, episodes=20):
    return rb.evaluate(policy, env, episodes=episodes, deterministic=True).returns.mean()


class Tank(gym.Env):
    """Pump a level to zero. In plain units, the best gain is the root of a Riccati equation."""

    def __init__(self, unit=1.0, offset=0.0, bounds=(-3, 3), gauge=(1.0, 0.0), length=25):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = spaces.Box(*(unit * (offset + end) for end in bounds), (1,), np.float64)
        self.unit, self.offset, self.gauge, self.length = unit, offset, gauge, length

    def show(self):
        return np.array([self.gauge[0] * (self.x + self.gauge[1])])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(), 0
        return self.show(), {}

    def step(self, action):
        push = action[0] / self.unit - self.offset
        reward, self.t = -(self.x**2) - push**2, self.t + 1
        self.x += push + 0.5 * self.np_random.normal()
        return self.show(), reward, False, self.t == self.length, {}


def optimum(**options):
    return score(lambda x: -(5**0.5 - 1) / 2 * x, Tank(**options))


POWERS = st.integers(-4, 5).map(lambda power: 10.0**power)


@settings(max_examples=12, phases=[Phase.generate])  # to shrink a failure would take minutes
@given(
    unit=POWERS,
    offset=st.sampled_from([0, 5, -40]),
    bounds=st.sampled_from([(-3, 3), (-300, 300), (-1e10, 1e10), (-np.inf, np.inf), (-3, np.inf)]),
    gauge=st.tuples(POWERS, st.sampled_from([0, 300])),
)
def test_units_offsets_and_bounds_make_no_difference(unit, offset, bounds, gauge):
    """In plain units, seeds fall up to 13% short of the optimum."""
    env = Tank(unit, offset, bounds, gauge)
    assert score(rb.train("bac", env, steps=30_000).policy, env) > 1.2 * optimum()


def test_wide_bounds_are_narrowed_on_both_paths_and_saved(tmp_path):
    run = rb.train("bac", lambda: Tank(bounds=(-1e10, 1e10)), iterations=2)
    assert 0.1 < run.policy.actions.scale[0] < 10
    run.save(tmp_path / "run.npz")
    assert rb.load(tmp_path / "run.npz").policy.predict([1.0], deterministic=True) == (
        run.policy.predict([1.0], deterministic=True)
    )
    narrow = rb.make_policy("Pendulum-v1", action_ranges=[(0.5, 1.5)]).with_parameters([0] * 5)
    same = rb.evaluate(lambda _: [1.0], "Pendulum-v1", episodes=3).returns
    found = rb.evaluate(narrow, "Pendulum-v1", episodes=3, deterministic=True).returns
    np.testing.assert_allclose(found, same, rtol=1e-4)


class Market(gym.Env):
    """It pays at its last step, for the mean of the actions."""

    observation_space = spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, pay, low, high, length=1):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.zeros(1), {}

    def step(self, action):
        self.actions.append(action.astype(float))
        is_over = len(self.actions) == self.length
        reward = self.pay(*np.mean(self.actions, axis=0)) if is_over else 0
        return np.array([len(self.actions) / self.length]), reward, is_over, False, {}


MARKETS = {  # the best return in each is 1
    "bounds that are vast and true": Market(lambda x: 1 - (x / 1e7 - 14) ** 2, [1e8], [2e8]),
    "a small bid changes nothing": Market(lambda x: (x > 300) * (2 - x / 300), [0], [1e7]),
    "pay only at the end": Market(lambda x: 1 - (x / 50 - 1) ** 2, [0], [np.inf], 40),
    "price times quantity": Market(
        lambda price, made: (price * min(made, max(100 - price, 0)) - 2 * made) / 2401,
        [0, 0],
        [np.inf, np.inf],
    ),
}


@pytest.mark.parametrize("name", MARKETS)
def test_a_scale_that_small_noise_does_not_show(name):
    assert score(rb.train("bac", MARKETS[name], steps=20_000).policy, MARKETS[name], 1) > 0.9


def test_normalised_bounds_are_kept():
    assert rb.make_policy("Pendulum-v1").actions.ranges.tolist() == [[-2, 2]]


def test_an_environment_that_refuses_an_early_reset_gets_whole_episodes():
    class Strict(Tank):
        t = length = 60

        def reset(self, **kwargs):
            assert self.t == self.length
            return super().reset(**kwargs)

    ledger = Ledger(lambda: Strict(bounds=(-1e4, 1e4), length=60))
    run = rb.train("bac", ledger(), iterations=2)
    assert run.steps == ledger.steps
    assert run.policy.actions.scale[0] < 10


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_a_meter_that_only_good_play_moves(jitter):
    class Metered(Sign):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

        def reset(self, **kwargs):
            self.streak = self.meter = self.age = 0
            return np.append(super().reset(**kwargs)[0], 0), {}

        def step(self, action):
            seen, reward, *_ = super().step(action)
            self.streak, self.age = (self.streak + 1) * reward, self.age + 1
            self.meter += 500 * (self.streak > 14) + jitter * self.np_random.normal()
            return np.append(seen, self.meter), reward, False, self.age == 80, {}

    assert score(rb.train("bac", Metered, steps=30_000).policy, Metered) > 76


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_a_new_scaling_leaves_the_policy_as_it_was(kind):
    seen = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
    old, rng = (
        Policy(kind, seen, spaces.Discrete(2), 4 * (kind == "mlp")).network,
        np.random.default_rng(0),
    )
    new = old._replace(center=rng.normal(size=3), scale=rng.uniform(0.1, 9, 3))
    theta, rows = rng.normal(size=old.size), np.array([[0, 0.3, -2], [2, 5, 1]])
    moved = network.activations(new, network.rescaled(old, new, theta), rows)[3]
    np.testing.assert_allclose(moved, network.activations(old, theta, rows)[3])


def test_a_few_long_episodes_are_enough():
    class Leaky(Tank):
        def step(self, action):
            self.x *= 0.8
            return super().step(action)

    run = rb.train("bac", Leaky(length=6000), steps=70_000)
    assert run.history["steps"].iloc[0] < 4 * 6000
    best = max(score(lambda x, k=k: -k * x, Leaky()) for k in np.linspace(0, 1, 11))
    assert score(run.policy, Leaky()) > 1.1 * best > score(lambda x: 0 * x, Leaky())


@pytest.mark.parametrize(("discount", "invests"), [(None, 0), (0.95, 1)])
def test_a_time_limit_is_an_end_only_without_a_discount(discount, invests):
    """Investing costs 3, and then pays 1 a step for good. Half the episodes begin with it done."""
    moves = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    kwargs = {"transitions": moves, "rewards": [[0, -3], [1, 1]], "horizon": 1000}
    method = rb.BayesianActorCritic(discount=discount)
    run = rb.train(method, MDP, env_kwargs=kwargs | {"max_episode_steps": 3}, steps=10_000)
    assert run.policy.predict(0, deterministic=True)[0] == invests


@pytest.mark.parametrize("seed", range(3))
def test_returns_that_a_time_limit_cuts_short_choose_no_policy_and_draw_no_warning(seed):
    """Investing costs 4, and is worth 7.6 in the long run, but less within an episode."""

    class Savings(Sign):
        def reset(self, **kwargs):
            self.t = self.owned = 0
            return np.zeros(1), {}

        def step(self, action):
            reward, self.t = self.owned - 4 * action, self.t + 1
            self.owned = 0.9 * self.owned + action
            return np.array([self.owned]), reward, False, self.t == 5, {}

    with warnings.catch_warnings(action="error", category=rb.TrainingWarning):
        run = rb.train(rb.BayesianActorCritic(discount=0.97), Savings(), steps=20_000, seed=seed)
    assert run.policy.predict([0.0], deterministic=True)[0] == 1


def test_lambda_follows_gamma():
    run = rb.train(rb.BayesianActorCritic(search=False), Sign, iterations=1)
    situation = run.journal.position.state, run.policy.network, run.steps
    near, far = (rb.BayesianActorCritic(discount=x).look_ahead(*situation) for x in (0.9, 0.999))
    assert (near, far) == ((0.9, 0.5), (0.999, 1 - 1 / 12))


@pytest.mark.parametrize(("prize", "chance"), [(100, 0.02), (-100, 0.02), (-500, 0.005)])
def test_a_rare_large_reward_counts_at_its_true_weight(prize, chance):
    """The second action has a chance of the prize, and a small, sure reward against it.

    A rarer gain may never be met, in the few hundred tries before a losing action is given up.
    """
    moves = np.tile([[1, 0], [1 - chance, chance]], (2, 1, 1))
    rewards = np.tile([[0, 0], [-np.sign(prize) / 2, prize]], (2, 1, 1))
    kwargs = {"transitions": moves, "rewards": rewards, "horizon": 20}
    for seed in range(3):
        run = rb.train("bac", MDP, env_kwargs=kwargs, steps=100_000, seed=seed)
        assert run.policy.predict(0, deterministic=True)[0] == (prize > 0)


def test_equalizing_lets_a_quiet_state_be_heard():
    kwargs = {"rewards": [[0, 0.1], [0, 0]], "reward_noise": [[0.1, 0.1], [10, 10]]}
    plain, equal = (
        rb.train(method, MDP, env_kwargs=kwargs, iterations=6).policy.probabilities(0)[1]
        for method in (rb.BayesianActorCritic(equalize=x, shrink=False) for x in (False, True))
    )
    assert 0.4 < plain < 0.6 < equal


def test_shrinking_keeps_a_table_from_following_noise():
    kwargs = {"rewards": np.zeros((30, 2)), "reward_noise": 1}
    plain, shrunk = (
        rb.train(method, MDP, env_kwargs=kwargs, iterations=20).policy.parameters.std()
        for method in (rb.BayesianActorCritic(shrink=x, search=False) for x in (False, True))
    )
    assert shrunk < 0.7 * plain


def test_an_earlier_policy_is_not_handed_back_for_an_easier_task():
    class Shifting(Sign):
        is_hard = False

        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, -reward - 10 if self.is_hard else reward, *rest

    env = Shifting()

    def harden(run):
        env.is_hard = run.steps > 4000

    assert score(rb.train("bac", env, steps=25_000, callback=harden).policy, env) > -50.5


def test_it_goes_back_to_an_earlier_policy_that_wins_today():
    run = rb.train("bac", Sign, steps=6000)
    position = run.journal.position
    worse = -np.ones(run.policy.network.size)
    worse[run.policy.network.output_start :] = 0
    standing = position.state.standing._replace(average=worse)
    state = position.state._replace(actor=worse, standing=standing)
    run.journal.position = position._replace(state=state)
    assert score(rb.resume(run, Sign, iterations=2).policy, Sign) > 4.6


def test_settling_for_less_than_a_constant_action_is_said():
    slow = rb.BayesianActorCritic(learning_rate=1e-6)
    with pytest.warns(rb.TrainingWarning, match="a constant action earns"):
        rb.train(slow, MDP, env_kwargs={"rewards": [[0, 0, 1]] * 200, "horizon": 20}, iterations=30)


@pytest.mark.parametrize("name", ["bac", "reinforce"])
def test_ending_at_once_is_said(name):
    class Quitter(Sign):
        def step(self, action):
            self.t += 1
            return self.show(), -1.0, action == 0, self.t == 50, {}

    class Rare(gym.ActionWrapper):
        action_space = spaces.Discrete(12)

        def action(self, action):
            return action

    with pytest.warns(rb.TrainingWarning, match="ends its episodes at once"):
        rb.train(name, Rare(Quitter()), steps=20_000)


@pytest.mark.parametrize("name", ["bac", "smc", "mh"])
def test_a_run_that_is_soon_at_its_best_is_told_nothing(name):
    with warnings.catch_warnings(action="error", category=rb.TrainingWarning):
        for seed in range(3):
            run = rb.train(name, MDP, env_kwargs={"rewards": [[0, 1]]}, iterations=60, seed=seed)
            assert run.policy.predict(0, deterministic=True)[0] == 1
