"""Tables as people have them."""

import io

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlbayes as rb
from rlbayes.models import tables
from rlbayes.models.tables import Columns

NAMES = Columns(["T"], ["heat"], "gain", "run", "t", "done")


def heater(rows=120, runs=2, seed=0):
    """T' = 0.9 T + 2 + 0.05 heat, with a row every three seconds."""
    rng, table = np.random.default_rng(seed), []
    for run in range(runs):
        level = 30.0
        for row in range(rows):
            heat = round(rng.uniform(0, 100), 2)
            table.append((run, 3.0 * row, level, heat, -abs(level - 45), False))
            level = round(0.9 * level + 2 + 0.05 * heat + 0.1 * rng.normal(), 3)
    return pd.DataFrame(table, columns=["run", "t", "T", "heat", "gain", "done"])


def fit(table, **options):
    return rb.fit_model(table, "T", "heat", "gain", **{"episode": "run", "time": "t"} | options)


def dates(table):
    return pd.Timestamp("2026-03-29 01:58", tz="Europe/Paris") + pd.to_timedelta(table["t"], "s")


SAVED_OTHERWISE = {
    "shuffled": lambda x: x.sample(frac=1, random_state=0).sort_values("run", kind="stable"),
    "spaces in names": lambda x: x.rename(columns=lambda name: f" {name} "),
    "all text": lambda x: x.astype(str),
    "nullable": lambda x: x.convert_dtypes(),
    "dates across a change of clocks": lambda x: x.assign(t=dates(x)),
    "dates as text": lambda x: x.assign(t=dates(x).astype(str)),
    "an index of two levels": lambda x: x.set_index(["run", "t"]),
    "one index for all rows": lambda x: x.set_axis([0] * len(x)),
    "named runs": lambda x: x.assign(run=x["run"].map({0: "b", 1: "a"}).astype("category")),
    "empty last line": lambda x: pd.read_csv(io.StringIO(x.to_csv(index=False) + ",,,,,\n")),
}


@pytest.mark.parametrize("change", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_table_saved_otherwise_reads_as_the_clean_one(change):
    (clean, _, _), (other, _, interval) = (
        tables.read(x, NAMES) for x in (heater(), change(heater()))
    )
    for ours, theirs in zip(clean, other, strict=True):
        np.testing.assert_allclose(ours, theirs)
    assert interval == pytest.approx(3)


@given(st.sets(st.integers(1, 118), max_size=8), st.sampled_from(["T", "heat", "gain", "t", None]))
def test_nothing_is_learned_across_a_gap_or_an_empty_cell(holes, column):
    table = heater(runs=1)
    if column:
        table.loc[list(holes), column] = np.nan
    log, order, _ = tables.read(table := table if column else table.drop(list(holes)), NAMES)
    lost = holes if column in ("heat", "gain") else holes | {row - 1 for row in holes}
    assert set(table.index[order[log.is_linked]]) == set(range(119)) - lost
    assert log.is_first.sum() == 1


@pytest.mark.parametrize("flagged", [[4, 9], [3, 8], [3, 4, 8, 9]])
def test_an_end_may_be_flagged_on_the_last_row_or_on_the_step_to_it(flagged):
    table = heater(5)
    table.loc[flagged, "done"] = True
    assert np.flatnonzero(tables.read(table, NAMES)[0].is_terminal).tolist() == [4, 9]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.assign(T=x["T"].astype(object).mask(x.index == 7, "Bad")), "'T'.*7.*'Bad'"),
        (lambda x: x.assign(heat=x["heat"].astype(str).str.replace(".", ",")), "'heat'.*decimal"),
        (lambda x: x.assign(T=x["T"].mask(x.index == 7, np.inf)), "'T'.*finite"),
        (lambda x: x.assign(T=x["T"] + 1e9), "'T'.*Subtract"),
        (lambda x: x.assign(heat=np.nan), "too few.*'heat' is empty"),
        (lambda x: x[:12], "too few.*'T'"),
        (lambda x: x.assign(run=x.index), "too few.*'run'"),
        (lambda x: x.assign(run=0), "'t'.*episode="),
        (lambda x: x.assign(run=x["run"].where(x["t"] == 0)), "'run' is empty"),
        (
            lambda x: x.assign(t=np.random.default_rng(0).exponential(3, 240).cumsum()),
            "'t'.*uneven",
        ),
        (lambda x: x.assign(t=np.where(x["t"] < 300, x["t"], 3 * x["t"] - 600)), "'t'.*uneven"),
        (lambda x: x.assign(t="01/02/2026 10:00"), "'t'.*to_datetime"),
        (lambda x: x.drop(columns="heat"), "no column 'heat'"),
        (lambda x: pd.concat([x, x["T"]], axis=1), "more than one column 'T'"),
    ],
)
def test_a_bad_table_is_refused_by_the_name_of_its_column(change, words):
    with pytest.raises(ValueError, match=words):
        fit(change(heater()))


