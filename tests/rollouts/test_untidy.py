"""Environments whose instances are not independent, or not alike."""

import functools
import itertools
import random
import threading
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlbayes as rb
from tests.toys import Ledger, Sign


class SharedEngine(Sign):
    """All instances have one position, and closing any of them shuts the engine down."""

    engine = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.engine["owner"] = self

    x = property(lambda self: self.engine["x"], lambda self, x: self.engine.update(x=x))

    def step(self, action):
        assert self.engine["owner"] is self
        return super().step(action)

    def close(self):
        del self.engine["owner"]


class Cursor(Sign):
    """It reads on through a data set, whatever the seed."""

    data, at = np.random.default_rng(0).normal(size=10_007), 0

    def show(self):
        self.at += 1
        self.x = self.data[self.at % len(self.data)]
        return np.array([self.x])


class SelfSeeded(Sign):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(3)

    def show(self):
        self.x = self.rng.normal()
        return np.array([self.x])


class Exclusive(Sign):
    lock = threading.Lock()

    def __init__(self):
        super().__init__()
        assert self.lock.acquire(blocking=False), "the device is busy"

    def close(self):
        self.lock.release()


def result(env):
    run = rb.train("reinforce", env, iterations=12, test_every=4)
    return [*run.policy.parameters, *run.tests["test_return"]]


@pytest.mark.parametrize("kind", [Sign, SharedEngine, Cursor, SelfSeeded, Exclusive])
def test_a_function_gives_what_one_object_gives(kind):
    policy = rb.make_policy(Sign).with_parameters([-1, 1, 0, 0])
    for use in (result, lambda env: rb.evaluate(policy, env, episodes=40).returns):
        with kind() as env:
            expected = use(env)
        np.testing.assert_array_equal(use(kind), expected)
    assert not Exclusive.lock.locked()


@pytest.mark.parametrize("kind", [Cursor, SelfSeeded])
def test_workers_do_not_repeat_one_anothers_noise(kind):
    options = {"seeds": 3, "iterations": 3}
    serial = rb.compare(["reinforce"], kind, **options)
    with pytest.warns(UserWarning, match="does not repeat from a seed"):
        table = rb.compare(["reinforce"], kind, n_jobs=2, **options)
    assert list(table["test_return"]) == list(serial["test_return"])


@pytest.mark.filterwarnings("ignore::rlbayes.SamplingWarning")
@pytest.mark.parametrize(
    "use",
    [
        lambda env: rb.sample_posterior(env, temperature=5, draws=8, thin=1),
        lambda env: rb.compare(["mh", "rac"], env, seeds=3, iterations=2),
        lambda env: rb.train("smc", env, iterations=2, test_every=1),
    ],
)
def test_a_class_is_called_twice_and_a_function_once_more(use):
    made = []

    class Listed(Sign):
        def __init__(self):
            super().__init__()
            made.append(self)

    use(Listed)
    assert len(made) == 2
    use(lambda: Listed())
    assert len(made) == 2 + 3


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.RecordEpisodeStatistics])
def test_an_object_that_the_user_keeps_is_never_closed(wrap):
    ledger = Ledger()
    made_once = functools.cache(ledger)
    rb.train("mh", lambda: wrap(made_once()), iterations=2)
    assert ledger.open == 1


def test_environments_that_the_user_only_lists_are_closed():
    ledger, listed = Ledger(), []
    rb.train("mh", lambda: listed.append(ledger()) or listed[-1], iterations=2)
    assert ledger.open == 0


class Maze(Sign):
    """Its prize is drawn when it is made, and a short walk does not reach it."""

    draws = itertools.count(1)

    def __init__(self):
        super().__init__()
        self.prize = next(self.draws)

    def step(self, action):
        self.t += 1
        return self.show(), self.prize * (self.t == 60), self.t == 60, False, {}


class NoisyMaze(Maze):
    def show(self):
        return np.array([random.random()])


class LazyMaze(Sign):
    def reset(self, **options):
        super().reset(**options)
        self.offset = self.offset or self.np_random.normal()
        return self.show(), {}


@pytest.mark.parametrize(
    "use",
    [
        lambda env: rb.train("mh", env, iterations=1),
        lambda env: rb.compare(["mh"], env, seeds=1, iterations=1),
        lambda env: rb.sample_posterior(env, temperature=1),
    ],
)
@pytest.mark.parametrize("env", [Maze, NoisyMaze, LazyMaze, lambda: Sign(offset=next(Maze.draws))])
def test_instances_that_pose_different_tasks_are_refused(use, env):
    with pytest.raises(ValueError, match=r"another task.*object"):
        use(env)


def test_a_serial_number_or_global_noise_is_no_other_task():
    class Numbered(Sign):
        def __init__(self):
            super().__init__()
            self.serial = next(Maze.draws)

    class Noisy(Sign):
        rng = np.random.default_rng(0)

        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward + (self.rng.random() < 0.02), *rest

    assert result(Numbered) == result(Sign)
    for _ in range(30):
        assert len(rb.train("rac", Noisy, iterations=1).history) == 1


