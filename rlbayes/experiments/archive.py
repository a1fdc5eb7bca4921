"""The saved-file format: one .npz of plain arrays, with a JSON header in the array "header"."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rlbayes import checks
from rlbayes.policies import spaces
from rlbayes.policies.policy import Policy

VERSION = 1
PathLike = str | os.PathLike[str]


def write(path: PathLike, kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write the file whole or not at all: a file that is already there survives any failure."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file name, such as run.npz.")
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format": "rlbayes", "version": VERSION, "kind": kind, **header})
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            np.savez_compressed(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. A damaged, foreign or newer file raises ValueError."""
    foreign = ValueError(f"{path} is not an rlbayes file. load opens what run.save writes.")
    with Path(path).expanduser().open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise foreign
        try:
            with zipfile.ZipFile(file) as members:
                names, size = members.namelist(), sum(m.file_size for m in members.infolist())
            if "header.npy" not in names:
                raise foreign
            if size > 16 * checks.MAX_STORED_NUMBERS:
                raise MemoryError(f"{path} unpacks to {size:,} bytes, more than rlbayes writes.")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            raise error if error is foreign else damaged(path, error) from None
    try:
        header = json.loads(arrays.pop("header").tobytes())
    except ValueError:
        raise foreign from None
    if not isinstance(header, dict) or header.get("format") != "rlbayes":
        raise foreign
    if not isinstance(header.get("version"), int):
        raise damaged(path, KeyError("version"))
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} was saved by a newer rlbayes, in format {header['version']}. This one reads "
            f"formats up to {VERSION}. Upgrade rlbayes."
        )
    return header, arrays


def damaged(path: PathLike, cause: Exception) -> ValueError:
    """The error for a file of ours that cannot be read."""
    return ValueError(f"{path} is damaged or incomplete ({cause!r}). Restore it from a copy.")


def describe_policy(policy: Policy) -> dict[str, Any]:
    """All that fixes a policy's behaviour, as JSON. Floats survive it exactly."""
    net = policy.network
    return {
        "kind": policy.kind,
        "observation_space": spaces.describe(policy.observations.space),
        "action_space": spaces.describe(policy.actions.space),
        "hidden": net.hidden,
        "ranges": policy.ranges.tolist(),
        "gains": [net.input_gain, net.output_gain],
        "parameters": policy.parameters.tolist(),
    }


def rebuild_policy(saved: dict[str, Any]) -> Policy:
    """The policy that `describe_policy` described."""
    seen, taken = (spaces.rebuild(saved[name]) for name in ("observation_space", "action_space"))
    shape = saved["hidden"], np.array(saved["ranges"], float), tuple(saved["gains"])
    return Policy(saved["kind"], seen, taken, *shape).with_parameters(saved["parameters"])


def section(arrays: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """The arrays called `name/...`, by the rest of their names."""
    prefix = name + "/"
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