def test_other_mistakes_name_their_remedy():
    untraced = rb.evaluate(rb.make_policy("CartPole-v1"), "CartPole-v1", episodes=2)
    for kind, words, call in [
        (TypeError, "read_csv", lambda: rb.fit_model("log.csv", "T", "heat")),
        (TypeError, "trace=True", lambda: rb.fit_model(untraced)),
        (TypeError, "observations=", lambda: rb.fit_model(heater())),
        (ValueError, "of their own", lambda: rb.fit_model(heater(), ["T", "heat"], "heat")),
        (ValueError, "'heat' runs from", lambda: fit(heater(), action_space=spaces.Discrete(3))),
        (ValueError, "'heat' runs from", lambda: fit(heater(), action_space=spaces.Box(0, 1))),
        (ValueError, "Fill in", lambda: fit(heater()).forecast(heater().assign(T=np.nan))),
        (ValueError, "one number", lambda: rb.fit_model(heater(), "T", "heat", lambda seen: 0)),
        (ValueError, "no reward", lambda: rb.make_policy(rb.fit_model(heater(), "T", "heat"))),
        (ValueError, "'t' has a row every 6", lambda: fit(heater()).forecast(heater()[::2])),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_a_forecast_is_on_the_index_and_sees_only_the_first_rows():
    model, other = fit(heater()), heater(seed=1)
    forecast = model.forecast(shuffled := other.sample(frac=1, random_state=0))
    assert forecast.index.equals(shuffled.index)
    assert list(forecast) == ["T", "T_low", "T_high"]
    assert (forecast["T"] - other["T"]).std() == pytest.approx(0.1 / np.sqrt(1 - 0.81), rel=0.4)
    assert 0.85 < other["T"].between(*forecast.sort_index().iloc[:, 1:].T.values).mean() <= 1
    blind = shuffled.assign(T=shuffled["T"].where(shuffled["t"] < 3 * model.history))
    pd.testing.assert_frame_equal(model.forecast(blind), forecast)
    (axes,) = rb.plot_forecast(model, other)
    np.testing.assert_array_equal(axes.lines[0].get_ydata()[:120], other["T"][:120])


@pytest.mark.parametrize("reading", [0, -999])
@pytest.mark.parametrize("rows", [[0], [119], [120], [50], [50, 52, 200], range(30, 36)])
def test_a_glitch_counts_as_an_empty_cell_and_is_named(rows, reading):
    table = heater()
    glitched, empty = (
        table.assign(T=table["T"].mask(table.index.isin(rows), x)) for x in (reading, np.nan)
    )
    with pytest.warns(UserWarning, match=f"'T'.*{len(rows)} of its cells.*row {rows[0]}"):
        log = tables.read(glitched, NAMES)[0]
    np.testing.assert_array_equal(log.observations, tables.read(empty, NAMES)[0].observations)


@pytest.mark.filterwarnings("error")
def test_a_step_that_stays_is_no_glitch():
    table = heater()
    table.loc[60:119, "T"] += 500
    assert tables.read(table, NAMES)[0].is_seen.all()


@pytest.mark.parametrize(
    "form", [lambda x: x, lambda x: x.astype(str), lambda x: x.to_period(), lambda x: x.date]
)
def test_an_index_of_dates_orders_the_rows(form):
    days, table = pd.date_range("2026-01-01", periods=120), heater(runs=1)
    log, _, interval = tables.read(table.set_axis(form(days))[::-1], Columns(["T"], ["heat"]))
    assert (log.observations[:, 0].tolist(), interval) == (table["T"].tolist(), 86_400)


def test_true_and_false_are_numbers_even_beside_an_empty_cell():
    table = pd.read_csv(io.StringIO("T,on\n1,True\n2,\n3,False\n"))
    actions = tables.read(table, Columns(["T"], ["on"]))[0].actions
    np.testing.assert_array_equal(actions[:, 0], [1, np.nan, 0])
