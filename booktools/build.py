"""Build the book: `python -m booktools.build [--scale quick] [--seed 7]`.

Papermill executes each chapter into `_build/executed`, unless a copy made from the same code and
parameters is there. Sphinx then turns a copy of the sources, `_build/src`, into `_build/html`.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
import yaml
from traitlets.config import Config

from booktools import pages

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "_build"
INPUTS = (
    "rlbayes/**/*.py",
    "booktools/*.py",
    "chapters/tuned/*",
    "benchmarks/results/*",
    "requirements.txt",
)
ONLY_FOR_PAGES = ("build.py", "pages.py", "sphinx_fixes.py")


def chapters() -> list[Path]:
    """The notebooks, in the order of the table of contents."""
    parts = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
    paths = (ROOT / f"{page['file']}.ipynb" for part in parts for page in part["chapters"])
    return [path for path in paths if path.exists()]


def inputs_digest(root: Path, notebook: Any, parameters: dict[str, Any]) -> str:
    """A digest of all that a chapter's outputs depend on. Its prose is not part of that."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    digest = hashlib.sha256(json.dumps([code, parameters]).encode())
    for pattern in INPUTS:
        is_read = not pattern.startswith("benchmarks") or any("benchmark" in cell for cell in code)
        for path in sorted(root.glob(pattern)) if is_read else ():
            if path.name not in ONLY_FOR_PAGES:
                digest.update(path.read_bytes())
    return digest.hexdigest()


def executed(path: Path, parameters: dict[str, Any]) -> Any:
    """The chapter with today's prose, and outputs from this build or from an equal one."""
    source, stored = nbformat.read(path, 4), BUILD / "executed" / path.name
    digest = inputs_digest(ROOT, source, parameters)
    result = nbformat.read(stored, 4) if stored.exists() else None
    if result is None or result.metadata.get("inputs") != digest:
        print(f"{path.stem}: running", flush=True)
        started = time.perf_counter()
        stored.parent.mkdir(parents=True, exist_ok=True)
        result = papermill.execute_notebook(
            path,
            stored,
            parameters,
            cwd=ROOT,
            progress_bar=False,
            request_save_on_cell_execute=False,
            config=Config(KernelManager={"transport_encryption": "auto"}),
        )
        result.metadata.update(inputs=digest, seconds=time.perf_counter() - started)
        nbformat.write(result, stored)
        print(f"{path.stem}: {result.metadata.seconds:.0f} s", flush=True)
    else:
        print(f"{path.stem}: unchanged", flush=True)
    ran = (cell for cell in result.cells if cell.cell_type == "code")
    cells = []
    for cell in source.cells:
        cells.append(cell)
        if cell.cell_type == "code":
            cell.outputs = next(ran).outputs
            if "parameters" in cell.metadata.get("tags", ()):
                cells.append(next(ran))  # the values that this build injected
                cells[-1].metadata = {"tags": ["remove-cell"] * (parameters == pages.DEFAULTS)}
    source.cells = cells
    source.metadata.update(
        seconds=result.metadata.seconds, language_info=result.metadata.language_info
    )
    return source


def all_executed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Every chapter, by name.

    A full chapter fills the cores with its own workers. A quick one spends most of its time
    starting up, so those run side by side, with no workers.
    """
    paths, side_by_side = chapters(), 1
    if parameters["scale"] == "quick":
        side_by_side = min(joblib.cpu_count(), 4)
        os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    jobs = (joblib.delayed(executed)(path, parameters) for path in paths)
    results = joblib.Parallel(side_by_side, batch_size=1)(jobs)
    return {path.stem: result for path, result in zip(paths, results, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", choices=("full", "quick"), default=pages.DEFAULTS["scale"])
    parser.add_argument("--seed", type=int, default=pages.DEFAULTS["seed"])
    parameters = vars(parser.parse_args())
    notebooks = all_executed(parameters)

    src = BUILD / "src"
    for stale in (src, BUILD / "html", BUILD / ".doctrees"):
        shutil.rmtree(stale, ignore_errors=True)
    for folder in ("chapters", "rlbayes"):
        skipped = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
        shutil.copytree(ROOT / folder, src / folder, ignore=skipped)
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / name, src)
    for name, notebook in notebooks.items():
        nbformat.write(notebook, src / "chapters" / f"{name}.ipynb")
    pages.write_all(src, notebooks, parameters)

    tool = Path(sys.executable).with_name("jupyter-book")
    options = ["--path-output", str(ROOT), "--warningiserror", "--keep-going", "--quiet"]
    subprocess.run([tool, "build", src, *options], check=True)


if __name__ == "__main__":
    main()
