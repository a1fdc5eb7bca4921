"""What each chapter does alike: parameters, seeds, workers, sentences, tables and verdicts."""

import html
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown, display
from joblib import Parallel, delayed

from booktools import figures, parameters, verdicts
from booktools.claims import CLAIMS
from booktools.verdicts import Check
from rlbayes.stats import Estimate


class Chapter:
    """Checks the parameters in `namespace` against `kinds`, and sets the book's style."""

    def __init__(self, namespace: dict[str, Any], **kinds: Any) -> None:
        parameters.check(namespace, kinds)
        self.seed, self.is_quick = namespace["seed"], namespace["scale"] == "quick"
        self._seeds, self._n_jobs = namespace.get("seeds"), namespace.get("n_jobs", 1)
        figures.use_style()
        # The MCMC paper's own environment is v0. Workers read the filter from the environment.
        warnings.filterwarnings("ignore", ".*CartPole-v0 is out of date")
        os.environ["TQDM_DISABLE"] = "1"
        if self.is_quick:
            say("**Quick scale.** This is a smoke run, with few seeds and short budgets.")

    def size(self, full: Any, quick: Any) -> Any:
        """The value for this chapter's scale."""
        return quick if self.is_quick else full

    def seeds(self, full: int = 30) -> list[int]:
        """Seeds for an experiment. A side sweep asks for 10, and gets no more than the main one."""
        count = self._seeds or self.size(full, 3)
        count = min(count, full) if full < 30 else count
        return [int(s) for s in np.random.SeedSequence(self.seed).generate_state(count)]

    def each(
        self, function: Callable[[Any, int], Any], cases: Mapping[Any, Any], seeds: Sequence[int]
    ) -> dict[Any, list[Any]]:
        """`function(case, seed)` for each case and seed, on the workers. The cases take turns."""
        jobs = (delayed(function)(case, seed) for seed in seeds for case in cases.values())
        results = Parallel(self._n_jobs)(jobs)
        return {label: results[i :: len(cases)] for i, label in enumerate(cases)}

    def verdict(self, claim: str, checks: list[Check], raw: Mapping[str, Any]) -> None:
        """Show a verdict, and leave it with the raw scores in the output for the build to find."""
        record = {
            "claim": claim,
            "checks": [(c.name, [float(x) for x in c.estimate], *c[2:]) for c in checks],
            "raw": {str(name): np.asarray(x, float).ravel().tolist() for name, x in raw.items()},
        }
        title = f"<p><b>{claim}.</b> {html.escape(CLAIMS[claim][0])}: "
        text = title + verdicts.badge(checks, self.is_quick) + "</p>" + verdicts.table(checks)
        display(HTML(text), metadata={"verdict": record})


def say(text: str) -> None:
    """Show a sentence whose numbers were just computed."""
    display(Markdown(text))


def show(rows: Any, index: str = "") -> None:
    """Show a table, from `{row: {column: value}}` or a list of rows. Values may be estimates."""
    if isinstance(rows, Mapping):
        rows = [{index: label, **row} for label, row in rows.items()]
    cells = pd.DataFrame([{key: _cell(value) for key, value in row.items()} for row in rows])
    display(HTML(f'<div class="results">{cells.to_html(index=False, border=0, na_rep="")}</div>'))


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        value = exactly(value)
    if isinstance(value, Estimate):
        return verdicts.number(value)
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)


def exactly(value: Any) -> Estimate:
    """A number that involves no chance."""
    return Estimate(float(value), float(value), float(value))
