"""Writing a benchmark's figures, with the machine that they were measured on."""

import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
PACKAGES = (
    "numpy",
    "numba",
    "gymnasium",
    "torch",
    "stable_baselines3",
    "sb3_contrib",
    "cma",
    "libsumo",
)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def machine() -> dict[str, Any]:
    """The processor, and the versions of the packages that are being timed."""
    versions = {d.name.replace("-", "_"): d.version for d in metadata.distributions()}
    return {
        "processor": processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: versions[name] for name in PACKAGES if name in versions},
    }


def record(name: str, results: Any) -> None:
    """Print the results, and write them to `results/<name>.json`."""
    command = f"python -m benchmarks.{name}"
    text = json.dumps({"command": command, "machine": machine(), "results": results}, indent=1)
    print(text)
    (RESULTS / f"{name}.json").write_text(text + "\n")