class RunningMean(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class SensorNoise(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rng = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.rng.normal(0, 0.01)


@pytest.mark.parametrize("wrapper", [RunningMean, gym.wrappers.NormalizeObservation])
def test_running_statistics_must_outlive_the_run(wrapper):
    def make():
        return gym.wrappers.TimeLimit(wrapper(Sign(offset=20)), 9)

    with pytest.raises(ValueError, match=f"{wrapper.__name__}.*object"):
        rb.train("mh", make, iterations=1)
    assert len(rb.train("mh", make(), iterations=1).history) == 1


def test_another_wrapper_with_a_memory_trains_as_its_object_does():
    assert result(lambda: SensorNoise(Sign())) == result(SensorNoise(Sign()))


@pytest.mark.parametrize("kind", ["linear", "triangular"])
@pytest.mark.parametrize("bounds", [(0, 1), (-1, 500), (1e4, 1e5), (7, 7)])
@pytest.mark.filterwarnings("ignore:.*equal")
def test_bounds_that_the_observations_break_are_ignored(kind, bounds):
    honest, wrong = Sign(30, 500), Sign(30, 500)
    wrong.observation_space = spaces.Box(*bounds, (1,), np.float64)
    assert (rb.make_policy(wrong, kind).ranges == rb.make_policy(honest, kind).ranges).all()


def test_vast_bounds_do_not_flatten_a_feature_that_random_play_leaves_at_zero():
    env = Sign(scale=0)
    env.observation_space = spaces.Box(-1e6, 1e6, (1,), np.float64)
    assert rb.make_policy(env).ranges.tolist() == [[-4, 4]]


@pytest.mark.parametrize("reward", [[1.0, 2.0], (1, 2), np.ones(3)])
def test_a_reward_of_several_numbers_is_refused(reward):
    with pytest.raises(ValueError, match="reward must be one number"):
        rb.train("mh", lambda: gym.wrappers.TransformReward(Sign(), lambda _: reward), steps=1)


@pytest.mark.parametrize("form", [list, tuple, np.float32, lambda x: x[0], lambda x: x[None]])
def test_observations_and_rewards_in_any_form(form):
    env = gym.wrappers.TransformObservation(Sign(), form, None)
    env = gym.wrappers.TransformReward(env, lambda reward: form(np.array([reward])))
    policy = rb.make_policy(Sign).with_parameters([-1, 1, 0, 0])
    assert list(rb.evaluate(policy, env).returns) == list(rb.evaluate(policy, Sign).returns)


def test_a_failure_to_close_loses_no_work():
    class Remote(Sign):
        def close(self):
            raise BrokenPipeError

    with pytest.warns(UserWarning, match="failed to close"):
        assert result(Remote) == result(Sign)


def test_tests_on_a_second_instance_of_one_engine_are_refused():
    class Paid(Sign):
        def __init__(self, wage=1):
            super().__init__()
            Paid.wage = wage

        def step(self, action):
            return self.show(), Paid.wage, True, False, {}

    spec = gym.envs.registration.EnvSpec("Paid-v0", Paid)
    with pytest.raises(ValueError, match="share an engine"):
        rb.train("mh", spec, iterations=1, test_every=1, test_env_kwargs={"wage": 9})


def test_data_that_drifts_favours_no_algorithm():
    class Drifting(Cursor):
        def step(self, action):
            return self.show(), self.at / 1000, True, False, {}

    table = rb.compare({"a": "reinforce", "b": "reinforce"}, Drifting, seeds=10, iterations=2)
    assert rb.stats.pairwise(table)["p"][0] > 0.5


def test_an_action_mask_is_mentioned_once():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        rb.compare(["rac", "em-pg"], "Taxi-v4", seeds=2, iterations=2, test_episodes=1)
    (warning,) = (each for each in said if "action_mask" in str(each.message))
    assert warning.filename == __file__


@pytest.mark.parametrize("name", ["CartPole", "gymnasium.envs:CartPole-v1"])
def test_ids_in_gymnasiums_other_forms(name):
    assert rb.train("mh", name, iterations=1).env == "CartPole-v1"


def test_rewards_under_running_statistics_are_refused():
    class Centred(gym.RewardWrapper):
        level = 0.0

        def reward(self, reward):
            self.level += 0.1 * (reward - self.level)
            return reward - self.level

    with pytest.raises(ValueError, match="Centred changes the rewards"):
        rb.train("bac", lambda: Centred(Sign()), iterations=1)
    env = gym.wrappers.NormalizeReward(Sign())
    with pytest.raises(ValueError, match="NormalizeReward changes the rewards"):
        rb.evaluate(lambda seen: int(seen[0] > 0), env)
    env.update_running_mean = False
    assert rb.evaluate(lambda seen: int(seen[0] > 0), env).returns.mean() == pytest.approx(5)
