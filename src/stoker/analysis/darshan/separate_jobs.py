"""Tells the logs of different jobs apart, so that they are never added up as one."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path

from stoker.analysis.darshan import discovery
from stoker.analysis.darshan.log import LogHeader
from stoker.analysis.recorder.sidecar import Sidecar
from stoker.errors import StokerError

# Without a scheduler, only a pause with no process alive shows where a job ended.
_PAUSE_S = 60
_NAMED_JOBS = 3


def refuse(logs: Sequence[tuple[LogHeader, Sequence[Sidecar]]]) -> None:
    """Raise StokerError, saying what to give instead, unless all the logs are of one job."""
    jobs = _by_job(logs)
    if len(jobs) > 1:
        places = [_place(job, [log for other in jobs if other is not job for log in other])
                  for job in jobs[-_NAMED_JOBS:]]  # fmt: skip
        raise StokerError(
            f"these are the logs of {len(jobs):,} different jobs. Give those of one, such as "
            f"{' or '.join(reversed(places))}."
        )


def _by_job(logs: Sequence[tuple[LogHeader, Sequence[Sidecar]]]) -> list[list[LogHeader]]:
    """Return each job's logs, the earliest job first."""
    pids = {discovery.process_id(header.path) for header, _ in logs}
    named, unnamed = collections.defaultdict[object, list[LogHeader]](list), []
    # A log that was converted after its job was killed may lack what the run's others have.
    runs = {_run(header): own[0].invocation for header, own in logs if own and own[0].invocation}
    for header, processes in logs:
        if processes:
            started = processes[0].invocation or runs.get(_run(header))
            has_id = header.job_id not in {process.pid for process in processes}
            if started and started.identity:
                named[started.identity].append(header)
            elif started:
                named[header.path.parent, started.nodes and header.job_id].append(header)
            elif has_id:
                named[header.job_id].append(header)
            else:
                unnamed.append(header)
        # Without a scheduler, Darshan takes the id of the process, or of the one that forked it.
        elif header.is_mpi or (_id_in_name(header) == header.job_id and header.job_id not in pids):
            named[header.job_id].append(header)
        else:
            unnamed.append(header)
    jobs = list(named.values())
    for header in sorted(unnamed, key=lambda header: header.start_s):
        if job := next((job for job in jobs if any(_go_together(header, o) for o in job)), None):
            job.append(header)
        else:
            jobs.append([header])
    return sorted(jobs, key=lambda job: min(header.start_s for header in job))


def _run(header: LogHeader) -> str:
    return header.path.stem.rpartition("_")[2]


def _id_in_name(header: LogHeader) -> int | None:
    found = re.search(r"_id(\d+)[-_]", header.path.name)
    return int(found[1]) if found else None


def _go_together(one: LogHeader, other: LogHeader) -> bool:
    ends = (header.end_s if header.finished else float("inf") for header in (one, other))
    is_near = max(one.start_s, other.start_s) - min(ends) < _PAUSE_S
    is_related = _id_in_name(one) and _id_in_name(one) == _id_in_name(other)
    return bool(is_near or is_related) and one.path.parent == other.path.parent


def _place(job: Sequence[LogHeader], others: Sequence[LogHeader]) -> str:
    """Name a job's folder or, if other jobs' logs lie there too, its logs."""
    folder = Path(os.path.commonpath([header.path.parent.absolute() for header in job]))
    if not any(header.path.absolute().is_relative_to(folder) for header in others):
        return str(folder)
    first = min(job, key=lambda header: header.start_s)
    mark = f"_id{first.job_id}-"
    has_mark = all(mark in header.path.name for header in job)
    if has_mark and not any(mark in header.path.name for header in others):
        return f"{first.path.parent}/*{mark}*.darshan"
    return str(first.path) + f" with {len(job) - 1:,} more" * (len(job) > 1)
