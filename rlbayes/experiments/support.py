"""What long jobs share: progress bars, interrupts, workers and optional packages."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from rlbayes import checks
from rlbayes.rollouts.source import Source


def progress_bar(total: int, unit: str, label: str, shown: bool) -> Any:
    """A bar that appears after two seconds and leaves nothing behind. TQDM_DISABLE=1 hides it."""
    from tqdm import tqdm

    hidden: dict[str, Any] = {} if shown else {"disable": True}
    scaled = total >= 10_000
    return tqdm(
        total=total, unit=unit, desc=label, unit_scale=scaled, delay=2, leave=False, **hidden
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


def workers(source: Source, n_jobs: int | None) -> int:
    """How many workers `n_jobs` stands for. None defers to `joblib.parallel_config`."""
    import joblib

    if n_jobs is not None and checks.whole("n_jobs", n_jobs, -1024, 100_000) == 0:
        raise ValueError("n_jobs cannot be 0. Use 1 for no workers, or -1 for one a core.")
    if source.is_object and n_jobs not in (None, 1):
        raise ValueError(
            "An environment object cannot be shared between workers. Pass its id, or a function "
            "that makes it, or leave n_jobs out."
        )
    return 1 if source.is_object else int(joblib.effective_n_jobs(n_jobs and int(n_jobs)))


def in_parallel(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], count: int
) -> Iterator[Any]:
    """`function(*job)` for each job, in order, on `count` workers."""
    import joblib

    if count == 1 or not jobs:
        return (function(*job) for job in jobs)
    # Arrays that joblib maps into workers are read-only, which would compile everything anew.
    pool = joblib.Parallel(count, return_as="generator", batch_size=1, max_nbytes=None)
    return pool(joblib.delayed(function)(*job) for job in jobs)


def optional(module: str, extra: str) -> Any:
    """Import a package that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module}, from the extra rlbayes[{extra}]: pip install ".[{extra}]" in '
            "the repository."
        ) from error
