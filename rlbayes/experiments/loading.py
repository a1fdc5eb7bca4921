"""Opening a saved run or posterior."""

from typing import Any

from rlbayes.algorithms import ALGORITHMS
from rlbayes.experiments import archive
from rlbayes.experiments.posterior import Posterior
from rlbayes.experiments.run import Run

_KINDS: dict[str, Any] = {"run": Run, "posterior": Posterior}


def load(path: archive.PathLike) -> Any:
    """The `Run` or `Posterior` that its `save` wrote. No code in the file is ever run.

    Raises:
        ValueError: The file is damaged, is not from rlbayes, or is from a newer version.
    """
    header, arrays = archive.read(path)
    if isinstance(name := header.get("algorithm"), str) and name not in ALGORITHMS:
        raise ValueError(
            f"{path} is a run of {name!r}, which this copy of rlbayes does not know. Upgrade it "
            "or, if the algorithm is your own, add its class to rlbayes.algorithms.ALGORITHMS."
        )
    try:
        return _KINDS[header["kind"]]._restore(header, arrays)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise archive.damaged(path, error) from None
