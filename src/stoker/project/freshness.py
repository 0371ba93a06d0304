"""Decides from the fingerprints whether a record is current, and says why if it is not."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stoker.errors import StokerError
from stoker.project.planned import PlannedJobs
from stoker.studies.engine import running
from stoker.studies.engine.jobs import Job
from stoker.studies.engine.records import FAILED, OK, JobRecord


class Freshness:
    """The verdicts of one run. They are kept, since the records change while it goes on."""

    def __init__(
        self, jobs: PlannedJobs, retries_failed: bool, is_forced: Callable[[Job], bool]
    ) -> None:
        self._jobs, self._retries_failed, self._is_forced = jobs, retries_failed, is_forced
        self._reasons: dict[Path, str | None] = {}
        self._to_run: dict[Path, Job] = {}

    def reason(self, job: Job) -> str | None:
        """Say why the job must run, or return None if its record is current."""
        if job.record not in self._reasons:
            own = self._own_reason(job)
            pending = (path for path in job.inputs if self.reason(self._jobs[path]))
            self._reasons[job.record] = own or next((f"{p} is made again" for p in pending), None)
            reusable = None if own else JobRecord.read(job.record).fingerprint
            known = {"reusable": reusable, "has_succeeded": self._is_repeated(job)}
            self._to_run[job.record] = job.model_copy(update=known)
        return self._reasons[job.record]

    def to_run(self, job: Job) -> Job:
        """Return the job as it is handed to `stoker internal run-job`."""
        self.reason(job)
        return self._to_run[job.record]

    def change(self, job: Job, record: JobRecord) -> str | None:
        """Name a setting or an input in which the job differs from the one that made the record."""
        return record.fingerprint.difference(job.fingerprint()) if record.fingerprint else "the job"

    def _is_repeated(self, job: Job) -> bool:
        # A damaged record may be the very reason to force its job.
        with suppress(StokerError):
            record = JobRecord.find(job.record) if self._is_forced(job) else None
            return bool(record and record.outcome == OK and not self.change(job, record))
        return False

    def _own_reason(self, job: Job) -> str | None:
        if self._is_forced(job):
            return "it is forced"
        if not (record := JobRecord.find(job.record)):
            return "it has no record"
        if changed := self.change(job, record):
            return f"{changed} has changed"
        if record.outcome == OK:
            return None if job.spec.is_intact(record) else "what it made is gone or replaced"
        if self._retries_failed or job.spec.retried_unasked:
            return "it did not succeed"
        if record.outcome == FAILED:
            limit_s = record.fingerprint and record.fingerprint.time_limit_s
            return None if limit_s in (None, job.shape.time_s) else "its time limit has changed"
        is_pending = job.follows and self.reason(self._jobs[job.follows])
        is_lifted = running.reason_to_skip(job) != record.status
        return "it was skipped" if is_pending or is_lifted else None
