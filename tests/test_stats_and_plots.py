import dataclasses

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.stats import t

import rlbayes as rb
from rlbayes import stats
from tests.toys import MDP


def test_statistics_by_hand():
    assert stats.interquartile_mean([0, 1, 2, 3, 4, 5, 6, 100]) == 3.5
    assert stats.probability_of_improvement([1, 3], [1, 2]) == 2.5 / 4
    difference, p = stats.welch([1, 2, 3], [5, 6, 7])
    error = (2 / 3) ** 0.5
    assert difference == pytest.approx(
        [-4, -4 - t.ppf(0.975, 4) * error, -4 + t.ppf(0.975, 4) * error]
    )
    assert p == pytest.approx(2 * t.sf(4 / error, 4))
    assert stats.welch([5, 5], [5, 5]) == ((0, 0, 0), 1)
    with pytest.raises(ValueError, match="finite"):
        stats.bootstrap(np.mean, [1, np.nan])


def test_bootstrap_intervals_cover():
    samples = np.random.default_rng(0).normal(size=(200, 30))
    covered = [low < 0 < high for _, low, high in (stats.bootstrap(np.mean, x) for x in samples)]
    assert 0.89 < np.mean(covered) < 0.98


def test_tables_and_plots_of_a_comparison():
    label = r"_cost in $ \nope $"
    table = rb.compare(
        {label: "mh", "rac": "rac", "c": "em-pg"}, "CartPole-v1", seeds=3, steps=5000
    )
    last = table.groupby(["algorithm", "seed"])["test_return"].last()
    assert stats.summary(table)["mean"][label] == pytest.approx(last[label].mean())
    pairs = stats.pairwise(table)
    assert pairs["p_holm"].min() == pytest.approx(min(3 * pairs["p"].min(), 1))
    _, ax = plt.subplots()
    assert rb.plot_comparison(table, ax) is ax
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 3
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(last[label].mean(), rel=0.2)


def test_plots_of_a_run_and_a_posterior():
    run = rb.train("mh", MDP, iterations=5)
    np.testing.assert_array_equal(
        rb.plot_run(run, y="temperature").lines[0].get_ydata(), run.history["temperature"]
    )
    posterior = rb.sample_posterior(MDP, temperature=10, method="smc", draws=100)
    drawn = [line.get_ydata() for line in rb.plot_posterior(posterior, [0, 1]).lines]
    np.testing.assert_allclose(np.transpose(drawn), posterior.policy.probabilities([0, 1]))
    assert len(rb.plot_posterior(posterior).lines[0].get_xdata()) == 40
    for plot, wrong in [(rb.plot_posterior, run), (rb.plot_comparison, run), (rb.plot_run, [run])]:
        with pytest.raises(TypeError, match="This plot takes"):
            plot(wrong)


def test_a_posterior_is_drawn_with_the_environments_own_values():
    def offset():
        env = gym.wrappers.TransformObservation(
            gym.make(MDP), lambda s: s + 5, Discrete(10, start=5)
        )
        return gym.wrappers.TransformAction(env, lambda a: a + 1, Discrete(4, start=-1))

    flat = rb.sample_posterior(MDP, temperature=10, method="smc", draws=100)
    posterior = dataclasses.replace(flat, template=rb.make_policy(offset))
    lines = rb.plot_posterior(posterior, [6, 9]).lines
    assert [line.get_label() for line in lines] == [f"action {a}" for a in (-1, 0, 1, 2)]
    assert np.mean([line.get_xdata() for line in lines], axis=0) == pytest.approx([6, 9])
