"""Fills a sidecar from a process's counters."""

import os
import shlex
from typing import Any

import numpy as np

from stoker.analysis.recorder import merging
from stoker.analysis.recorder.counters import LISTING, READ, Counters
from stoker.analysis.recorder.sidecar import (
    Compiling,
    Faults,
    FolderReads,
    MappedFile,
    ServedFile,
    Sidecar,
    Span,
    Step,
    Wait,
    Writing,
)
from stoker.runtime.profile.phases import Phase


def from_counters(counters: Counters) -> Sidecar:
    """Return the sidecar for counters that have one row for each path and API."""
    process, files = counters.process, counters.files
    listed = np.flatnonzero(files["api"] == LISTING)
    steps = counters.steps[["end_ns", "samples", "wait_ns"]].tolist()
    return Sidecar(
        host=process.host,
        pid=process.pid,
        parent_pid=process.parent_pid,
        rank=process.rank,
        command=shlex.join(process.command),
        is_command_cut=process.is_command_cut,
        start_s=process.start_ns / 1e9,
        listings={os.fsdecode(counters.names[row]): int(files["opens"][row]) for row in listed},
        served_listings=[os.fsdecode(counters.names[r]) for r in listed if files["is_served"][r]],
        reading=_reading(counters),
        served=_served(counters),
        steps=[Step((end - process.start_ns) / 1e9, n, wait / 1e9) for end, n, wait in steps],
        **(_since_version_2(counters) if process.version > 1 else {}),
    )


def _since_version_2(counters: Counters) -> dict[str, Any]:
    process, files = counters.process, counters.files
    listed = np.flatnonzero(files["api"] == LISTING)
    imports, saves, waits, writings, faults, compiles = [], [], [], [], [], []
    mapped: dict[str, MappedFile] = {}
    for _, _, file, phase, number, start_ns, end_ns, count, detail in counters.phases.tolist():
        span = Span(*(round((ns - process.start_ns) / 1e9, 6) for ns in (start_ns, end_ns)))
        match phase:
            case Phase.IMPORT:
                imports.append(span)
            case Phase.SAVE:
                saves.append(span)
            case Phase.TRAINING_INPUT | Phase.EVALUATION_INPUT:
                waits.append(Wait(*span, count, number, phase == Phase.TRAINING_INPUT, detail))
            case Phase.WRITING:
                path = os.fsdecode(counters.names[file])
                writings.append(Writing(*span, detail / 1e9, path, bool(count)))
            case Phase.MAPPING:
                mapped.setdefault(os.fsdecode(counters.names[file]), MappedFile(count, span.end_s))
            case Phase.COMPILE:
                compiles.append(Compiling(*span, number))
            case Phase.FAULTS:
                faults.append(Faults(*span, count, detail / 1e9))
    return {
        "cores": process.cores,
        "cpu_set": process.cpu_set,
        "end_s": (counters.end_ns() - process.start_ns) / 1e9,
        "listing_s": {os.fsdecode(counters.names[r]): files["meta_ns"][r] / 1e9 for r in listed},
        "imports": imports,
        "saves": saves,
        "waits": waits,
        "writings": writings,
        "mapped": mapped,
        "faults": faults,
        "compiles": compiles,
    }


def _reading(counters: Counters) -> dict[str, FolderReads]:
    rows = np.flatnonzero(counters.transfers[READ]["count"])
    reads = counters.transfers[READ][rows]
    reads["busy_ns"] += counters.files["meta_ns"][rows]
    opened_ns = counters.files["first_open_ns"][rows]
    reads["first_ns"] = np.where(opened_ns, opened_ns, reads["first_ns"])
    reads["last_ns"] = np.maximum(reads["last_ns"], counters.files["last_close_ns"][rows])
    numbers: dict[bytes, int] = {}
    folders = (counters.names[row].rpartition(b"/")[0] or b"/" for row in rows.tolist())
    groups = np.fromiter((numbers.setdefault(name, len(numbers)) for name in folders), "i8")
    files = np.bincount(groups)
    by_main_thread = np.bincount(groups, (reads["threads"] & 1).astype(float))
    start_ns = counters.process.start_ns
    return {
        os.fsdecode(folder): FolderReads(
            files=int(files[number]),
            reads=int(total["count"]),
            zero_length_reads=int(total["zero_length"]),
            bytes_read=int(total["bytes"]),
            threads=int(total["threads"]).bit_count(),
            main_thread_files=int(by_main_thread[number]),
            busy_s=int(total["busy_ns"]) / 1e9,
            first_s=(int(total["first_ns"]) - start_ns) / 1e9,
            last_s=(int(total["last_ns"]) - start_ns) / 1e9,
        )
        for (folder, number), total in zip(
            numbers.items(), merging.merge(reads, groups), strict=True
        )
    }


def _served(counters: Counters) -> dict[str, ServedFile]:
    """Total the calls on each file that the store served, over its POSIX and STDIO rows."""
    files, reads = counters.files, counters.transfers[READ]
    rows = np.flatnonzero((files["is_served"] != 0) & (files["api"] != LISTING))
    columns = rows, files["opens"][rows], reads["count"][rows], reads["bytes"][rows]
    served: dict[str, ServedFile] = {}
    for row, *counts in zip(*(column.tolist() for column in columns), strict=True):
        name = os.fsdecode(counters.names[row])
        if name in served:
            counts = [new + old for new, old in zip(counts, served[name], strict=True)]
        served[name] = ServedFile(*counts)
    return served
