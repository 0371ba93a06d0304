"""Sums a job's records into totals, rates and distributions."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from stoker.analysis.darshan import log, ranks
from stoker.analysis.darshan.job import JobLogs
from stoker.runtime.profile import windows

FORMAT_VERSION = 1
_BIN_TOPS = list(windows.SIZE_BINS.values())[:-1]


def summarize(job: JobLogs) -> dict[str, Any]:
    """Return what `stoker parse darshan --json` prints."""
    return {
        "format_version": FORMAT_VERSION,
        "nprocs": sum(header.nprocs for header in job.logs),
        "partial": job.partial,
        "partial_modules": sorted({name for one in job.logs for name in one.partial_modules}),
        "logs": list(dict.fromkeys(str(header.path) for header in job.logs)),
        "skipped": [str(path) for path in job.unfinished],
        "posix": _totals(job.posix, "POSIX") | _pattern(job),
        "stdio": _totals(job.stdio, "STDIO"),
        "dxt": _traced(job.dxt) if any(header.traced for header in job.logs) else None,
        "balance": asdict(ranks.balance(job)),
        "notices": list(job.notices),
    }


def span_s(starts: pd.Series, ends: pd.Series) -> float:
    span = ends.max() - starts.min()
    return float(span) if span > 0 else 0.0


def _totals(records: pd.DataFrame, module: str) -> dict[str, Any]:
    totals: dict[str, Any] = {"files": int(records.file.nunique()), "records": len(records)}
    totals |= {name: int(records[name].sum()) for name in log.COUNTS[module]}
    totals |= {name: float(records[name].sum()) for name in log.DURATIONS}
    for verb, moved in (("read", "bytes_read"), ("write", "bytes_written")):
        used = records[moved] > 0
        span = span_s(records[f"{verb}_start_s"][used], records[f"{verb}_end_s"][used])
        totals[f"{verb}_span_s"] = span
        totals[f"{verb}_mib_per_s"] = totals[moved] / 2**20 / span if span else None
    used = records.size_bytes > 0
    sizes = records.size_bytes[used].groupby(records.file[used]).max()
    counts = np.bincount(np.searchsorted(_BIN_TOPS, sizes), minlength=len(log.SIZE_BINS))
    totals["file_sizes"] = dict(zip(log.SIZE_BINS, counts.tolist(), strict=True))
    totals["median_file_bytes"] = int(sizes.median()) if len(sizes) else None
    return totals


def _pattern(job: JobLogs) -> dict[str, Any]:
    reads = int(job.posix.reads.sum())
    zero_reads, is_exact = zero_length_reads(job)
    counts = [int(job.posix[column].sum()) for column in log.READ_SIZES]
    return {
        "read_sizes": dict(zip(log.SIZE_BINS, counts, strict=True)),
        "sequential_share": int(job.posix.seq_reads.sum()) / reads if reads else None,
        "consecutive_share": int(job.posix.consec_reads.sum()) / reads if reads else None,
        "zero_length_reads": zero_reads,
        "zero_length_reads_exact": is_exact,
    }


def zero_length_reads(job: JobLogs) -> tuple[int, bool]:
    """Return the count, and whether it is exact. Each log gives its best source."""
    posix = job.posix
    logs = posix.groupby("log")[["reads", "zero_reads", log.READ_SIZES[0]]].sum()
    exact = posix.groupby("log").zero_reads_exact.all()
    traced = job.dxt.is_read.groupby(job.dxt.log).sum()
    traced_zero = (job.dxt.is_read & (job.dxt.length == 0)).groupby(job.dxt.log).sum()
    total, is_exact = 0, True
    for number, reads, estimate, tiny in logs.itertuples():
        process = job.sidecars[number]
        folders = [r for name, r in process.reading.items() if job.covers(name)] if process else []
        if traced.get(number) == reads:
            total += traced_zero[number]
        elif folders:
            # The sidecar counts STDIO's too.
            total += min(tiny, sum(folder.zero_length_reads for folder in folders))
        else:
            total, is_exact = total + estimate, is_exact and bool(exact[number])
    return int(total), is_exact


def _traced(dxt: pd.DataFrame) -> dict[str, int]:
    reads, writes = dxt.length[dxt.is_read], dxt.length[~dxt.is_read]
    return {
        "reads": len(reads),
        "writes": len(writes),
        "bytes_read": int(reads.sum()),
        "bytes_written": int(writes.sum()),
        "zero_length_reads": int((reads == 0).sum()),
    }
