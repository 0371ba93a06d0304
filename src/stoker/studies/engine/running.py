"""Runs a job, and turns whatever becomes of it into a record.

Snakemake blocks all that depends on a job that failed. So a job whose measurement fails still
succeeds, with the cause in its record, and the tables and the report are written.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import time
import traceback
from pathlib import Path
from typing import Any

from stoker.cluster import command
from stoker.cluster.slurm import allocation, submission
from stoker.cluster.supervisor import unwind_on_signals
from stoker.errors import FAILURE_FOLDER, StokerError, describe_os_error
from stoker.quantities import counted
from stoker.redaction import Redactor
from stoker.studies.engine import hardware, progress
from stoker.studies.engine.context import JobContext, launch_argv
from stoker.studies.engine.jobs import Job
from stoker.studies.engine.records import FAILED, OK, SKIPPED, Fingerprint, JobRecord, Outcome


def run(job: Job, log: Path | None) -> None:
    """Measure, unless there is no need to, and leave the job's record."""
    if settle(job):
        return
    machine = job.spec.machine
    nodes = _narrow_allocation(machine.nodes)
    if nodes and machine.nodes == 1 and not job.spec.launches_steps:
        if not nodes.is_on_node:
            _run_on_node(job, log)
            return
        del os.environ["SLURM_JOB_NODELIST"]
    record = measure(job, job.record, log)
    if record.outcome != OK and job.spec.failure_stops_run:
        raise StokerError(record.status)
    record.write(job.record)


def measure(job: Job, record: Path, log: Path | None) -> JobRecord:
    """Measure on the current allocation, with the job's files beside `record`."""
    machine = job.spec.machine
    os.environ.update(STOKER_SITE=machine.site, STOKER_RANKS_PER_NODE="1")
    os.environ.update(STOKER_SETUP="\n".join(machine.setup), TF_CPP_MIN_LOG_LEVEL="2")
    unwind_on_signals()
    with progress.logging_to(log):
        result = _attempt(job, record.absolute())
        progress.log(f"{job.name} has ended: {result.status}")
    return result


def settle(job: Job) -> bool:
    """Finish a job that has nothing to measure, and say whether it was one.

    Its record may still be current, since an input came out the same. Or there is a reason
    to skip it. Otherwise the old record goes, so that it is never taken for the new one.
    """
    now = job.fingerprint()
    old = JobRecord.find(job.record) if job.reusable else None
    if old and job.reusable and not job.reusable.difference(now) and job.spec.is_intact(old):
        return True
    job.record.unlink(missing_ok=True)
    if reason := reason_to_skip(job):
        unmeasured(job, SKIPPED, reason, is_ruled_out=not _failure_before(job)).write(job.record)
    return bool(reason)


def record_lost(job: Job, cause: str, job_id: str | None = None) -> bool:
    """Record a job that Slurm refused or ended, and say whether the run can go on without it."""
    written = JobRecord.find(job.record)
    if written and written.outcome == OK:
        return True
    started = _work_folder(job.record).with_suffix(".started")
    ran: dict[str, Any] = {"job_id": job_id}
    if started.exists():
        ran["hosts"] = started.read_text().split()
        ran["elapsed_s"] = time.time() - started.stat().st_mtime
    started.unlink(missing_ok=True)
    shutil.rmtree(_work_folder(job.record), ignore_errors=True)
    if not job.spec.failure_stops_run:
        unmeasured(job, FAILED, cause, **ran).write(job.record)
    return not job.spec.failure_stops_run


def unmeasured(job: Job, outcome: Outcome, status: str, **fields: Any) -> JobRecord:
    """Build the record of a job that has no figures."""
    return job.spec.make_record(
        outcome=outcome, status=status, fingerprint=job.fingerprint(), **fields
    )


def reason_to_skip(job: Job) -> str | None:
    """Return the status of a job that must not run, for another's failure or its own obstacle."""
    if failure := _failure_before(job):
        return failure
    found = [] if job.has_succeeded else job.spec.obstacles() or []
    return next((f"{SKIPPED}: it {one.cause}" for one in found if one.rules_out), None)


