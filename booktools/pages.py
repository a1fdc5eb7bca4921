"""The parts of the book that are assembled from what the chapters computed."""

import base64
import csv
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from booktools import verdicts
from booktools.claims import CLAIMS, MCMC, QUADRATURE
from booktools.verdicts import Check
from rlbayes.stats import Estimate

DEFAULTS: dict[str, Any] = {"scale": "full", "seed": 0}
FRONT_FIGURE = "fig-repairs"


class Finding(NamedTuple):
    """All that the chapters found about one claim."""

    checks: list[Check]
    chapters: list[str]
    raw: list[tuple[str, str, int, float]]


def collect(notebooks: dict[str, Any]) -> dict[str, Finding]:
    """Each claim's checks, from every chapter that has some. A claim with none is an error."""
    found = {claim: Finding([], [], []) for claim in CLAIMS}
    for name, notebook in notebooks.items():
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        for record in filter(None, (o.get("metadata", {}).get("verdict") for o in outputs)):
            checks, chapters, raw = found[record["claim"]]
            checks += [Check(label, Estimate(*x), *rest) for label, x, *rest in record["checks"]]
            chapters.append(name)
            raw += [(name, k, i, x) for k, xs in record["raw"].items() for i, x in enumerate(xs)]
    if missing := [claim for claim, finding in found.items() if not finding.checks]:
        raise ValueError(f"No chapter gave a verdict on {', '.join(missing)}.")
    return found


def _verdict_page(found: dict[str, Finding], is_quick: bool) -> str:
    lines = []
    for letter, title in (("M", MCMC), ("Q", QUADRATURE)):
        lines.append(f"## {title}")
        for claim, (checks, chapters, _) in found.items():
            if claim.startswith(letter):
                text, evidence = CLAIMS[claim]
                links = ", ".join(f"{{ref}}`{c} <{c}-{claim.lower()}>`" for c in chapters)
                lines += [
                    f"(verdict-{claim.lower()})=\n### {claim}. {text}",
                    f"<p>{verdicts.badge(checks, is_quick)}</p>",
                    f"**In the paper.** {evidence}. **Our rule and cell** are in {links}.",
                    verdicts.table(checks),
                ]
    return "\n\n".join(lines)


def _summary(found: dict[str, Finding], is_quick: bool) -> str:
    rows = ["| | claim | verdict |", "|---|---|---|"]
    for claim, finding in found.items():
        link, word = f"{{ref}}`{claim} <verdict-{claim.lower()}>`", verdicts.decide(finding.checks)
        badge = f'<strong class="verdict verdict-{word.split()[0]}">{word}</strong>'
        rows.append(f"| {link} | {CLAIMS[claim][0]} | {badge}{' (smoke run)' * is_quick} |")
    return "\n".join(rows)


def _tally(found: dict[str, Finding], is_quick: bool) -> str:
    sentences = [
        "**This build is a quick smoke run, and its verdicts are not evidence.**"
    ] * is_quick
    for letter, paper in (("M", "MCMC"), ("Q", "quadrature")):
        words = [verdicts.decide(f.checks) for claim, f in found.items() if claim[0] == letter]
        sentences.append(
            f"Of the {paper} paper's {len(words)} claims, we count "
            f"{words.count(verdicts.REPRODUCED)} reproduced, "
            f"{words.count(verdicts.NOT_REPRODUCED)} not reproduced and "
            f"{words.count(verdicts.INCONCLUSIVE)} inconclusive."
        )
    return " ".join(sentences)


def _status(notebooks: dict[str, Any], parameters: dict[str, Any]) -> str:
    seconds = {name: notebook.metadata.seconds for name, notebook in notebooks.items()}
    scale, seed = parameters["scale"], parameters["seed"]
    packages = ("rlbayes", "numpy", "scipy", "numba", "gymnasium", "papermill", "jupyter-book")
    return "\n".join(
        [
            "| chapter | scale | seed | seconds |\n|---|---|--:|--:|",
            *(
                f"| {{doc}}`/chapters/{n}` | {scale} | {seed} | {s:.0f} |"
                for n, s in seconds.items()
            ),
            f"| **all** | | | **{sum(seconds.values()):.0f}** |",
            f"\nRun on {os.cpu_count()} {platform.machine()} cores, with Python "
            f"{platform.python_version()}, "
            + ", ".join(f"{name} {metadata.version(name)}" for name in packages)
            + ".",
        ]
    )


def _parameters(notebooks: dict[str, Any]) -> str:
    lines = []
    for name, notebook in notebooks.items():
        cell = next(c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
        lines.append(f"### {name}\n\n```python\n{cell.source}\n```")
    return "\n\n".join(lines)


def _front_figure(notebooks: dict[str, Any]) -> bytes:
    for cell in (cell for notebook in notebooks.values() for cell in notebook.cells):
        if cell.metadata.get("mystnb", {}).get("figure", {}).get("name") == FRONT_FIGURE:
            return base64.b64decode(cell.outputs[0].data["image/png"])
    raise ValueError(f"No chapter has the figure {FRONT_FIGURE}.")


def _write_source_pages(src: Path) -> None:
    """A page for each file of the package that the book links to as `source/<path>.md`."""
    texts = (p.read_text("utf-8") for end in ("md", "ipynb") for p in src.glob(f"chapters/*.{end}"))
    for name in {name for text in texts for name in re.findall(r"\(source/([\w/]+)\.md\)", text)}:
        page = src / "chapters" / "source" / f"{name}.md"
        page.parent.mkdir(parents=True, exist_ok=True)
        listing = f"```{{literalinclude}} /rlbayes/{name}.py\n:linenos:\n```"
        front = "---\norphan: true\nnosearch: true\n---"
        page.write_text(f"{front}\n\n# rlbayes/{name}.py\n\n{listing}\n")


def write_all(src: Path, notebooks: dict[str, Any], parameters: dict[str, Any]) -> None:
    """Write what the Markdown pages include, under `chapters/generated`."""
    found, is_quick = collect(notebooks), parameters["scale"] == "quick"
    folder = src / "chapters" / "generated"
    folder.mkdir()
    texts = {
        "verdicts": _verdict_page(found, is_quick),
        "summary": _summary(found, is_quick),
        "tally": _tally(found, is_quick),
        "status": _status(notebooks, parameters),
        "parameters": _parameters(notebooks),
    }
    for name, text in texts.items():
        (folder / f"{name}.inc").write_text(text + "\n", "utf-8")
    (folder / "front.png").write_bytes(_front_figure(notebooks))
    with (folder / "raw-results.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(claim, *row) for claim, finding in found.items() for row in finding.raw]
        csv.writer(file).writerows([("claim", "chapter", "quantity", "run", "value"), *rows])
    _write_source_pages(src)
