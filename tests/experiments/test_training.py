import json
import os
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlbayes as rb
from rlbayes import storage
from rlbayes.algorithms import ALGORITHMS
from tests.stock import PRIORS, STOCK, order
from tests.toys import MDP, Ledger, Sign, brief

FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_same(first, second):
    for table in ("history", "tests"):
        pd.testing.assert_frame_equal(
            *(getattr(run, table).drop(columns="seconds") for run in (first, second)),
            check_exact=True,
        )
    np.testing.assert_array_equal(first.policy.parameters, second.policy.parameters)
    np.testing.assert_array_equal(getattr(first, "draws", 0), getattr(second, "draws", 0))


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("env", ["CartPole-v1", Sign])
def test_a_resumed_run_equals_an_unbroken_one(name, env, tmp_path):
    algorithm = rb.SMC(particles=8, episodes=2) if name == "smc" else brief(name)
    options = {"seed": 3, "test_every": 2, "test_episodes": 3}
    half = rb.train(algorithm, env, iterations=3, **options)
    half.save(tmp_path / "run.npz")
    assert_same(rb.load(tmp_path / "run.npz"), half)
    whole = rb.train(algorithm, env, iterations=7, **options)
    assert_same(rb.resume(rb.load(tmp_path / "run.npz"), env, iterations=4), whole)
    assert_same(rb.resume(half, env, iterations=4), whole)
    assert len(half.history) == 3


def test_a_run_ends_with_the_iteration_that_reaches_its_episodes():
    spent = rb.train("reinforce", MDP, episodes=1e2).history["episodes"]
    assert spent.iloc[-2] < 100 <= spent.iloc[-1]


def test_tests_have_their_own_length_and_leave_learning_alone():
    plain = rb.train("em-pg", "rlbayes/HeatingCoil-v0", iterations=6)
    tested = rb.train(
        "em-pg",
        "rlbayes/HeatingCoil-v0",
        iterations=6,
        test_every=3,
        test_env_kwargs={"max_episode_steps": 500},
    )
    assert (tested.steps, list(tested.tests["iteration"])) == (plain.steps, [3, 6])
    assert tested.tests["test_return"].min() > 20
    np.testing.assert_array_equal(tested.test_policies[-1].parameters, plain.policy.parameters)


def test_a_supplied_policy_is_the_start_and_keeps_its_scaling():
    policy = rb.make_policy(Sign, ranges=[(-7, 7)]).with_parameters([1, 2, 3, 4])
    run = rb.train("mh", Sign, policy=policy, iterations=1)
    np.testing.assert_array_equal(run.draws[0], [1, 2, 3, 4])
    np.testing.assert_array_equal(run.policy.ranges, [[-7, 7]])


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"algorithm": "ppo"}, "mh, off-policy-mh, smc"),
        ({"algorithm": rb.SMC}, r"SMC\(\)"),
        ({"steps": None}, "exactly one"),
        ({"episodes": 5}, "steps and episodes"),
        ({"steps": -1}, "from 1"),
        ({"steps": "100"}, "whole number"),
        ({"seed": None}, "seed"),
        ({"policy": "tabular"}, "discrete"),
        ({"env_kwargs": {"pay": 2}}, "environment id"),
        ({"test_episodes": 5}, "test_every"),
    ],
)
def test_mistakes_come_before_any_work(options, word):
    ledger = Ledger()
    with pytest.raises((ValueError, TypeError), match=word):
        rb.train(**{"algorithm": "mh", "env": ledger, "steps": 10} | options)
    assert (ledger.steps, ledger.open) == (0, 0)


def test_a_run_of_an_unknown_algorithm_is_not_called_damaged(monkeypatch):
    monkeypatch.delitem(ALGORITHMS, "mh")
    with pytest.raises(ValueError, match="'mh', which this copy of rlbayes does not know"):
        rb.load(FIXTURES / "format-1-mh.npz")


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["reinforce", "mh", "rac"])
@pytest.mark.parametrize("fail_at", [3, 401])
@pytest.mark.parametrize(
    ("fault", "word"),
    [
        (lambda seen, _, *rest: (seen, np.nan, *rest), "reward was nan"),
        (lambda seen, *rest: (seen * np.inf, *rest), "observation"),
        (lambda *_: {}["gear"], "KeyError"),
    ],
)
def test_a_failure_says_where_and_keeps_the_run(name, fail_at, fault, word, tmp_path):
    with pytest.raises(rb.TrainingError, match=f"At step . of episode .*{word}") as caught:
        rb.train(name, Ledger(fail_at=fail_at, fault=fault), steps=1000)
    caught.value.run.save(tmp_path / "run.npz")
    run = rb.load(tmp_path / "run.npz")
    assert (len(run.history) > 0) == (fail_at > 3)
    assert_same(
        rb.resume(run, Sign, iterations=1), rb.train(name, Sign, iterations=len(run.history) + 1)
    )


def test_divergence_is_an_error():
    wild = rb.NACAP(critic_rate=50, normalize=False)
    with pytest.raises(rb.TrainingError, match="diverged") as caught:
        rb.train(wild, "Pendulum-v1", iterations=50)
    assert np.isfinite(caught.value.run.policy.parameters).all()


def test_an_interrupt_returns_the_run_so_far():
    with pytest.warns(UserWarning, match="Interrupted"):
        run = rb.train("mh", Ledger(fail_at=700, fault=interrupt), steps=10_000)
    assert run.interrupted
    assert_same(run, rb.train("mh", Sign, iterations=len(run.history)))


