"""Runs a survey: reads the logs that are new, and then judges the jobs that they belong to."""

import dataclasses
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from stoker.analysis.darshan import discovery, isolation, validation
from stoker.errors import StokerError
from stoker.studies.survey import index, jobs, logs
from stoker.studies.survey.index import Index
from stoker.studies.survey.logs import Summary
from stoker.studies.survey.rows import SkippedLog, Survey, SurveyedJob

# A survey usually runs on a login node, which others need too.
_MOST_PROCESSES = 4
Reasons = dict[Path, str]


def survey(locations: Sequence[Path], index_path: Path | None = None) -> Survey:
    """Survey logs and trees of logs. One that cannot be read is listed, and stops nothing."""
    skipped: Reasons = {}
    paths = discovery.in_trees(
        locations, lambda error: skipped.update({Path(error.filename): _reason(error)})
    )
    if not paths:
        cause = "".join(f" {path} {reason}." for path, reason in list(skipped.items())[:1])
        raise StokerError(
            f"{locations[0]} holds no Darshan log.{cause} "
            "Give the folder that `darshan-config --log-path` prints."
        )
    with index.opened(index_path) as known:
        summaries, new_logs = _summaries(paths, known, skipped)
        rows = _rows(logs.by_job(summaries), known, skipped)
    rows.sort(key=lambda job: (-job.lost_process_hours, job.start, job.log))
    listed = [SkippedLog(log=logs.printable(str(p)), reason=skipped[p]) for p in sorted(skipped)]
    return Survey(rows, listed, len(paths), new_logs)


def _summaries(paths: Iterable[Path], known: Index, skipped: Reasons) -> tuple[list[Summary], int]:
    """Return a summary of each readable log, and how many logs had to be read."""
    found, stamps = [], {}
    for path in paths:
        try:
            stamp = _stamp(path)
        except (OSError, validation.UnreadableLog) as error:
            skipped[path] = _reason(error)
            continue
        match known.get(f"log {path}", stamp):
            case None:
                stamps[path] = stamp
            case str(reason):
                skipped[path] = reason
            case fields:
                found.append(Summary(path, *fields))
    for path, outcome in isolation.each(logs.summarize, list(stamps), "reading logs", _processes()):
        if isinstance(outcome, Summary):
            found.append(outcome)
            known.put(f"log {path}", stamps[path], dataclasses.astuple(outcome)[1:])
            continue
        skipped[path] = _reason(outcome)
        # A crash may have been for want of memory, and a permission may be given.
        if type(outcome) in (validation.UnreadableLog, validation.DamagedLog):
            known.put(f"log {path}", stamps[path], skipped[path])
    return found, len(stamps)


def _rows(groups: Iterable[list[Summary]], known: Index, skipped: Reasons) -> list[SurveyedJob]:
    def key(job: list[Summary]) -> tuple[str, str]:
        return f"job {job[0].path}", hashlib.sha256(ascii(job).encode()).hexdigest()[:32]

    rows, new = [], []
    for job in groups:
        if fields := known.get(*key(job)):
            rows.append(SurveyedJob(**fields))
        else:
            new.append(job)
    for job, outcome in isolation.each(jobs.row, new, "judging jobs", _processes()):
        if isinstance(outcome, SurveyedJob):
            rows.append(outcome)
            known.put(*key(job), outcome.model_dump())
        else:
            skipped.update({one.path: _reason(outcome) for one in job})
    return rows


def _stamp(path: Path) -> str:
    if path.name.endswith(discovery.UNFINISHED):
        raise validation.UnreadableLog("is unfinished: its process ended while writing it")
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise validation.UnreadableLog("is not a regular file")
    return f"{status.st_size} {status.st_mtime_ns}"


def _reason(error: Exception) -> str:
    """End a sentence that starts with a log's name. It holds no path, since names may be hidden."""
    if isinstance(error, validation.UnreadableLog):
        return str(error).partition(". ")[0]
    if isinstance(error, OSError):
        return f"cannot be read: {error.strerror}"
    return f"holds what Stoker cannot judge ({type(error).__name__}); try `stoker advise` on it"


def _processes() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
