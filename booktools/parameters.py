"""Checking a chapter's parameters, in the forms in which papermill delivers them."""

import ast
import contextlib
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
import yaml
from pydantic import AfterValidator, Field

from rlbayes import checks
from rlbayes.algorithms import ALGORITHMS

Count = Annotated[int, Field(ge=1, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Positives = Annotated[list[Positive], Field(min_length=1)]
_Name = Annotated[str, AfterValidator(lambda name: checks.one_of("algorithm", name, ALGORITHMS))]
Algorithms = Annotated[list[_Name], Field(min_length=1)]

COMMON: dict[str, Any] = {
    "seed": Annotated[int, Field(ge=0)],
    "scale": Literal["full", "quick"],
    "seeds": Annotated[int, Field(ge=3, le=10_000)] | None,
    "n_jobs": Annotated[int, Field(ge=1)] | Literal[-1],
}


def _as_typed(value: Any, kind: Any) -> Any:
    """What the user meant by `value`: `-r` sends all as text, and `-p` does so for lists."""
    wants_list = any(get_origin(part) is list for part in (kind, *get_args(kind)))
    if isinstance(value, str):
        value = value.strip()
        if wants_list:
            with contextlib.suppress(yaml.YAMLError):
                value = yaml.safe_load("[" + value.strip("[]()") + "]")
        elif value.lower() in ("none", "null", ""):
            value = None
        elif kind is not str:
            for number in (int, float):  # YAML would leave "1e6" as text
                with contextlib.suppress(ValueError):
                    return number(value)
    if isinstance(value, bool) and kind is not bool:
        return str(value)  # or True would pass for 1
    return [value] if wants_list and not isinstance(value, list | tuple) else value


def check(namespace: dict[str, Any], kinds: dict[str, Any]) -> None:
    """Replace the parameters in a notebook's `namespace` by their checked values.

    Papermill only warns of a name that the notebook does not have, so this looks through the cell
    that it injected.
    """
    kinds = {name: kind for name, kind in COMMON.items() if name in namespace} | kinds
    injected = [cell for cell in namespace.get("In", ()) if cell.startswith("# Parameters\n")]
    targets = (node for cell in injected for node in ast.walk(ast.parse(cell)))
    names = {n.id for n in targets if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in kinds.items()}
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    model = pydantic.create_model("Parameters", __config__=config, **fields)
    try:
        given = {name: _as_typed(namespace[name], kinds.get(name)) for name in {*kinds, *names}}
        namespace.update(model.model_validate(given))
    except pydantic.ValidationError as error:
        faults = [
            f"{fault['loc'][0]} = {fault['input']!r}: "
            + ("no such parameter" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        raise ValueError(f"{'; '.join(faults)}. The parameters are {', '.join(kinds)}.") from None