@pytest.mark.parametrize("name", ["mh", "reinforce", "rac"])
def test_a_real_signal_inside_compiled_code(name, request):
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    rb.train(name, "CartPole-v1", iterations=2)
    threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.warns(UserWarning, match="Interrupted"):
        run = rb.train(name, "CartPole-v1", steps=10**9)
    whole = rb.train(name, "CartPole-v1", iterations=len(run.history) + 1)
    assert_same(rb.resume(run, "CartPole-v1", iterations=1), whole)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*.npz")), ids=lambda path: path.stem)
def test_files_of_every_released_format_still_open(path):
    expected, saved = json.loads((FIXTURES / "expected.json").read_text())[path.stem], rb.load(path)
    assert saved.policy.probabilities([0.1, -0.2, 0.05, 0.3]) == pytest.approx(expected)
    if isinstance(saved, rb.Run):
        assert list(rb.resume(saved, "CartPole-v1", iterations=1).history["iteration"]) == [1, 2, 3]
    else:
        with warnings.catch_warnings(action="ignore", category=rb.SamplingWarning):
            assert rb.resume(saved, "CartPole-v1", steps=50_000).steps > saved.steps


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("rule-*.npz")), ids=lambda path: path.stem)
def test_files_of_rules_still_open(path):
    expected = json.loads((FIXTURES / "expected.json").read_text())[path.stem]
    assert rb.load(path).draws.reshape(-1, 2).mean(axis=0) == pytest.approx(expected)
    saved = rb.load(path, policy=rb.make_rule(STOCK, order, PRIORS))
    assert rb.resume(saved, STOCK, steps=3000).steps > saved.steps


def test_settings_that_a_file_lacks_keep_the_method_as_it_was():
    method = rb.load(FIXTURES / "format-1-smc.npz").settings
    assert (method.growth, method.scale_layers) == (1, False)


def test_there_is_a_fixture_for_each_algorithm():
    wanted = {
        f"format-{storage.VERSION}-{name}.npz" for name in [*ALGORITHMS, "posterior", "surrogate"]
    }
    assert wanted <= set(os.listdir(FIXTURES))


@pytest.mark.parametrize("name", sorted(set(ALGORITHMS) - {"smc", "bac", "model-based"}))
def test_a_file_of_format_1_goes_on_as_its_own_version_would_have(name):
    expected = json.loads((FIXTURES / "resumed.json").read_text())[name]
    run = rb.resume(rb.load(FIXTURES / f"format-1-{name}.npz"), "CartPole-v1", iterations=2)
    assert run.policy.probabilities([0.1, -0.2, 0.05, 0.3]) == pytest.approx(expected, abs=1e-5)


def test_foreign_and_newer_files(tmp_path):
    path = tmp_path / "file.npz"
    newer = json.dumps({"format": "rlbayes", "version": 99}).encode()
    for write, word in [
        (lambda: path.write_text("a,b\n1,2\n"), "not an rlbayes file"),
        (lambda: np.savez(path, x=[1]), "not an rlbayes file"),
        (lambda: np.savez(path, header=np.frombuffer(newer, np.uint8)), "newer"),
        (lambda: path.write_bytes(b""), "damaged"),
    ]:
        write()
        with pytest.raises(ValueError, match=word):
            rb.load(path)


@given(st.floats(0, 0.999), st.booleans())
def test_a_damaged_file_is_never_misread(tmp_path, place, is_cut):
    original = FIXTURES / "format-1-mh.npz"
    data = bytearray(original.read_bytes())
    data[int(place * len(data))] ^= 0x55
    (tmp_path / "bad.npz").write_bytes(data[: int(place * len(data))] if is_cut else data)
    try:
        run = rb.load(tmp_path / "bad.npz")
    except ValueError as error:
        assert "damaged" in str(error) or "not an rlbayes file" in str(error)
    else:
        assert_same(run, rb.load(original))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    run, path = rb.train("mh", MDP, iterations=2), tmp_path / "new folder" / "run ü"
    run.save(path)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        rb.resume(run, MDP, iterations=1).save(path)
    assert_same(rb.load(path), run)
    assert list(path.parent.iterdir()) == [path]


def test_what_a_killed_save_left_is_cleared_by_the_next(tmp_path):
    script = "import os, sys, rlbayes as rb; os.fsync = lambda _: os._exit(9); "
    script += "rb.load(sys.argv[1]).save(sys.argv[2])"
    paths = FIXTURES / "format-1-mh.npz", tmp_path / "run.npz"
    assert (
        subprocess.run([sys.executable, "-c", script, *paths], cwd=FIXTURES.parents[1]).returncode
        == 9
    )
    rb.load(paths[0]).save(paths[1])
    assert list(tmp_path.iterdir()) == [paths[1]]


def test_a_save_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "far")
    run = rb.train("mh", MDP, iterations=2, checkpoint=tmp_path / "link")
    assert_same(rb.load(tmp_path / "far"), run)


def test_a_report_is_kept_by_name():
    class Erratic(rb.Reinforce):
        def step(self, state, *rest):
            reports = [{"a": 1, "mean_return": 2}, {"mean_return": 2, "a": 1}, {"mean_return": 2}]
            return super().step(state, *rest)[0], reports[state.updates]

    with pytest.raises(rb.TrainingError, match="same names") as caught:
        rb.train(Erratic(), MDP, iterations=3)
    assert list(caught.value.run.history["a"]) == [1, 1]


def test_the_guides_algorithm_learns(capsys):
    page = (FIXTURES.parents[1] / "chapters/code.md").read_text()
    exec(page.split("```python\n")[1].split("```")[0], {"__name__": "__main__"})
    assert float(capsys.readouterr().out) > 200
