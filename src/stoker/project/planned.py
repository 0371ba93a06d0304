"""Finds the job that makes a record. A study is planned only when one of its jobs is asked for."""

from pathlib import Path

from stoker.config.workloads import MAX_JOBS
from stoker.errors import StokerError
from stoker.studies.engine.jobs import Job
from stoker.studies.engine.planning import Planner
from stoker.studies.registry import STUDIES

# The folders of results/ that are not named after their study.
_FOLDERS = {"datasets": "pack", "packs": "pack"}


class PlannedJobs:
    """The jobs that a config describes, by the paths of their records."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._studies: dict[str, dict[Path, Job]] = {}
        self._turns: dict[Path, int] = {}

    def __getitem__(self, record: Path) -> Job:
        return self.of_study(study_of(record))[record]

    def find(self, record: Path) -> Job | None:
        study = study_of(record)
        return self.of_study(study).get(record) if study in STUDIES else None

    def planned_so_far(self, record: Path) -> Job | None:
        """Like `find`, but for any file, since it plans nothing."""
        return self._studies.get(study_of(record), {}).get(record)

    def of_study(self, study: str) -> dict[Path, Job]:
        if study not in self._studies:
            jobs = {job.record: job for job in STUDIES[study].plan(self._planner)}
            if sum(not job.is_extra for job in jobs.values()) > MAX_JOBS:
                raise StokerError(f"{study} is past the limit of {MAX_JOBS:,} jobs. Split it.")
            self._studies[study] = jobs
            self._turns |= {record: turn for turn, record in enumerate(jobs)}
        return self._studies[study]

    def records(self, study: str) -> list[Path]:
        """List the records that a study's target asks for."""
        jobs = self.of_study(study)
        return [record for record, job in jobs.items() if not (job.on_demand or job.is_extra)]

    def priority(self, job: Job) -> int:
        """Rank a job by the order in which its study planned it, the first highest."""
        return len(self.of_study(study_of(job.record))) - self._turns[job.record]


def study_of(record: Path) -> str:
    folder = "".join(record.parts[1:2])
    return _FOLDERS.get(folder, folder)
