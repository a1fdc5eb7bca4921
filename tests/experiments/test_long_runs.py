"""Workers, checkpoints and callbacks."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pytest

import rlbayes as rb
from rlbayes import storage
from tests.experiments.test_training import assert_same
from tests.toys import MDP, Ledger, Sign, as_function

SPARSE_TESTS = {"test_every": 2000, "test_episodes": 5}
TESTS = {"test_every": 2, "test_episodes": 5}


@pytest.fixture(autouse=True)
def _no_silent_fallback():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*without workers")
        yield


@pytest.mark.parametrize(
    "method",
    ["bac", "reinforce", "mh", "off-policy-mh", rb.SMC(particles=11, episodes=3)],
    ids=str,
)
def test_workers_give_the_serial_run(method):
    env = as_function("Pendulum-v1", max_episode_steps=30)
    assert_same(*(rb.train(method, env, steps=6010, n_jobs=n, **SPARSE_TESTS) for n in (1, 2)))


def test_threads_never_share_a_process():
    with joblib.parallel_config("threading"), pytest.warns(UserWarning, match="Threads may not"):
        run = rb.train("bac", Sign, iterations=2, n_jobs=2)
    assert_same(run, rb.train("bac", Sign, iterations=2))


def test_a_callback_that_changes_the_task_gives_the_serial_run():
    def train(n_jobs):
        pay = [1.0]

        def make():
            return gym.wrappers.TransformReward(Sign(), lambda reward: reward * pay[0])

        def raise_pay(run):
            pay[0] = 1.0 if len(run.history) < 5 else 2.0

        return rb.train("reinforce", make, iterations=8, n_jobs=n_jobs, callback=raise_pay)

    with pytest.warns(UserWarning, match="behaves unlike"):
        assert_same(train(2), train(1))


def test_a_dead_worker_costs_nothing():
    parent = os.getpid()

    class Fatal(Sign):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 300 and os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().step(action)

    with pytest.warns(UserWarning, match="could not do it"):
        run = rb.train("reinforce", Fatal, iterations=20, n_jobs=2)
    assert_same(run, rb.train("reinforce", Sign, iterations=20))


@pytest.mark.parametrize(
    "job",
    [
        lambda env: rb.train("bac", env, steps=10**9, n_jobs=2),
        lambda env: rb.compare(["mh"], env, seeds=4, steps=10**9, n_jobs=2),
    ],
)
def test_each_worker_opens_one_environment_and_closes_it_on_ctrl_c(job, tmp_path, request):
    previous, parent = signal.signal(signal.SIGINT, signal.default_int_handler), os.getpid()
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    class Logged(Sign):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 3000 and os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGINT)  # a terminal sends it to every process
                with contextlib.suppress(FileExistsError):
                    (tmp_path.parent / f"{tmp_path.name}-sent").mkdir()
                    os.kill(parent, signal.SIGINT)
            return super().step(action)

        def __init__(self):
            super().__init__()
            self.note("made")

        def note(self, event):
            with (tmp_path / str(os.getpid())).open("a") as file:
                print(event, file=file)

        def close(self):
            self.note("closed")

    with pytest.warns(UserWarning, match="Interrupted"):
        job(Logged)
    logs = [path.read_text() for path in tmp_path.iterdir() if path.name != str(os.getpid())]
    assert logs
    assert set(logs) == {"made\nclosed\n"}


def test_workers_that_behave_otherwise_are_dismissed():
    parent = os.getpid()

    class Homesick(Sign):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward + (os.getpid() != parent), *rest

    with pytest.warns(UserWarning, match="behaves unlike"):
        run = rb.train("bac", Homesick, iterations=3, n_jobs=2)
    assert_same(run, rb.train("bac", Homesick, iterations=3))


def test_a_failure_in_a_worker_reads_as_it_does_here():
    class Brittle(Sign):
        def step(self, action):
            if self.x > 3.3:
                raise OSError("cable")
            return super().step(action)

    errors = []
    for n_jobs in (1, 2):
        with pytest.raises(rb.TrainingError, match="cable") as caught:
            rb.train("reinforce", Brittle, iterations=500, n_jobs=n_jobs)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    assert_same(errors[0].run, errors[1].run)


def test_where_workers_cannot_help():
    with pytest.warns(UserWarning, match="one episode at a time"):
        rb.train("rac", Sign, iterations=2, n_jobs=2)
    with pytest.raises(ValueError, match="cannot be shared"):
        rb.train("bac", Sign(), iterations=2, n_jobs=2)
    assert_same(*(rb.train("smc", "CartPole-v1", iterations=2, n_jobs=n) for n in (1, 2)))


@pytest.mark.slow
def test_a_run_on_dask():
    from distributed import Client, LocalCluster

    env = as_function("CartPole-v1")
    options = {"threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    cluster = LocalCluster(n_workers=2, **options)
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        run = rb.train("bac", env, steps=4000, n_jobs=-1)
    assert_same(run, rb.train("bac", env, steps=4000))


def test_a_killed_run_goes_on_from_its_checkpoint(tmp_path):
    path = tmp_path / "run.npz"
    script = "import sys, rlbayes as rb, tests.toys as t; "
    script += "rb.train('bac', t.Sign, steps=10**9, checkpoint=sys.argv[1])"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], cwd=Path(__file__).parents[2]
    ) as job:
        while job.poll() is None and not (path.exists() and len(rb.load(path).history) > 2):
            time.sleep(0.05)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    saved = rb.load(path)
    resumed = rb.resume(saved, Sign, iterations=2, checkpoint=path)
    assert_same(resumed, rb.train("bac", Sign, iterations=len(saved.history) + 2))
    assert_same(rb.load(path), resumed)
    assert list(tmp_path.glob("run*")) == [path]


def test_a_checkpoint_ends_where_a_failure_or_an_interrupt_left_the_run(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="Interrupted"):
        run = rb.train("mh", Ledger(Sign, 900, interrupt), steps=9999, checkpoint=tmp_path / "a")
    assert_same(rb.load(tmp_path / "a"), run)
    with pytest.raises(rb.TrainingError) as caught:
        rb.train("mh", Ledger(Sign, 900, lambda *_: 1 / 0), steps=9999, checkpoint=tmp_path / "b")
    assert_same(rb.load(tmp_path / "b"), caught.value.run)


def test_starting_again_never_wipes_out_a_checkpoint(tmp_path):
    path = tmp_path / "run.npz"
    long = rb.train("mh", MDP, iterations=9, checkpoint=path)
    with pytest.warns(UserWarning, match=r"now in .*run\.1\.npz"):
        short = rb.train("mh", MDP, iterations=2, checkpoint=path)
    assert_same(rb.load(tmp_path / "run.1.npz"), long)
    assert_same(rb.load(path), short)


def test_a_checkpoint_that_cannot_be_written(tmp_path, monkeypatch):
    ledger = Ledger()
    with pytest.raises(IsADirectoryError):
        rb.train("mh", ledger, iterations=5, checkpoint=tmp_path)
    with pytest.raises(TypeError, match="file name"):
        rb.train("mh", ledger, iterations=5, checkpoint=True)
    assert ledger.steps == 0

    def full(*_):
        raise OSError("No space left")

    def fill_disk(_):
        monkeypatch.setattr(storage, "write", full)

    with pytest.warns(UserWarning, match="out of date"):
        run = rb.train("mh", MDP, iterations=5, checkpoint=tmp_path / "a", callback=fill_disk)
    assert len(run.history) == 5
    with pytest.raises(rb.TrainingError, match="cannot be written"):
        rb.train("mh", MDP, iterations=5, checkpoint=tmp_path / "b")


def test_a_callback_gets_runs_that_stay_as_they_were():
    seen = []
    rb.train("mh", MDP, iterations=4, callback=seen.append, **TESTS)
    assert len(seen) == 4
    for i in (2, 3):
        assert_same(seen[i - 1], rb.train("mh", MDP, iterations=i, **TESTS))


def test_a_callbacks_history_converts_each_row_once():
    class Reporter(rb.Reinforce):
        def step(self, state, *_):
            return state, {"mean_return": 1 if not histories else 0.5}

    histories = []
    rb.train(Reporter(), MDP, iterations=40, callback=lambda run: histories.append(run.history))
    assert [list(each["mean_return"]) for each in histories[:3]] == [[1], [1, 0.5], [1, 0.5, 0.5]]
    assert np.shares_memory(histories[-1]["steps"], histories[-2]["steps"])


@pytest.mark.parametrize(("answer", "iterations"), [(True, 1), (np.True_, 1), (7, 3), (None, 3)])
def test_only_true_stops_a_run(answer, iterations):
    run = rb.train("mh", MDP, iterations=3, callback=lambda _: answer)
    assert (len(run.history), run.interrupted) == (iterations, False)


def test_a_faulty_callback_loses_nothing():
    with pytest.raises(TypeError, match="callback must be a function"):
        rb.train("mh", MDP, iterations=3, callback=[print])
    with pytest.raises(rb.TrainingError, match="callback raised ZeroDivisionError") as caught:
        rb.train("mh", MDP, iterations=9, callback=lambda run: 1 / (len(run.history) - 3))
    assert len(caught.value.run.history) == 3


def test_a_run_says_which_path_it_took(tmp_path):
    rb.train("mh", "CartPole-v1", iterations=1).save(tmp_path / "run")
    run = rb.load(tmp_path / "run")
    assert "compiled path" in repr(run)
    assert "Gymnasium path" in repr(rb.resume(run, gym.make("CartPole-v1"), iterations=1))