def _failure_before(job: Job) -> str | None:
    for path in job.inputs:
        if (needed := JobRecord.find(path)) and needed.outcome != OK:
            is_skipped = needed.outcome == SKIPPED
            return needed.status if is_skipped else f"{SKIPPED}: it needs {path}, which failed"
    before = JobRecord.find(job.follows) if job.follows else None
    if not before or before.outcome == OK or before.is_ruled_out:
        return None
    on_slurm = before.launcher == "slurm"
    size = (
        counted(before.nodes, "node") if on_slurm else counted(getattr(before, "ranks", 1), "rank")
    )
    return before.status if before.outcome == SKIPPED else f"{SKIPPED}: it failed on {size}"


def _attempt(job: Job, record: Path) -> JobRecord:
    spec, work, fingerprint, started_at = (
        job.spec,
        _work_folder(record),
        job.fingerprint(),
        time.time(),
    )
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    context = JobContext(spec.machine.python, spec.machine.nodes, work, record)
    # It outlives a job that Slurm ends, to tell where and how long that ran.
    work.with_suffix(".started").write_text("\n".join(context.hosts))
    os.environ[FAILURE_FOLDER] = str(work)
    _log_start(job, fingerprint)
    fields: dict[str, Any]
    try:
        _check_allocation(spec.machine.nodes)
        spec.measure(context)
        fields = {"outcome": OK, "rows": context.rows, **context.figures}
    except StokerError as error:
        fields = _failure(str(error))
    except OSError as error:
        fields = _failure(describe_os_error(error))
    except Exception as error:  # noqa: BLE001 - one job's bug must not cost the others their table
        progress.log(traceback.format_exc())
        fields = _failure(f"{error!r:.200}. See the job's log.")
    finally:
        del os.environ[FAILURE_FOLDER]
        shutil.rmtree(work, ignore_errors=True)
    work.with_suffix(".started").unlink(missing_ok=True)
    return spec.make_record(
        **fields,
        hosts=context.hosts,
        job_id=os.environ.get("SLURM_JOB_ID"),
        started_at=started_at,
        hardware=hardware.describe(),
        elapsed_s=time.time() - started_at,
        fingerprint=fingerprint,
    )


def _failure(cause: str) -> dict[str, Any]:
    """A file's name in the cause may not be valid text."""
    status = Redactor().text(cause).encode(errors="backslashreplace").decode()
    return {"outcome": FAILED, "status": status}


def _log_start(job: Job, fingerprint: Fingerprint) -> None:
    number = os.environ.get("SLURM_JOB_ID")
    place = f"Slurm job {number}, on {counted(job.spec.machine.nodes, 'node')}" if number else ""
    progress.log(f"{job.name} starts on {socket.gethostname()}" + (f" ({place})" if place else ""))
    progress.log(f"its settings are {json.dumps(Redactor().fields(fingerprint.settings))}")


def _run_on_node(job: Job, log: Path | None) -> None:
    """Under salloc this process may be on a login node, so the job starts again as a step."""
    argv = launch_argv("stoker", "internal", "run-job", job.as_argument(), *filter(None, [log]))
    added = {"STOKER_SITE": job.spec.machine.site, "STOKER_SETUP": "", "STOKER_RANKS_PER_NODE": "1"}
    if status := command.run(argv, os.environ | added):
        cause = f"its step exited with status {status}. See the job's log."
        if not record_lost(job, cause):
            raise StokerError(cause)


def _work_folder(record: Path) -> Path:
    return record.with_suffix(".work")


def _narrow_allocation(count: int) -> allocation.Allocation | None:
    """Choose the first nodes of a larger allocation, for all the steps that the job starts."""
    nodes = allocation.current()
    if nodes and nodes.node_count > count:
        submission.set_for_run({allocation.CHOSEN_NODES: ",".join(nodes.hosts()[:count])})
    return allocation.current()


def _check_allocation(count: int) -> None:
    if (nodes := allocation.current()) and nodes.node_count < count:
        raise StokerError(
            f"this job needs {count} nodes, but the allocation has {nodes.node_count}. "
            "Ask for more, or use `--profile slurm`."
        )
