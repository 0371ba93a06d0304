"""Records which checkpoints a checkpoint was trained from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Lineage:
    # Which of a script's calls of Keras's `fit` it belongs to. Each is a training of its own.
    fit: int = 1
    # For each run that it goes on from, that run's number and the save that was resumed.
    resumed: list[list[int]] = field(default_factory=list)
    # The Slurm jobs that trained it.
    jobs: list[str] = field(default_factory=list)

    def continued(self, run: int, save: int) -> Lineage:
        """Return the lineage of a run that resumes this checkpoint."""
        return Lineage(self.fit, [*self.resumed, [run, save]], self.jobs)

    def in_this_job(self) -> Lineage:
        jobs = {*self.jobs, os.environ.get("SLURM_JOB_ID", "")} - {""}
        return Lineage(self.fit, self.resumed, sorted(jobs))

    def descends_from(self, run: int, save: int) -> bool:
        return any(run == resumed and save <= last for resumed, last in self.resumed)


def requeued_job() -> str | None:
    """Return this job's id, if it has run before."""
    has_restarted = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    return os.environ.get("SLURM_JOB_ID") if has_restarted else None
