import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit, softmax

import rlbayes as rb
from rlbayes.sampling import diagnostics
from tests.oracles import PROBLEMS
from tests.toys import MDP, Ledger, PlainMDP, Sign

ARMS = PROBLEMS["unequal noise"]


def is_right(problem, draws):
    mean_error, sd_error = problem.errors(draws)
    return mean_error < 0.02 and sd_error < 0.1


@pytest.mark.parametrize("method", ["mh", "smc", "surrogate"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_exact_posteriors(name, method):
    posterior = rb.sample_posterior(MDP, **PROBLEMS[name].arguments(), method=method)
    assert posterior.draws.shape[:2] == (4, 1000)
    assert is_right(PROBLEMS[name], posterior.draws)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_exact_posteriors_on_the_gymnasium_path(name):
    problem = PROBLEMS[name]
    target = {"temperature": problem.temperature, "prior_scale": problem.prior_scale}
    tables = gym.make(MDP, **problem.env_kwargs).unwrapped
    posterior = rb.sample_posterior(PlainMDP.like(tables), **target, method="mh", n_jobs=2)
    assert is_right(problem, posterior.draws)


def test_the_same_test_rejects_algorithm_1():
    printed = rb.MetropolisHastings(
        proposal_scale=1, temperature=0.2, cooling=1, prior_scale=1, episodes=32, estimate="stored"
    )
    assert not is_right(
        ARMS, rb.train(printed, MDP, env_kwargs=ARMS.env_kwargs, iterations=10_000).draws
    )


def test_a_hundred_parameters():
    # With one step, the states' logits are independent: 50 one-dimensional integrals.
    gains = np.linspace(-1, 1, 50)
    kwargs = {"rewards": np.c_[np.zeros(50), gains]}
    posterior = rb.sample_posterior(
        MDP, temperature=0.01, env_kwargs=kwargs, chains=2, draws=400, method="smc"
    )
    z = np.linspace(-9, 9, 1001)
    exact = softmax(-(z**2) / 4 + gains[:, None] * expit(z) / (50 * 0.01), axis=1) @ expit(z)
    assert (
        np.sqrt(((posterior.policy.probabilities(np.arange(50))[:, 1] - exact) ** 2).mean()) < 0.02
    )


def test_the_value_baseline_is_used():
    # The noisy arms come at the second step. At λ = 0 the critic stands in for their rewards.
    tables = {"transitions": np.eye(2)[[[1, 1]] * 2], "start": [1, 0], "horizon": 2}
    tables |= {"rewards": [[0, 0], [1, 0.6]], "reward_noise": [[0, 0], [0, 3]]}
    arguments = {"env_kwargs": tables, "temperature": 0.2}
    with pytest.warns(rb.SamplingWarning):
        plain, helped = (
            rb.sample_posterior(MDP, **arguments, value_baseline=decay, draws=40, chains=2)
            for decay in (None, 0)
        )
    assert helped.settings["episodes"] < plain.settings["episodes"] / 2


def test_the_value_baseline_leaves_the_posterior_alone():
    problem = PROBLEMS["several steps"]
    posterior = rb.sample_posterior(MDP, **problem.arguments(), value_baseline=1, chains=2)
    assert is_right(problem, posterior.draws)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"max_episodes": 8, "draws": 200}, "Raise max_episodes"),
        ({"draws": 10}, "Raise draws"),
        ({"value_baseline": 0.5, "draws": 200}, "biases"),
    ],
)
def test_doubts_are_warned_of_and_kept(options, word):
    with pytest.warns(rb.SamplingWarning) as caught:
        posterior = rb.sample_posterior(MDP, **ARMS.arguments(), **options)
    assert [str(warning.message) for warning in caught] == list(posterior.warnings)
    assert word in "".join(posterior.warnings)


