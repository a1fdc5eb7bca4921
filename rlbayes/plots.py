"""One-line plots. Each draws on `ax`, or on new axes, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from rlbayes import checks, stats
from rlbayes.algorithms import ALGORITHMS
from rlbayes.experiments.posterior import Posterior
from rlbayes.experiments.run import COUNTERS, Run
from rlbayes.policies.spaces import Actions

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Okabe and Ito's colours and two of Paul Tol's, which readers with colour blindness can tell apart.
_PALETTE = ["#0072B2", "#56B4E9", "#009E73", "#D55E00", "#882255", "#CC79A7", "#E69F00"]
COLOURS = dict(zip(ALGORITHMS, [*_PALETTE, "#777777", "#332288"], strict=False))


def _axes(ax: "Axes | None") -> "Axes":
    from matplotlib import pyplot  # slow to import

    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _text(label: Any) -> str:
    """A label as Matplotlib must be given it, so that it reads no mathematics into it."""
    return str(label).replace("$", r"\$")


def _require(given: Any, kind: type, wanted: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"This plot takes {wanted}, not a {type(given).__name__}.")


def _table(given: Any, wanted: str) -> "pd.DataFrame":
    import pandas as pd

    _require(given, pd.DataFrame, wanted)
    return given


def _action_names(actions: Actions) -> list[str]:
    """A name for each column of a policy's outputs, with the values that the environment gets."""
    several = len(actions.levels) > 1
    if actions.is_continuous:
        return [f"action[{i}]" for i in range(len(actions.levels))]
    return [
        f"action[{i}] = {low + k:.0f}" if several else f"action {low + k:.0f}"
        for i, (low, levels) in enumerate(zip(actions.low, actions.levels, strict=True))
        for k in range(levels)
    ]


def plot_run(
    run: "Run | pd.DataFrame", ax: "Axes | None" = None, *, x: str = "steps", y: str = "mean_return"
) -> "Axes":
    """A column of a run's history against another.

    >>> import rlbayes as rb
    >>> plot_run(rb.train("mh", "CartPole-v1", iterations=5)).get_xlabel()
    'steps'
    """
    table, name = (run.history, run.settings.name) if isinstance(run, Run) else (run, None)
    table = _table(table, "one run or its history")
    for column in (x, y):
        checks.one_of("column", column, list(table.columns))
    ax = _axes(ax)
    ax.plot(table[x], table[y], label=name, color=None if ax.lines else COLOURS.get(name or ""))
    ax.set(xlabel=_text(x), ylabel=_text(y).replace("_", " "))
    return ax


def plot_comparison(
    table: "pd.DataFrame", ax: "Axes | None" = None, *, x: str = "steps", y: str = "test_return"
) -> "Axes":
    """Each algorithm's mean over the seeds, with a 95% bootstrap interval, from `compare`.

    Seeds reach their tests at different values of `x`, so each curve is first interpolated onto the
    tests' mean positions. The legend counts the runs that failed, which are not in the mean.
    """
    import seaborn

    checks.one_of("x", x, COUNTERS)
    checks.one_of("column", y, list(_table(table, "the table from compare").columns))
    ax, groups = _axes(ax), table.groupby("algorithm", sort=False)
    taken = {COLOURS.get(str(label)) for label, _ in groups}
    spare = [c for c in COLOURS.values() if c not in taken] + seaborn.husl_palette(len(groups))
    handles, labels = [], []
    for label, group in groups:
        runs = [run for _, run in group.groupby("seed") if run[y].notna().all()]
        colour, failed = (
            COLOURS.get(str(label)) or spare.pop(0),
            group["seed"].nunique() - len(runs),
        )
        grid, curves = np.empty(0), np.empty((1, 0))
        if runs:
            places = np.linspace(0, 1, max(map(len, runs)))
            grid = np.mean([np.quantile(run[x], places) for run in runs], axis=0)
            curves = np.array([np.interp(grid, run[x], run[y]) for run in runs])
        labels.append(_text(label) + f" ({failed} failed)" * bool(failed))
        marker = "o" if len(grid) == 1 else None
        handles += ax.plot(grid, curves.mean(axis=0), c=colour, marker=marker, label=labels[-1])
        if len(runs) > 1:
            _, low, high = np.transpose([stats.bootstrap(np.mean, column) for column in curves.T])
            ax.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    ax.legend(handles, labels)
    ax.set(xlabel=x, ylabel=_text(y).replace("_", " ") + " (mean, 95% interval)")
    return ax


def plot_posterior(
    posterior: Posterior,
    observations: Any = None,
    ax: "Axes | None" = None,
    *,
    x: Any = None,
    level: float = 0.9,
) -> "Axes":
    """The posterior mean and a credible band of each action's probability, or of a mean action.

    Args:
        posterior: From `sample_posterior`.
        observations: A batch of observations. Without it, the plot shows the parameters.
        ax: The axes to draw on.
        x: A position for each observation, which joins them into curves.
        level: The share of the draws inside each band.
    """
    from matplotlib.axes import Axes

    _require(posterior, Posterior, "a posterior")
    if isinstance(observations, Axes):
        raise TypeError("The second argument is the observations. Pass the axes as ax=.")
    template, states = posterior.template, None
    if observations is None:
        flat = posterior.draws.reshape(-1, posterior.draws.shape[2], 1)
        mean, (low, high) = flat.mean(0), np.quantile(flat, [(1 - level) / 2, (1 + level) / 2], 0)
        names, labels = ("parameter", "value"), [""]
    else:
        mean, low, high = map(np.atleast_2d, posterior.bands(observations, level))
        if isinstance(template.observations.space, Discrete):
            states = np.ravel(observations)
        across = "place in the batch" if states is None and x is None else "observation"
        names = across, "mean action" if template.actions.is_continuous else "probability"
        labels = _action_names(template.actions)
    ax = _axes(ax)
    if x is None:
        _draw_bars(ax, np.arange(len(mean)) if states is None else states, mean, low, high, labels)
    else:
        _draw_curves(ax, x, mean, low, high, labels)
    if len(labels) > 1:
        ax.margins(y=0.15)  # room for the legend
        ax.legend(ncols=min(len(labels), 4), fontsize="small", loc="upper center", borderaxespad=0)
    ax.set(xlabel=names[0], ylabel=f"{names[1]} (mean, {level:.0%} band)")
    return ax


def _draw_bars(ax: "Axes", x: Any, mean: Any, low: Any, high: Any, labels: list[str]) -> None:
    for a, label in enumerate(labels):
        places = x + 0.5 * (a - (len(labels) - 1) / 2) / len(labels)
        (line,) = ax.plot(places, mean[:, a], "o", label=label)
        ax.vlines(places, low[:, a], high[:, a], color=line.get_color())
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def _draw_curves(ax: "Axes", x: Any, mean: Any, low: Any, high: Any, labels: list[str]) -> None:
    for a, label in enumerate(labels):
        (line,) = ax.plot(x, mean[:, a], label=label)
        ax.fill_between(x, low[:, a], high[:, a], color=line.get_color(), alpha=0.2, linewidth=0)
