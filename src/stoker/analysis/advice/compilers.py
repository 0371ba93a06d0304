"""Finds when a job compiled, and takes the compilers' files out of what the rules judge."""

import collections
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stoker.analysis.darshan.job import JobLogs
from stoker.analysis.recorder.sidecar import Compiling, Sidecar
from stoker.runtime.profile.phases import Compiler

_PROGRAM = re.compile(
    r"'?(\S*[/-])?(cc1(plus)?|g?cc|[cg]\+\+|clang(\+\+)?|collect2|lto1|as|ld(\.\w+)?|ninja"
    r"|nvcc|cicc|ptxas|cudafe\+\+|fatbinary|hipcc)(-\d+)?'?( |\Z)"
)
# Inductor's pool lives as long as the training does.
_WORKER = "_inductor/compile_worker"
_CACHE = re.compile(
    r"/(torchinductor_[^/]+|\.triton|torch_extensions|\.nv/ComputeCache|\.cupy|\.cache/miopen"
    r"|jax[-_]cache)(/|\Z)|\.(nb[ci]|gch)\Z"
)


def set_apart(job: JobLogs) -> JobLogs:
    """Return the job without its compilers' files.

    Each process's `compiles` then holds every time that its rank compiled, none of them twice.
    """
    processes = {number: one for number, one in enumerate(job.sidecars) if one}
    own = collections.defaultdict(list)
    for one in processes.values():
        own[one.host, one.rank].append(one)
    spans = {rank: _spans(members) for rank, members in own.items()}
    is_cached = job.where(_CACHE.search)
    if not (any(spans.values()) or is_cached.any()):
        return job
    helpers = [n for n, one in processes.items() if _is_helper(one, spans[one.host, one.rank])]
    records = pd.concat([job.posix, job.stdio], ignore_index=True, join="inner")
    is_cached[_touched_while_compiling(job, records)] = True
    # What only a compiler used goes, such as headers. The training may import a module too.
    is_used = np.zeros(len(job.paths), bool)
    is_used[records.file[~records.log.isin(helpers)]] = True
    is_cached[records.file[records.log.isin(helpers) & (records.bytes_written > 0)]] = True
    is_apart = is_cached | ~is_used
    apart = {job.paths[file] for file in np.flatnonzero(is_apart)}
    sidecars = [
        one and _without(one, apart, spans[one.host, one.rank], number in helpers)
        for number, one in enumerate(job.sidecars)
    ]
    posix, stdio = (
        table[~(is_apart[table.file] | table.log.isin(helpers))] for table in (job.posix, job.stdio)
    )
    return replace(job, posix=posix, stdio=stdio, sidecars=sidecars)


def _spans(processes: Sequence[Sidecar]) -> list[Compiling]:
    """Join what Python timed and the lives of compilers' programs, in seconds since 1970."""
    found = [span for one in processes for span in _shifted(one.compiles, one.start_s)]
    found += (
        Compiling(one.start_s, one.start_s + one.end_s, Compiler.OTHER)
        for one in processes
        if _PROGRAM.match(one.command)
    )
    joined: list[Compiling] = []
    for span in sorted(found):
        if joined and span.start_s <= joined[-1].end_s:
            joined[-1] = joined[-1]._replace(end_s=max(span.end_s, joined[-1].end_s))
        else:
            joined.append(span)
    return joined


def _shifted(spans: Sequence[Compiling], by_s: float) -> list[Compiling]:
    return [Compiling(start_s + by_s, end_s + by_s, kind) for start_s, end_s, kind in spans]


def _is_helper(process: Sidecar, spans: Sequence[Compiling]) -> bool:
    """Whether a process only serves a compiler, as all do that live within one compilation."""
    end_s = process.start_s + process.end_s
    is_within = any(span.start_s <= process.start_s and end_s <= span.end_s for span in spans)
    return is_within or _WORKER in process.command


def _touched_while_compiling(job: JobLogs, records: pd.DataFrame) -> list[int]:
    """Find the files of a cache, wherever it lies: its folders are used only while compiling.

    Other threads may read samples or save meanwhile, but do so at other times too.
    """
    times = records[["read_start_s", "read_end_s", "write_start_s", "write_end_s"]].dropna(
        how="all"
    )
    records = records.loc[times.index]
    firsts, lasts, inside = times.min(axis=1), times.max(axis=1), np.zeros(len(times), bool)
    for number, rows in records.groupby("log").indices.items():
        if (process := job.sidecars[int(str(number))]) and process.compiles:
            edges = np.sort([span[:2] for span in _spans([process])], axis=None)
            places = (np.searchsorted(edges, moments.iloc[rows]) for moments in (firsts, lasts))
            inside[rows] = np.logical_and(*(place % 2 == 1 for place in places))
    if not inside.any():
        return []

    def surroundings(file: int) -> str:
        return job.paths[file].rsplit("/", 2)[0]

    busy = set(map(surroundings, records.file[~inside & (records.bytes_written == 0)].unique()))
    written = records.file[inside & (records.bytes_written > 0)]
    read = (file for file in records.file[inside].unique() if surroundings(file) not in busy)
    return [*written, *read]


def _without(
    process: Sidecar, paths: set[str], spans: Sequence[Compiling], is_helper: bool
) -> Sidecar:
    if is_helper:
        return replace(process, writings=[], mapped={}, faults=[], listings={}, compiles=[])
    writings = process.writings
    return replace(
        process,
        writings=writings and [row for row in writings if row.path not in paths],
        mapped={path: file for path, file in process.mapped.items() if path not in paths},
        listings={path: n for path, n in process.listings.items() if not _CACHE.search(path)},
        compiles=_shifted(spans, -process.start_s),
    )


def seconds(process: Sidecar, start_s: float = 0.0, end_s: float = float("inf")) -> float:
    """Return how long a process's rank compiled between two moments."""
    spans = _shifted(process.compiles, process.start_s)
    return sum(max(min(span.end_s, end_s) - max(span.start_s, start_s), 0.0) for span in spans)
