import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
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

    posterior = rb.sample_posterior(MDP, temperature=10, method="smc", draws=100)
    posterior.template = rb.make_policy(offset)
    lines = rb.plot_posterior(posterior, [6, 9]).lines
    assert [line.get_label() for line in lines] == [f"action {a}" for a in (-1, 0, 1, 2)]
    assert np.mean([line.get_xdata() for line in lines], axis=0) == pytest.approx([6, 9])


@pytest.mark.parametrize("seeds", [3, 4, 6, 10])
def test_intervals_cover_with_few_seeds(seeds):
    table = stats.summary(dict(enumerate(np.random.default_rng(1).normal(size=(400, seeds)))))
    for name in ("mean", "iqm"):
        assert 0.92 < ((table[f"{name}_low"] < 0) & (table[f"{name}_high"] > 0)).mean() < 0.99


@pytest.mark.parametrize(
    "call",
    [
        lambda: stats.holm([0.1, 1.2]),
        lambda: stats.holm([-0.1]),
        lambda: stats.holm([np.nan, 0.5]),
        lambda: stats.welch([1, 2], [3, 5], level=95),
        lambda: stats.welch([1, 1], [1, 1], level=0),
        lambda: stats.bootstrap(np.mean, [1, 2], level=1),
        lambda: stats.mean([1, 2], level=np.nan),
    ],
)
def test_impossible_p_values_and_levels(call):
    with pytest.raises(ValueError, match=r"0 (to|and) 1"):
        call()


def study(seeds=4, **options):
    return rb.compare(["reinforce", "mh"], "CartPole-v1", seeds=seeds, steps=5000, **options)


def test_the_order_of_rows_and_a_trip_through_csv_change_nothing(tmp_path):
    table = study()
    shuffled = table.sample(frac=1, random_state=0)
    assert list(stats.summary(shuffled).index) == ["reinforce", "mh"]
    for statistic in (stats.summary, stats.pairwise):
        pd.testing.assert_frame_equal(statistic(shuffled), statistic(table), check_exact=True)
    curves = [rb.plot_comparison(each).lines[0].get_xydata() for each in (table, shuffled)]
    np.testing.assert_array_equal(*curves)
    shuffled.to_csv(tmp_path / "table.csv")
    read = pd.read_csv(tmp_path / "table.csv")
    pd.testing.assert_frame_equal(stats.summary(read), stats.summary(table).sort_index())


def test_runs_that_a_column_tells_apart_are_not_merged():
    tables = [
        rb.compare(["mh"], env, seeds=2, iterations=n, test_every=n).assign(task=env)
        for env, n in [("CartPole-v1", 2), ("Acrobot-v1", 3)]
    ]
    with pytest.raises(ValueError, match="more than one run"):
        stats.summary(pd.concat(tables))
    assert len(stats.summary(rb.compare({None: "mh", 0.9: "mh"}, MDP, seeds=2, iterations=1))) == 2


def test_joined_tables_lose_no_run():
    first = study()
    more_seeds = stats.summary(pd.concat([first, study(range(2, 6))]))  # two runs are in both
    pd.testing.assert_frame_equal(more_seeds, stats.summary(study(6)))
    two_policies = stats.summary(pd.concat([first, study(policy="mlp")]))
    assert dict(two_policies["seeds"]) == {
        f"{name} ({kind})": 4 for name in ("reinforce", "mh") for kind in ("linear", "mlp")
    }
    with pytest.raises(ValueError, match="more than one run of reinforce with seed 0"):
        stats.summary(pd.concat([first, study(env_kwargs={"max_episode_steps": 9})]))
