"""Saving a job as it goes."""

import itertools
import time

from rlbayes import jobs, storage
from rlbayes.experiments.posterior import Posterior
from rlbayes.experiments.run import Run

LONGEST_WAIT = 60.0  # seconds
SHARE = 1 / 20  # of a run's time: the most that goes on saving, and the most that a crash loses


class Checkpoint:
    """A file that follows a job."""

    def __init__(self, path: storage.PathLike) -> None:
        self.path = storage.destination(path)
        self._started = self.due = time.monotonic()
        self._has_saved = self._has_failed = False

    def save(self, job: Run | Posterior) -> None:
        """Write the file. After one success, a failure is no reason to stop the job."""
        began = time.monotonic()
        try:
            if not self._has_saved:
                self._spare_other_work(job)
            job.save(self.path)
            self._has_saved = True
        except OSError as error:
            has_failed, self._has_failed = self._has_failed, True
            if not (has_failed or self._has_saved):
                raise OSError(f"The checkpoint cannot be written: {error}") from error
            if not has_failed:
                jobs.warn(f"The checkpoint is out of date, because saving failed: {error}")
        now = time.monotonic()
        wait = min(SHARE * (now - self._started), LONGEST_WAIT)
        self.due = now + max(wait, (now - began) / SHARE)

    def _spare_other_work(self, job: Run | Posterior) -> None:
        """Starting a script again after a crash must not wipe out what it had saved."""
        if not self.path.exists() or self.path.stat().st_size == 0 or self._holds_past_of(job):
            return
        names = (self.path.with_stem(f"{self.path.stem}.{i}") for i in itertools.count(1))
        spare = self.path.rename(next(name for name in names if not name.exists()))
        jobs.warn(
            f"{self.path} held other work, which is now in {spare}. To go on with a saved run, "
            "call rb.resume(rb.load(path), env, steps=..., checkpoint=path)."
        )

    def _holds_past_of(self, job: Run | Posterior) -> bool:
        try:
            header, arrays = storage.read(self.path)
            steps = arrays.get("unfinished/steps", header["position"]["steps"])
            return header["job"] == job.journal.job and int(steps) <= job.steps
        except (ValueError, KeyError):
            return False
