"""Whatever stops a job, resuming it gives the unbroken job. And `steps=` is a cap."""

import functools
import itertools
import random
import shutil
import warnings

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlbayes as rb
from rlbayes.algorithms import ALGORITHMS
from rlbayes.sampling import SAMPLERS
from rlbayes.sampling.surrogate.rounds import Surrogate
from tests.experiments.test_training import assert_same, interrupt
from tests.toys import MDP, Ledger, Sign, as_function, brief

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONGEST = 3  # steps in an episode of `Short`
SAMPLING = {
    "surrogate": {"steps": 6000, "draws": 20},
    "mh": {"steps": 10**6, "draws": 6, "thin": 1, "max_episodes": 4},
    "smc": {"steps": 10**6, "draws": 8, "max_episodes": 4},
}
METHODS = [*ALGORITHMS, *(f"posterior by {name}" for name in SAMPLERS)]


class Short(Sign):
    """Its episodes differ in length, and it declares no time limit."""

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, self.x > 0, self.t == LONGEST, {}


def start(method, env, **options):
    if method in ALGORITHMS:
        tests = {"test_every": 500, "test_episodes": 2}
        return rb.train(brief(method), env, **{"steps": 2000} | tests | options)
    name = method.split()[-1]
    options = SAMPLING[name] | options
    return rb.sample_posterior(env, method=name, temperature=3, chains=2, **options)


def heard(call):
    with warnings.catch_warnings(record=True, action="always") as said:
        return call(), [str(warning.message) for warning in said]


@functools.cache
def unbroken(method):
    return heard(lambda: start(method, Ledger(Short)))


def stopped(method, way, at, path):
    """The job as its file holds it, after a stop at about step `at`."""

    def copy_and_die(*_):
        shutil.copy(path.with_name("checkpoint"), path)
        raise SystemExit

    if way == "kill":
        with pytest.raises(SystemExit):
            start(method, Ledger(Short, at, copy_and_die), checkpoint=path.with_name("checkpoint"))
    elif way == "exception":
        with pytest.raises(rb.TrainingError, match="ZeroDivisionError") as caught:
            start(method, Ledger(Short, at, lambda *_: 1 / 0))
        caught.value.run.save(path)
    elif way == "Ctrl-C":
        start(method, Ledger(Short, at, interrupt), checkpoint=path)
    elif way == "callback":
        calls, count = itertools.count(), unbroken(method)[0].journal.position.progress.iteration
        start(method, Short, callback=lambda _: next(calls) == at % (count - 1)).save(path)
    else:
        start(method, Ledger(Short), steps=at).save(path)
    return rb.load(path)


@pytest.mark.parametrize("way", ["Ctrl-C", "budget", "exception", "callback", "kill"])
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=2)
@given(st.randoms(use_true_random=True))
def test_a_stopped_job_resumes_to_the_unbroken_one(tmp_path_factory, method, way, chance):
    if (method, way) == ("model-based", "budget"):
        pytest.skip("The cap decides its last rounds.")
    (whole, said), path = unbroken(method), tmp_path_factory.mktemp("job") / "job.npz"
    at = chance.randrange(150 if way == "kill" else 1, int(0.9 * whole.steps))
    cut = stopped(method, way, at, path)
    cap = whole.settings["steps"] if isinstance(whole, rb.Posterior) else 2000
    resumed, resaid = heard(lambda: rb.resume(cut, Short, steps=cap - cut.steps))
    assert (resumed.steps, resaid) == (whole.steps, said)
    if isinstance(whole, rb.Run):
        assert_same(resumed, whole)
    else:
        np.testing.assert_array_equal(resumed.draws, whole.draws)
        assert (resumed.warnings, resumed.error) == (whole.warnings, whole.error)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=4)
@given(st.integers(1, 1500), st.booleans())
def test_steps_are_a_cap_on_all_that_the_environment_does(method, cap, is_trained):
    ledger, policy = Ledger(Short), rb.make_policy(Short).with_parameters([-1, 1, 0, 0])
    options = {"steps": cap, "policy": policy if is_trained else None}
    job = (
        rb.train(brief(method), ledger, **options)
        if method in ALGORITHMS
        else start(method, ledger, **options)
    )
    assert job.steps == ledger.steps < cap + LONGEST


@pytest.mark.parametrize("env", ["CartPole-v1", as_function("CartPole-v1")])
def test_calls_too_short_for_an_iteration_say_so_and_add_up(env):
    with pytest.warns(rb.TrainingWarning, match=r"before smc had finished.*about \d"):
        run = rb.train("smc", env, steps=1500)
    assert 1500 <= run.steps < 2000
    while run.history.empty:
        before, run = run.steps, rb.resume(run, env, steps=1500)
        assert run.steps < before + 2000
    assert_same(run, rb.train("smc", env, iterations=1))


def test_a_finished_exact_posterior_adds_its_draws_again_in_parts():
    options = {"env_kwargs": {"rewards": [[1.0, 0.6]]}}
    first = rb.sample_posterior(MDP, temperature=0.2, draws=50, thin=2, **options)
    whole, cut = (rb.resume(first, MDP, steps=steps, **options) for steps in (10**9, 999))
    np.testing.assert_array_equal(cut.draws, first.draws)
    np.testing.assert_array_equal(whole.draws[:, :50], first.draws)
    np.testing.assert_array_equal(rb.resume(cut, MDP, steps=10**9, **options).draws, whole.draws)
    assert whole.draws.shape == (4, 100, 2)


