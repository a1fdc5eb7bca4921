import json
import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest

from booktools import build, pages, parameters, protocols, verdicts
from booktools.verdicts import Check
from rlbayes.stats import Estimate

ROOT = Path(__file__).parents[2]
KINDS = {
    "steps": parameters.Count,
    "sweep": parameters.Positives,
    "names": parameters.Algorithms,
    "on": bool,
}
DEFAULTS = {
    "seed": 0,
    "scale": "full",
    "seeds": None,
    "steps": 1,
    "sweep": [1],
    "names": ["mh"],
    "on": True,
}


@pytest.mark.parametrize(
    ("name", "forms", "value"),
    [
        ("seed", ["7", 7.0, " 7 ", "7.0"], 7),
        ("steps", ["1e6", 1e6, "1_000_000"], 10**6),
        ("seeds", ["None", "null", None], None),
        ("sweep", ["0.1,1e-3", "[0.1, 0.001]", "(0.1, 1e-3)", ["0.1", 0.001]], [0.1, 0.001]),
        ("sweep", ["2", 2], [2.0]),
        ("names", ["mh,rac", "['mh', 'rac']", '["mh","rac"]', "mh, rac"], ["mh", "rac"]),
        ("on", ["false", "False", "no", 0, "0"], False),
    ],
)
def test_parameters_as_people_pass_them(name, forms, value):
    for form in forms:
        namespace = DEFAULTS | {name: form}
        parameters.check(namespace, KINDS)
        assert (namespace[name], type(namespace[name])) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 1.5),
        ("seed", True),
        ("scale", "fast"),
        ("sweep", "a"),
        ("sweep", "{"),
        ("names", "ppo"),
        ("sede", 1),
    ],
)
def test_bad_parameters(name, value):
    namespace = DEFAULTS | {name: value, "In": [f"# Parameters\n{name} = {value!r}\n"]}
    with pytest.raises(ValueError, match=f"{name} = .*The parameters are seed, scale"):
        parameters.check(namespace, KINDS)


@pytest.mark.slow
def test_papermill_stops_at_a_misspelt_parameter(tmp_path):
    import papermill

    with pytest.raises(papermill.PapermillExecutionError, match="sede = 7: no such parameter"):
        papermill.execute_notebook(
            ROOT / "chapters/theory.ipynb", tmp_path / "out.ipynb", {"sede": 7}
        )


def test_verdict_rules():
    holds, fails = Check("", Estimate(2, 1, 3), above=0), Check("", Estimate(2, 1, 3), below=1)
    still_open = Check("", Estimate(1, -1, 3), above=0, seeds=30)
    assert verdicts.decide([holds]) == "reproduced"
    assert verdicts.decide([holds, still_open]) == "inconclusive"
    assert verdicts.decide([holds, still_open, fails]) == "not reproduced"
    assert (
        Check("", Estimate(0, -5, 5), -1, 1).outcome == "inconclusive"
    )  # wide is not "no difference"
    assert "about 120 seeds" in verdicts.badge([holds, still_open], is_quick=False)
    assert "smoke run" in verdicts.badge([holds], is_quick=True)
    assert "&lt;b&gt;" in verdicts.table([holds._replace(name="<b>")])
    with pytest.raises(ValueError, match="finite"):
        verdicts.decide([Check("", Estimate(np.nan, 0, 1), above=0)])


def test_a_claim_without_a_verdict_fails_the_build():
    with pytest.raises(ValueError, match="M1, M2"):
        pages.collect({})


def test_code_and_parameters_rerun_a_chapter_but_prose_does_not(tmp_path):
    shutil.copytree(
        ROOT / "rlbayes", tmp_path / "rlbayes", ignore=shutil.ignore_patterns("__pycache__")
    )
    notebook = nbformat.read(ROOT / "chapters/theory.ipynb", 4)
    digests = [build.inputs_digest(tmp_path, notebook, {})]
    notebook.cells[0].source += " More prose."
    assert build.inputs_digest(tmp_path, notebook, {}) == digests[0]
    digests.append(build.inputs_digest(tmp_path, notebook, {"seed": 1}))
    notebook.cells[1].source += "\nx = 1"
    digests.append(build.inputs_digest(tmp_path, notebook, {}))
    (tmp_path / "rlbayes/algorithms/mh.py").write_text("")
    assert len({*digests, build.inputs_digest(tmp_path, notebook, {})}) == 4


def test_chapters_are_listed_and_stored_without_outputs():
    assert set(build.chapters()) == set(ROOT.glob("chapters/*.ipynb"))
    for path in build.chapters():
        cells = nbformat.read(path, 4).cells
        (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
        assert cell.source.startswith("seed = 0")
        assert 'scale = "full"' in cell.source
        assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize("path", sorted(protocols.TUNED.glob("*.json")), ids=lambda path: path.stem)
def test_no_tuned_setting_is_at_the_edge_of_its_range(path):
    assert json.loads(path.read_text())["command"].endswith(path.stem)
    for row in protocols.tuned_table(path.stem):
        low, high = np.log(row["searched"])
        assert 0.05 < (np.log(row["value"]) - low) / (high - low) < 0.95, row


@pytest.mark.parametrize(("page", "least"), [("README.md", 475), ("chapters/compiled.md", -15)])
def test_the_examples_run_and_learn(page, least, capsys):
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1],
        {"__name__": "example"},
    )
    assert float(capsys.readouterr().out.split()[0]) > least
