"""Posteriors whose best policies are hard to find."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit, gammaln, softmax

import rlbayes as rb
from rlbayes.compiled import CompiledEnv, exp, kernel
from rlbayes.rollouts.source import Source
from rlbayes.sampling import modes
from tests.toys import MDP, PlainMDP, as_function


def lock(length):
    """Only `length` second actions in a row pay, and they pay 1."""
    moves, rewards = np.zeros((length + 1, 2, length + 1)), np.zeros((length + 1, 2))
    moves[:, 0, length] = moves[length, 1, length] = rewards[length - 1, 1] = 1
    moves[np.arange(length), 1, np.arange(length) + 1] = 1
    return {
        "transitions": moves,
        "rewards": rewards,
        "start": np.eye(length + 1)[0],
        "horizon": length,
    }


def exact_chance(length, temperature, prior_scale):
    """J is a product of independent chances, so exp(J/T) is a series in their moments."""
    z, k = np.linspace(-8, 8, 4001), np.arange(400)
    moments = softmax(-(z**2) / 2) @ expit(2**0.5 * prior_scale * z)[:, None] ** np.arange(401)
    terms = softmax(length * np.log(moments[:-1]) - k * np.log(temperature) - gammaln(k + 1))
    return terms @ (moments[1:] / moments[:-1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:After 100 moves")  # it mixes slowly, and says so
@pytest.mark.parametrize(("method", "tolerance"), [("smc", 0.01), ("surrogate", 0.02)])
def test_a_sparse_reward_is_found(method, tolerance):
    options = {"temperature": 0.04, "prior_scale": 3, "draws": 250, "method": method}
    posterior = rb.sample_posterior(MDP, env_kwargs=lock(14), **options)
    found = posterior.policy.probabilities(np.arange(14))[:, 1].mean()
    assert found == pytest.approx(exact_chance(14, 0.04, 3), abs=tolerance)


@pytest.mark.parametrize("seed", range(5))
def test_one_rewarded_episode_leads_the_search_to_the_mode(seed):
    policy, rng = rb.make_policy(MDP, env_kwargs=lock(14)), np.random.default_rng(seed)
    with Source(MDP, lock(14)).open() as simulator:
        best = modes.search(simulator, policy, 1.0, 30_000, rng)
    assert policy.with_parameters(best[0]).probabilities(np.arange(14))[:, 1].prod() > 0.5


def test_a_reward_that_is_seen_too_seldom_to_learn_from_is_warned_of():
    moves, rewards = np.tile([0.9995, 0.0005], (2, 2, 1)), np.zeros((2, 2, 2))
    rewards[:, 0, 1] = 2000
    kwargs = {"transitions": moves, "rewards": rewards, "horizon": 1}
    options, seen = {"env_kwargs": kwargs, "temperature": 2000, "steps": 60_000, "draws": 100}, []
    for seed in range(3):
        with pytest.warns(rb.SamplingWarning, match="nearly all episodes earned the same"):
            found = rb.sample_posterior(MDP, **options, seed=seed)
        seen.append(found.journal.position.state.archive.halves.any())
    assert any(seen)


@kernel
def _nothing(b):
    pass


@kernel
def _needle(b):
    for i in range(b.n):
        miss = (b.action[0, i] - CENTER) / WIDTH
        b.reward[i] = exp(-miss * miss / 2)
        b.terminated[i] = True


CENTER, WIDTH = 2.5, 0.01
SPACES = gym.spaces.Discrete(1), gym.spaces.Box(-np.inf, np.inf, (1,))
gym.register("Needle-v0", lambda: CompiledEnv(_nothing, _needle, *SPACES))


def needle_share(temperature):
    """The posterior's mass within 0.1 of the needle, over the action's mean and log 2σ."""
    mean = np.union1d(np.linspace(-6, 6, 601), CENTER + np.linspace(-0.1, 0.1, 801))[:, None]
    spread = np.linspace(-10, 6, 801)
    variance = WIDTH**2 + (0.5 * np.exp(spread)) ** 2
    value = WIDTH / variance**0.5 * np.exp(-((mean - CENTER) ** 2) / (2 * variance))
    mass = np.exp(value / temperature - (mean**2 + spread**2) / 2).sum(axis=1)
    mass *= np.gradient(mean[:, 0])
    return mass[abs(mean[:, 0] - CENTER) < 0.1].sum() / mass.sum()


# The mode holds nearly all the mass, about half of it, and nearly none.
@pytest.mark.parametrize("method", ["mh", "smc", "surrogate"])
@pytest.mark.parametrize("temperature", [0.03, 0.044, 0.1])
def test_a_narrow_mode_gets_its_right_weight(temperature, method):
    posterior = rb.sample_posterior("Needle-v0", temperature=temperature, method=method)
    found = (abs(posterior.draws[..., 0] - CENTER) < 0.1).mean()
    assert found == pytest.approx(needle_share(temperature), abs=0.05)


@pytest.mark.slow
def test_the_default_finds_hidden_modes_through_python():
    posterior = rb.sample_posterior(as_function("Needle-v0"), temperature=0.044)
    found = (abs(posterior.draws[..., 0] - CENTER) < 0.1).mean()
    assert found == pytest.approx(needle_share(0.044), abs=0.05)
    env = PlainMDP.like(gym.make(MDP, **lock(14)).unwrapped)
    posterior = rb.sample_posterior(env, temperature=0.04, prior_scale=3, draws=125)
    found = posterior.policy.probabilities(np.arange(14))[:, 1].mean()
    assert found == pytest.approx(exact_chance(14, 0.04, 3), abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rlbayes.SamplingWarning")
def test_a_mode_that_the_surrogate_cannot_weigh_is_not_passed_over_in_silence():
    trained = rb.make_policy(MDP, env_kwargs=lock(24)).with_parameters(np.tile([0, 30], 25))
    options = {"temperature": 0.025, "prior_scale": 5, "draws": 100, "chains": 2, "steps": 10**6}
    found = rb.sample_posterior(
        MDP, env_kwargs=lock(24), policy=trained, method="surrogate", **options
    )
    assert len(found.journal.position.state.modes) == 1
    assert any("cannot weigh it" in warning for warning in found.warnings)


@pytest.mark.slow
def test_a_trained_policy_shows_the_way_to_a_mode_that_no_search_would_find():
    kwargs, options = lock(24), {"temperature": 0.025, "prior_scale": 5, "draws": 100, "chains": 2}
    with pytest.warns(rb.SamplingWarning, match="these draws are the prior"):
        blind = rb.sample_posterior(MDP, env_kwargs=kwargs, method="smc", **options)
    assert blind.rarest_event == 3 / blind.episodes == 3 * 24 / blind.steps
    assert blind.rarest_event > 2**-24
    trained = blind.template.with_parameters(np.tile([0, 30], 25))
    with warnings.catch_warnings(action="ignore", category=rb.SamplingWarning):
        found = rb.sample_posterior(MDP, env_kwargs=kwargs, method="smc", policy=trained, **options)
    chance = found.policy.probabilities(np.arange(24))[:, 1].mean()
    assert chance == pytest.approx(exact_chance(24, 0.025, 5), abs=0.02)


def test_each_draw_has_episodes_of_its_own():
    arms = {"rewards": [[1.0, 1.0]], "reward_noise": 4.0}
    posterior = rb.sample_posterior(MDP, env_kwargs=arms, temperature=50, method="smc", draws=100)
    returns = posterior.returns(MDP, env_kwargs=arms, draws=400, episodes=16)
    assert (returns.mean(), returns.std()) == pytest.approx((1, 1), abs=0.15)


@pytest.mark.filterwarnings("ignore::rlbayes.SamplingWarning")
def test_the_bar_moves_during_the_warm_up(monkeypatch, capsys):
    from tqdm import tqdm

    def eager(total, *_):
        return tqdm(total=total, disable=False, mininterval=0, miniters=0)

    monkeypatch.setattr("rlbayes.jobs.progress_bar", eager)
    monkeypatch.setattr("rlbayes.experiments.loop.TICK", 0)
    rb.sample_posterior(MDP, temperature=1, draws=8)
    assert len({line for line in capsys.readouterr().err.split("\r") if "beta" in line}) > 4