def test_ctrl_c_while_the_surrogate_draws_keeps_its_episodes(monkeypatch):
    method, (whole, _) = "posterior by surrogate", unbroken("posterior by surrogate")
    with monkeypatch.context() as patch:
        patch.setattr(Surrogate, "_drawn", interrupt)
        cut = start(method, Short)
    assert (cut.steps, "stopped early" in cut.warnings[0]) == (whole.steps, True)
    assert rb.resume(cut, Short, steps=1).draws.shape == whole.draws.shape


def test_logged_episodes_are_not_passed_off_as_those_of_other_parameters():
    cut = rb.train("reinforce", Short, steps=200)
    position = cut.journal.position
    assert position.unfinished.log
    state = position.state._replace(parameters=np.array([-50.0, 50, 0, 0]))
    cut.journal.position = position._replace(state=state)
    ledger = Ledger(Short)
    resumed = rb.resume(cut, ledger, iterations=1)
    assert resumed.history["episodes"].iloc[-1] == position.spent.episodes + 16


@pytest.mark.parametrize("method", ["mh", "rac", "posterior by surrogate"])
@pytest.mark.parametrize(
    "form", [lambda make: make, lambda make: make()], ids=["function", "object"]
)
def test_another_task_is_refused_however_it_is_passed(method, form):
    def arms(*rewards):
        return form(as_function(MDP, rewards=[rewards]))

    job = start(method, arms(1.0, 0.6), steps=300)
    with pytest.raises(ValueError, match="another task"):
        rb.resume(job, arms(0.9, 0.7), steps=100)
    assert rb.resume(job, arms(1.0, 0.6), steps=100).steps == 400


def test_other_ids_and_options_are_refused():
    run = rb.train("mh", MDP, iterations=1, env_kwargs={"rewards": [[1, 2]]})
    for options, word in [({}, "Pass them again"), ({"rewards": [[1, 3]]}, "other .*rewards")]:
        with pytest.raises(ValueError, match=word):
            rb.resume(run, MDP, iterations=1, env_kwargs={"states": 1, "actions": 2} | options)
    rb.resume(run, MDP, iterations=1, env_kwargs={"rewards": np.array([[1.0, 2.0]])})


def test_another_task_on_the_other_path_is_refused():
    def negated():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -reward)

    compiled = rb.train("mh", "CartPole-v1", iterations=1)
    for env in (negated, gym.make("CartPole-v0"), as_function("CartPole-v1", max_episode_steps=9)):
        with pytest.raises(ValueError, match="was made"):
            rb.resume(compiled, env, iterations=1)
    with pytest.raises(ValueError, match="another task"):
        rb.resume(rb.train("mh", negated, iterations=1), "CartPole-v1", iterations=1)
    rb.resume(rb.train("mh", as_function("CartPole-v1"), iterations=1), "CartPole-v1", steps=9)


def test_a_run_from_a_trained_start_resumes_to_the_unbroken_one_and_keeps_its_verdict():
    options = {"policy": rb.make_policy(Sign).with_parameters([-0.1, 0.1, 0, 0]), "steps": 4000}
    whole = rb.train("reinforce", Sign, **options)
    cut = rb.train("reinforce", Ledger(Sign, 2500, interrupt), **options)
    assert_same(rb.resume(cut, Sign, steps=4000 - cut.steps), whole)
    np.testing.assert_array_equal(whole.policy.parameters, whole.last_iterate.parameters)
    assert_same(rb.resume(whole, Sign, steps=1), whole)


@pytest.mark.parametrize("source", ["own", "global", "hidden"])
def test_rare_noise_that_no_seed_fixes_is_no_other_task(source):
    class Jackpot(Short):
        rng = np.random.default_rng(0)

        def step(self, action):
            draw = {"own": self.rng, "global": random, "hidden": hidden}[source].random()
            seen, reward, *rest = super().step(action)
            return seen, reward + 100 * (draw < 0.001), *rest

    random.seed(0)
    hidden = np.random.default_rng(0)
    run = rb.train("mh", Jackpot, steps=10_000)
    assert run.journal.witnesses[1].total >= 100
    assert rb.resume(run, Jackpot, steps=100).steps > run.steps


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda env: rb.train(rb.BayesianActorCritic(batch=10**6), env, steps=10**7), "batch"),
        (lambda env: rb.train(rb.SMC(particles=10**5, episodes=10**4), env, steps=9), "episodes"),
    ],
)
def test_an_oversized_batch_is_refused_before_any_work(call, word):
    ledger = Ledger()
    with pytest.raises(ValueError, match=word):
        call(ledger)
    assert ledger.steps == 0


def test_an_oversized_trace_is_refused_as_soon_as_its_size_shows():
    ledger, policy = Ledger(as_function("Pendulum-v1")), rb.make_policy("Pendulum-v1")
    for env in ("Pendulum-v1", ledger):
        with pytest.raises(ValueError, match="The trace would take 1,000,000,000"):
            rb.evaluate(policy, env, episodes=10**6, trace=True)
    assert ledger.resets < 10**4


def test_a_task_that_a_callback_has_changed_resumes_as_it_now_is():
    env = Sign()
    run = rb.train("reinforce", env, iterations=9, callback=lambda run: setattr(env, "pay", 2))
    assert len(rb.resume(run, env, iterations=1).history) == 10
    with pytest.raises(ValueError, match="another task"):
        rb.resume(run, Sign, iterations=1)
