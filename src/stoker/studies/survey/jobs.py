"""Makes a job's row from its logs, with the findings of `stoker advise` and a cure."""

import datetime
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stoker.analysis.advice import ranking
from stoker.analysis.darshan import job, log
from stoker.studies.survey.logs import Summary, printable
from stoker.studies.survey.rows import SurveyedJob

# The rules get a job's first logs up to this many records, which bounds a survey's memory.
MOST_RECORDS = 250_000
# What a log's header and mount table take in memory, counted in records.
_HEADER_RECORDS = 20
_BOUND_SHARE, _BOUND_S = 0.1, 1.0
_SMALL_REQUEST_BYTES = 64 << 10
_PARTIAL = "partial-log"
# They name no path, so that a survey without names can show them.
CURES = {
    "small-files": "Serve the files from the nodes: stoker run --cache, or a pack.",
    "stage-small-files": "Pack the dataset, and let the nodes stage its small files.",
    "repeated-reads": "Fetch each file once for the job: stoker run --cache.",
    "python-imports": "Run the Python environment from a pack.",
    "rank-imbalance": "Share the files out evenly among the ranks.",
    "metadata-bound": "Open fewer files, and keep them open.",
    "small-requests": "Read and write in blocks of 1 MiB or more.",
    "shared-file-bound": "Stripe the shared file over more servers, and use collective I/O.",
    "write-bound": "Write behind the job: stoker run --buffer.",
    "read-bound": "Read ahead, or keep what is read again on the nodes: stoker run --cache.",
}
_OTHER_CURE = "Run stoker advise on the job's logs."
NO_CURE = "None needed."


def row(logs: Sequence[Summary]) -> SurveyedJob:
    counts = itertools.accumulate(one.records + _HEADER_RECORDS for one in logs)
    judged = logs[: max(1, sum(count <= MOST_RECORDS for count in counts))]
    read = [log.read(one.path, with_trace=False) for one in judged]
    merged = job.merge(read, [job.processes_of(one.header) for one in read], [])
    run_s = _covered_s(logs, [1.0] * len(logs))
    io_s = _covered_s(logs, [one.io_s / one.run_s if one.run_s else 0.0 for one in logs])
    costs = {found.rule: found.cost_s for found in ranking.apply_rules(merged).findings}
    is_partial = costs.pop(_PARTIAL, None) is not None or len(judged) < len(logs)
    findings = list(costs)
    if io_s >= max(_BOUND_SHARE * run_s, _BOUND_S) and sum(costs.values()) < io_s / 2:
        findings.insert(0, _costliest_calls(merged))
    main = max(logs, key=lambda one: one.run_s)
    start = datetime.datetime.fromtimestamp(logs[0].start_s, datetime.UTC)
    return SurveyedJob(
        job_id=str(main.job_id),
        user=main.user,
        program=main.command,
        start=start.isoformat(timespec="seconds"),
        nprocs=_most_at_once(logs),
        run_s=run_s,
        io_s=io_s,
        lost_process_hours=sum(one.io_s * one.nprocs for one in logs) / 3600,
        files=len(np.union1d(merged.posix.file, merged.stdio.file)),
        bytes_read=sum(one.bytes_read for one in logs),
        bytes_written=sum(one.bytes_written for one in logs),
        findings=" ".join(findings + [_PARTIAL] * is_partial),
        cure=CURES.get(findings[0], _OTHER_CURE) if findings else NO_CURE,
        logs=len(logs),
        log=printable(str(main.path)),
    )


def _covered_s(logs: Sequence[Summary], shares: Sequence[float]) -> float:
    """Add up, over the job's time, the largest share among the logs that were running."""
    starts = np.array([one.start_s - logs[0].start_s for one in logs])
    ends = starts + [one.run_s for one in logs]
    edges = np.union1d(starts, ends)
    heights = np.zeros(len(edges) - 1)
    for n in np.argsort(shares):
        heights[edges.searchsorted(starts[n]) : edges.searchsorted(ends[n])] = shares[n]
    return float(heights @ np.diff(edges))


def _most_at_once(logs: Sequence[Summary]) -> int:
    # Whole seconds make one step of a job seem to overlap the next, so MPI logs end a second early.
    ends = [(one.end_s - (one.nprocs > 1), -one.nprocs) for one in logs]
    changes = sorted([*((one.start_s, one.nprocs) for one in logs), *ends])
    alive = itertools.accumulate(change for _, change in changes)
    return max(*alive, *(one.nprocs for one in logs))


def _costliest_calls(logs: job.JobLogs) -> str:
    """Name what held up a job that waits for storage in a way that no rule explains."""
    records = pd.concat([logs.posix, logs.stdio], join="inner", ignore_index=True)
    seconds = records[list(log.DURATIONS)].sum()
    if seconds.idxmax() == "meta_s":
        return "metadata-bound"
    verb, moved = ("read", "bytes_read")
    if seconds.idxmax() == "write_s":
        verb, moved = ("write", "bytes_written")
    is_parallel = np.array([header.nprocs > 1 for header in logs.logs])[records["log"]]
    is_shared = records.duplicated(["log", "file"], keep=False) | (records["rank"] < 0)
    kinds = {
        "small-requests": records[moved] < _SMALL_REQUEST_BYTES * records[f"{verb}s"],
        "shared-file-bound": is_shared & is_parallel,
    }
    spent = records[f"{verb}_s"]
    most = (name for name, where in kinds.items() if spent[where].sum() > spent.sum() / 2)
    return next(most, f"{verb}-bound")