def test_chains_that_disagree_are_warned_of(monkeypatch):
    def stuck(self, chains, target, rng):
        jitter = rng.normal(0, 0.01, (self.chains, chains.wanted, 2))
        return chains._replace(draws=chains.points[:, None] + jitter)

    monkeypatch.setattr("rlbayes.sampling.exact.MarkovChains._advanced", stuck)
    with pytest.warns(rb.SamplingWarning) as caught:
        rb.sample_posterior(MDP, **ARMS.arguments(), draws=100)
    assert any("R-hat" in str(warning.message) for warning in caught)


def test_diagnostics_match_arviz():
    import arviz

    draws = np.random.default_rng(0).normal(size=(4, 1000, 3))
    for t in range(1, 1000):
        draws[:, t] += [0, 0.8, 0.5] * draws[:, t - 1]
    draws[0, :, 2] += 1
    data = arviz.convert_to_dataset(draws)
    np.testing.assert_allclose(diagnostics.r_hat(draws), arviz.rhat(data)["x"], rtol=1e-6)
    np.testing.assert_allclose(diagnostics.effective_size(draws), arviz.ess(data)["x"], rtol=0.05)


def test_summaries_against_the_exact_posterior(tmp_path):
    posterior = rb.sample_posterior(MDP, **ARMS.arguments(), method="smc")
    points, mass = ARMS.grid()
    bands = posterior.bands(0, level=0.8)
    exact = np.interp([0.1, 0.9], mass.cumsum(), points[:, 0])
    assert [bands.low[1], bands.high[1]] == pytest.approx(exact, abs=0.02)
    p = np.c_[points, 1 - points]
    information = mass @ (p * np.log2(p / (mass @ p))).sum(axis=1)
    assert posterior.disagreement(0) == pytest.approx(information, abs=0.015)
    returns = posterior.returns(MDP, env_kwargs=ARMS.env_kwargs, episodes=20_000)
    assert returns.mean() == pytest.approx(
        gym.make(MDP, **ARMS.env_kwargs).unwrapped.value(posterior.policy), abs=0.04
    )
    assert posterior.to_arviz().posterior["theta"].shape == (4, 1000, 2)
    posterior.save(tmp_path / "posterior.npz")
    loaded = rb.load(tmp_path / "posterior.npz")
    np.testing.assert_array_equal(loaded.draws, posterior.draws)
    assert (loaded.settings, loaded.steps, repr(loaded)) == (
        posterior.settings,
        posterior.steps,
        repr(posterior),
    )


@pytest.mark.filterwarnings("ignore::rlbayes.SamplingWarning")
def test_steps_are_counted_the_scaling_is_fixed_and_workers_change_nothing():
    ledger, options = Ledger(), {"temperature": 5, "chains": 2, "draws": 10, "thin": 1}
    serial = rb.sample_posterior(ledger, **options)
    assert (serial.steps, ledger.open) == (ledger.steps, 0)
    np.testing.assert_array_equal(serial.template.ranges, rb.make_policy(Sign).ranges)
    np.testing.assert_array_equal(
        rb.sample_posterior(Sign, n_jobs=2, **options).draws, serial.draws
    )

    late = Ledger(fail_at=serial.steps - 20, fault=lambda *_: 1 / 0)
    with pytest.raises(rb.TrainingError, match="ZeroDivisionError") as caught:
        rb.sample_posterior(late, **options)
    so_far = caught.value.run.draws
    np.testing.assert_array_equal(so_far, serial.draws[:, : so_far.shape[1]])


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"method": "hmc"},
        {"draws": 10**9},
        {"method": "smc", "thin": 2},
        {"chains": 0.5},
        {"regret": 1},
        {"steps": -1},
        {"method": "surrogate", "max_episodes": 8},
        {"method": "mh", "temperature": None, "regret": 1},
    ],
)
def test_mistakes_come_before_any_work(options):
    ledger = Ledger()
    with pytest.raises(ValueError, match=list(options)[-1]):
        rb.sample_posterior(ledger, **{"temperature": 1} | options)
    assert ledger.steps == 0
