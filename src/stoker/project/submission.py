"""Submits the workflow's jobs to Slurm, so that none is lost, left behind or submitted twice.

Each job's script is kept in a folder that is named after what the job computes. Slurm lists a job's
script, so a later run finds the job of a run that was killed, and waits for it.
"""

import hashlib
import json
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from stoker.cluster.slurm import client
from stoker.errors import StokerError, notice
from stoker.files import write_atomically
from stoker.studies.engine import held_settings, running
from stoker.studies.engine.jobs import Job
from stoker.studies.registry import parse_job

LOGS = Path("logs/slurm")
FOLDERS = Path(".snakemake/stoker/jobs")
# Names the run of Snakemake that is submitting.
RUN_VARIABLE = "STOKER_WORKFLOW_RUN"

_POLLS_PER_AGE = 20
_LONGEST_POLL_S = 30
_CAUSES = {
    "TIMEOUT": "timed out. Raise `time`, or lower `duration`.",
    "DEADLINE": "timed out in the queue. Move the job's deadline.",
    "OUT_OF_MEMORY": "out of memory. Raise `memory`, or lower `batch`.",
    "NODE_FAIL": "a node failed.",
    "BOOT_FAIL": "a node did not boot.",
    "PREEMPTED": "the job was pre-empted.",
}


class Submission(BaseModel, frozen=True):
    """One job of the workflow, as it goes to sbatch."""

    name: str
    script: str
    options: list[str]
    identity: str
    """What the job computes. Jobs with the same identity are one job."""
    measures: bool
    """Whether it must not run beside another measurement."""
    planned: str | None = None
    """For one of Stoker's own rules, the PlannedJob as JSON."""

    @classmethod
    def of_planned(cls, planned: str, log: str, options: list[str], measures: bool) -> "Submission":
        """Describe a job of a study. It runs without Snakemake, since it is planned already."""
        job = parse_job(planned)
        argv = ["stoker", "internal", "run-job", planned, log]
        work = job.model_dump_json(include={"spec", "wildcards"}, exclude={"spec": {"outlook"}})
        return cls(
            name=job.name,
            script=f"#!/bin/sh\nexec {shlex.join(argv)}\n",
            options=options,
            identity=held_settings.hold(work),
            measures=measures,
            planned=planned,
        )

    @classmethod
    def read(cls, folder: Path) -> "Submission":
        return cls.model_validate_json((folder / "submission.json").read_bytes())

    @property
    def folder(self) -> Path:
        key = os.fsencode(f"{Path.cwd()}\0{self.identity}")
        return FOLDERS / hashlib.sha256(key).hexdigest()[:24]

    def submit(self) -> str | None:
        """Return the job's id, or None if its record could be settled without a job."""
        live, job = _live_jobs(), self.planned and parse_job(self.planned)
        if self.folder not in live and job and running.settle(job):
            return None
        write_atomically(self.folder / "submission.json", self.model_dump_json().encode())
        (self.folder / "run").write_text(os.environ.get(RUN_VARIABLE, ""))
        try:
            job_id = live.get(self.folder) or self._sbatch(live)
        except client.SlurmError as error:
            # A busy controller may take the job, and answer too late.
            if not (job_id := _live_jobs().get(self.folder, "")):
                shutil.rmtree(self.folder)
                if job and running.record_lost(job, str(error)):
                    return None
                raise
        (self.folder / "id").write_text(job_id)
        return job_id

    def _sbatch(self, live: dict[Path, str]) -> str:
        LOGS.mkdir(parents=True, exist_ok=True)
        script = self.folder / "script"
        script.write_text(self.script)
        fixed = ["--no-requeue", f"--job-name=stoker-{self.name}", f"--output={LOGS}/%x-%j.log"]
        # Snakemake keeps measurements apart, but knows nothing of those that a killed run left.
        others = [job_id for folder, job_id in live.items() if Submission.read(folder).measures]
        after = [f"--dependency=afterany:{':'.join(others)}"] if others and self.measures else []
        return client.submit([*fixed, *after, *self.options, str(script.absolute())])


def poll_interval_s(age_s: float) -> float:
    """Ask Slurm less often as a job ages, but well within the 5 minutes that it remembers one."""
    return min(age_s / _POLLS_PER_AGE, _LONGEST_POLL_S)


def folder_of(job_id: str) -> Path | None:
    return next((path.parent for path in FOLDERS.glob("*/id") if path.read_text() == job_id), None)


def conclude(job_id: str, state: str | None) -> bool:
    """Clear up after a job that has ended, and say whether the run can go on.

    `state` is None if Slurm has forgotten the job. A study's job that Slurm ended becomes a record
    with the cause, but one that was cancelled stops the run.
    """
    folder = folder_of(job_id)
    planned = folder and Submission.read(folder).planned
    if folder:
        shutil.rmtree(folder)
    if not planned or state == client.CANCELLED:
        return state in (client.COMPLETED, None)
    job = parse_job(planned)
    has_ended_well = state == client.COMPLETED or (state is None and job.record.exists())
    goes_on = has_ended_well or _record_lost(job, job_id, state)
    _add_account(job.record, job_id)
    return goes_on


def _add_account(record: Path, job_id: str) -> None:
    """Add what sacct knows to a record. It keeps its time, by which Snakemake orders the jobs."""
    if not (figures := client.account(job_id)):
        return
    with suppress(FileNotFoundError, ValueError):
        status, fields = record.stat(), json.loads(record.read_bytes())
        if fields.get("job_id") == job_id:
            write_atomically(record, json.dumps(fields | figures).encode(), status.st_mode & 0o777)
            os.utime(record, ns=(status.st_atime_ns, status.st_mtime_ns))


def _record_lost(job: Job, job_id: str, state: str | None) -> bool:
    log = LOGS / f"stoker-{job.name}-{job_id}.log"
    cause = _CAUSES.get(state or "", f"the job ended as {state or 'unknown'}. See {log}.")
    notice(f"{job.name}: {cause}")
    return running.record_lost(job, cause, job_id)


def cancel_run() -> None:
    """Cancel this run's jobs, with any that it is submitting or asking about at this moment."""
    run = os.environ.get(RUN_VARIABLE, "")
    own = [mark.parent for mark in FOLDERS.glob("*/run") if mark.read_text() == run]
    try:
        client.cancel([job_id for folder, job_id in _live_jobs().items() if folder in own])
    except StokerError as error:
        notice(f"warning: jobs may be left: {error}. Check `squeue --me`.")
        return
    for folder in own:
        shutil.rmtree(folder, ignore_errors=True)


def _live_jobs() -> dict[Path, str]:
    """Return the ids of this project's queued and running jobs, by their folders."""
    known = {script.parent.name: script.parent for script in FOLDERS.glob("*/script")}
    entries = client.live_jobs() if known else []
    named = ((Path(entry.script).parent.name, entry.job_id) for entry in entries)
    return {known[name]: job_id for name, job_id in named if name in known}
