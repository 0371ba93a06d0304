"""The tables of a survey."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stoker.studies.engine import tables
from stoker.studies.engine.rows import Row

NAME = "survey"


class SurveyedJob(Row, frozen=True):
    job_id: str
    """The scheduler's id. Without a scheduler, Darshan takes the process id."""
    user: str
    program: str
    """Its name, with Python's script or module. Arguments are never kept."""
    start: str
    """In ISO 8601 and UTC."""
    nprocs: int
    """The most processes that were alive at once."""
    run_s: float
    """The time during which at least one of them ran."""
    io_s: float
    """The time that the slowest process spent in file calls."""
    lost_process_hours: float
    """Each log's `io_s` times its processes, since ranks wait for the slowest."""
    files: int
    bytes_read: int
    bytes_written: int
    findings: str
    """Names of rules, with spaces between them."""
    cure: str
    """For the first finding."""
    logs: int
    log: str
    """The path of the job's longest-running log."""


class SkippedLog(Row, frozen=True):
    part = "_skipped"

    log: str
    reason: str


@dataclass(frozen=True)
class Survey:
    jobs: list[SurveyedJob]
    """Those that lost most time come first."""
    skipped: list[SkippedLog]
    logs: int
    new_logs: int
    """The logs that no earlier survey had read."""

    def without_names(self) -> "Survey":
        """Number the jobs, users and programs, and drop the paths, which hold users' names."""
        seen: dict[str, dict[str, int]] = {"user": {}, "program": {}}

        def hidden(place: int, job: SurveyedJob) -> SurveyedJob:
            names = {
                key: f"{key}-{known.setdefault(getattr(job, key), len(known) + 1)}"
                for key, known in seen.items()
            }
            return job.model_copy(update=names | {"job_id": f"job-{place}", "log": ""})

        jobs = [hidden(place, job) for place, job in enumerate(self.jobs, 1)]
        skipped = [
            SkippedLog(log=f"log-{place}", reason=one.reason)
            for place, one in enumerate(self.skipped, 1)
        ]
        return Survey(jobs, skipped, self.logs, self.new_logs)

    def write(self, results: Path) -> None:
        """Write the tables that the report reads."""
        for kind, rows in ((SkippedLog, self.skipped), (SurveyedJob, self.jobs)):
            tables.write(table_of(kind, rows), results / f"{NAME}{kind.part}.csv")


def table_of(kind: type[Row], rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame([row.model_dump() for row in rows], columns=list(kind.model_fields))


def by_user(jobs: pd.DataFrame) -> pd.DataFrame:
    """Rank the users by their lost time. Each gets the cure that applies to most of it."""
    lost = "lost_process_hours"
    users = jobs.groupby("user").agg(jobs=("job_id", "size"), lost_process_hours=(lost, "sum"))
    cures = jobs.groupby(["user", "cure"], as_index=False)[[lost]].sum()
    cures = cures.sort_values(lost, kind="stable").drop_duplicates("user", keep="last")
    users = users.join(cures.set_index("user")["cure"]).reset_index()
    return users.sort_values(lost, ascending=False, kind="stable")
