"""Workers and study folders give today's results."""

import importlib
import os
import sys
import threading
import warnings

import gymnasium as gym
import joblib
import pytest

import rlbayes as rb
from rlbayes.experiments.study import Study
from tests.toys import Sign

SOURCE = """
import gymnasium as gym, numpy as np
PRIZE = 1.0
class Deep(gym.Env):
    '''Thirty right actions in a row win the prize, which random play never meets.'''
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        self.k = 0
        return 0, {}
    def step(self, action):
        self.k += 1
        return 0, 1 + PRIZE * (self.k == 30), self.k == 30 or not action, False, {}
class Cliff(Deep):
    fall = -1.0
    def step(self, action):
        return 0, 0.5 if action else self.fall, True, False, {}
class Unseeded(Deep):
    def step(self, action):
        return 0, PRIZE + 1e-6 * np.random.default_rng().random(), True, False, {}
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "users_env.py").write_text(SOURCE)
    yield importlib.import_module("users_env")
    del sys.modules["users_env"]


def score(env, **options):
    method = rb.Reinforce(learning_rate=1)
    return rb.compare([method], env, seeds=2, iterations=20, **options)["test_return"].iloc[-1]


def test_workers_take_up_a_reloaded_module(module, tmp_path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert score(module.Deep, n_jobs=2) == 31
        (tmp_path / "users_env.py").write_text(SOURCE.replace("1.0", "100.0"))
        assert score(importlib.reload(module).Deep, n_jobs=2) == 130


@pytest.mark.parametrize(("name", "value"), [("Deep", 80), ("Unseeded", 50)])
def test_a_global_that_workers_cannot_know(module, name, value):
    module.PRIZE = 50.0
    with pytest.warns(UserWarning, match="without workers"):
        assert score(getattr(module, name), n_jobs=2) == pytest.approx(value)


def test_a_changed_penalty_that_the_workers_learn_to_avoid(module):
    module.Cliff.fall = 10.0
    with pytest.warns(UserWarning, match="behaves unlike"):
        assert score(module.Cliff, n_jobs=2) == 10


def test_a_late_disagreement_leaves_no_row_or_file_from_the_workers(tmp_path, monkeypatch):
    parent, verdicts = os.getpid(), iter([True, False])

    class Homesick(Sign):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward + (os.getpid() != parent), *rest

    monkeypatch.setattr(Study, "confirms", lambda *_: next(verdicts))
    options = {"seeds": 3, "iterations": 2}
    with pytest.warns(UserWarning, match="behaves unlike"):
        table = rb.compare(["mh"], Homesick, n_jobs=2, folder=tmp_path, **options)
    assert list(table["test_return"]) == list(rb.compare(["mh"], Sign, **options)["test_return"])
    assert max(rb.load(path).tests["test_return"].max() for path in tmp_path.iterdir()) <= 5


def test_an_edit_to_an_ending_or_to_ones_own_algorithm_makes_a_new_run(tmp_path):
    class Ending(Sign):
        def step(self, action):
            seen, reward, is_over, _, info = super().step(action)
            return seen, reward, is_over and is_final, is_over and not is_final, info

    for is_final, sign in [(True, 1), (False, 1), (False, -1)]:  # noqa: B007

        class Mine(rb.Reinforce):
            def step(self, state, *rest):
                state, report = rb.Reinforce.step(self, state, *rest)
                return state._replace(parameters=sign * state.parameters), report  # noqa: B023

        rb.compare([Mine()], Ending, seeds=1, iterations=2, folder=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_saved_run_is_made_again_after_an_edit_that_only_a_good_policy_meets(module, tmp_path):
    assert score(module.Deep, folder=tmp_path / "study") == 31
    module.PRIZE = 50.0
    assert score(module.Deep, folder=tmp_path / "study") == 80


def test_runs_that_cannot_be_replayed_are_not_reused(module, tmp_path):
    for module.PRIZE in (1.0, 9.0):
        with pytest.warns(UserWarning, match="does not repeat"):
            assert score(module.Unseeded, folder=tmp_path) == pytest.approx(module.PRIZE, abs=1e-5)


def test_a_failed_save_keeps_the_table(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="not saved.*No space"):
        assert score(Sign, folder=tmp_path) == score(Sign)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_every_backend_knows_a_lambda_and_a_new_registration(backend, monkeypatch):
    for pay in (1, 3):
        spec = gym.envs.registration.EnvSpec("Mine-v0", Sign, kwargs={"pay": pay})
        monkeypatch.setitem(gym.registry, "Mine-v0", spec)
        with joblib.parallel_config(backend), warnings.catch_warnings():
            warnings.filterwarnings("error", ".*without workers")
            found = score(lambda: gym.make("Mine-v0", disable_env_checker=True), n_jobs=2)
        assert found == score(lambda: Sign(pay=pay))  # noqa: B023


def test_an_environment_that_cannot_travel_runs_here():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot be sent"):
        assert score(lambda: lock and Sign(), n_jobs=2) == score(Sign)


@pytest.mark.parametrize("job", ["train", "compare"])
def test_workers_that_differ_only_in_a_middling_outcome_are_caught(job):
    parent = os.getpid()

    class Arms(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

        def reset(self, **_):
            return 0, {}

        def step(self, action):
            return 0, [0, 0.5, 0.9 if os.getpid() == parent else 0.3, 1][action], True, False, {}

    method, options = rb.Reinforce(episodes=64, learning_rate=0.2), {"iterations": 40, "n_jobs": 2}
    with pytest.warns(UserWarning, match="behaves unlike"):
        rb.train(method, Arms, **options) if job == "train" else rb.compare(
            [method], Arms, seeds=2, **options
        )
