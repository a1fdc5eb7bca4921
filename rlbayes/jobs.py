"""What long jobs share: errors and warnings, progress bars, interrupts and optional packages."""

import importlib
import inspect
import itertools
import sys
import traceback
import warnings
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


class TrainingError(RuntimeError):
    """A failure in mid-run.

    Attributes:
        run: The work so far, as a run or a posterior, which can be saved or resumed.
        reason: What went wrong, without the advice.
    """

    def __init__(self, reason: str, run: Any = None) -> None:
        advice = "" if run is None else "\nThe work so far is in this error's .run."
        super().__init__(reason + advice)
        self.reason, self.run = reason, run


class TrainingWarning(UserWarning):
    """Training did not improve the policy. The message names a remedy."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, as from the line of the user's code that called rlbayes."""
    callers = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    depth = len(list(itertools.takewhile(lambda name: name.startswith("rlbayes."), callers)))
    warnings.warn(message, category, stacklevel=depth + 1)


def progress_bar(total: float | None, unit: str, label: str, shown: bool) -> "tqdm[Any]":
    """A bar that appears after two seconds and leaves nothing behind. TQDM_DISABLE=1 hides it."""
    from tqdm import tqdm

    hidden: dict[str, Any] = {} if shown else {"disable": True}
    scaled = total is None or total >= 10_000
    return tqdm(
        total=total,
        unit=unit,
        desc=label,
        unit_scale=scaled,
        delay=2,
        miniters=0,
        leave=False,
        **hidden,
    )


def is_interrupt(error: BaseException | None) -> bool:
    """Whether Ctrl-C caused `error`. Inside compiled code it surfaces as another exception."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__
    return error is not None


def one_blas_thread() -> AbstractContextManager[Any]:
    """Our matrices are too small to gain from threads, and threads change how sums round."""
    return _thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@cache
def _thread_pools(_has_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def optional(module: str, extra: str) -> ModuleType:
    """Import a package that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from the extra rlbayes[{extra}]: pip install {module}."
        ) from error
