"""Lays counters out as the records of Darshan's POSIX, STDIO and DXT modules."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.analysis.pydarshan import backend
from stoker.analysis.recorder.counters import POSIX, READ, STDIO, WRITE, Counters, Table

# Darshan's value for a counter that is not kept.
_NOT_MONITORED = -1
_UNKEPT = ("FILENOS", "RENAME_", "MODE", "MEM_", "FILE_", "STRIDE", "ACCESS")
_ROWS_AT_ONCE = 8192
_TRACE_HEAD = np.dtype(
    [("id", "u8"), ("rank", "i8"), ("shared", "i8"), ("host", "S64"), ("counts", "i8", 2)]
)


@dataclass(frozen=True)
class Module:
    """A Darshan module's number, and the version of its records."""

    number: int
    version: int


POSIX_MODULE, STDIO_MODULE, TRACE_MODULE = Module(1, 4), Module(9, 2), Module(10, 1)
MODULES = (POSIX_MODULE, STDIO_MODULE, TRACE_MODULE)
_APIS = {POSIX_MODULE: (POSIX, "POSIX"), STDIO_MODULE: (STDIO, "STDIO")}


def has_records(counters: Counters, module: Module) -> bool:
    if module == TRACE_MODULE:
        return len(counters.segments) > 0
    return bool((counters.files["api"] == _APIS[module][0]).any())


def chunks(counters: Counters, module: Module, rank: int, origin_ns: int) -> Iterator[bytes]:
    """Yield a process's records, a few megabytes at a time. Times count from `origin_ns`."""
    if module == TRACE_MODULE:
        yield from _traces(counters, rank, origin_ns)
        return
    api, name = _APIS[module]
    rows = np.flatnonzero(counters.files["api"] == api)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        columns = _columns(counters, rows[start : start + _ROWS_AT_ONCE], origin_ns)
        yield _records(name, columns | {"RANK": np.array(rank)})


def _columns(counters: Counters, rows: Table, origin_ns: int) -> dict[str, Table]:
    """Return the rows' figures under Darshan's names. Each module takes those that it has."""

    def since_start(times_ns: Table) -> Table:
        return np.asarray(np.maximum(times_ns - origin_ns, 0) / 1e9)

    files = counters.files[rows]
    counted = {"ID": "id", "OPENS": "opens", "SEEKS": "seeks", "STATS": "stats", "MMAPS": "maps"}
    counted |= {"DUPS": "duplicates", "FDOPENS": "duplicates", "RW_SWITCHES": "switches"}
    counted |= {"FSYNCS": "syncs", "FLUSHES": "syncs", "FDSYNCS": "data_syncs"}
    columns = {theirs: files[ours] for theirs, ours in counted.items()}
    columns["F_META_TIME"] = files["meta_ns"] / 1e9
    for call in "open", "close":
        columns[f"F_{call.upper()}_START_TIMESTAMP"] = since_start(files[f"first_{call}_ns"])
        columns[f"F_{call.upper()}_END_TIMESTAMP"] = since_start(files[f"last_{call}_ns"])
    for direction, verb, past in (READ, "READ", "READ"), (WRITE, "WRITE", "WRITTEN"):
        moved = counters.transfers[direction][rows]
        bins = [name for name in _layout("POSIX").names or () if f"SIZE_{verb}_" in name]
        columns |= dict(zip(bins, moved["sizes"].T, strict=True))
        columns |= {
            f"{verb}S": moved["count"],
            f"BYTES_{past}": moved["bytes"],
            f"MAX_BYTE_{past}": np.maximum(moved["highest_end"] - 1, 0),
            f"CONSEC_{verb}S": moved["consecutive"],
            f"SEQ_{verb}S": moved["sequential"],
            f"MAX_{verb}_TIME_SIZE": moved["slowest_bytes"],
            f"F_MAX_{verb}_TIME": moved["slowest_ns"] / 1e9,
            f"F_{verb}_TIME": moved["elapsed_ns"] / 1e9,
            f"F_{verb}_START_TIMESTAMP": since_start(moved["first_ns"]),
            f"F_{verb}_END_TIMESTAMP": since_start(moved["last_ns"]),
        }
    return columns


@functools.cache
def _layout(module: str) -> np.dtype[Any]:
    layout = [("ID", "u8"), ("RANK", "i8")]
    for kind, names in (
        ("i8", backend.counter_names(module)),
        ("f8", backend.fcounter_names(module)),
    ):
        layout += [(name.removeprefix(f"{module}_"), kind) for name in names]
    return np.dtype(layout)


def _records(module: str, columns: dict[str, Table]) -> bytes:
    records = np.zeros(len(columns["ID"]), _layout(module))
    for name in records.dtype.names or ():
        records[name] = _NOT_MONITORED if name.startswith(_UNKEPT) else columns.get(name, 0)
    return records.tobytes()


def _traces(counters: Counters, rank: int, origin_ns: int) -> Iterator[bytes]:
    """Yield DXT records: for each POSIX file a head, then its writes, then its reads."""
    segments = counters.segments[counters.files["api"][counters.segments["file"]] == POSIX]
    segments = segments[np.lexsort([segments["direction"] == READ, segments["file"]])]
    rows, starts, counts = np.unique(segments["file"], return_index=True, return_counts=True)
    heads = np.zeros(len(rows), _TRACE_HEAD)
    heads["id"] = counters.files["id"][rows]
    heads["rank"] = rank
    heads["host"] = os.fsencode(counters.process.host)[:63]
    writes = np.add.reduceat((segments["direction"] == WRITE).astype("i8"), starts)
    heads["counts"] = np.column_stack([writes, counts - writes])
    times = [(segments[key] - origin_ns) / 1e9 for key in ("start_ns", "end_ns")]
    bodies = np.rec.fromarrays([segments["offset"], segments["bytes"], *times]).view(np.ndarray)
    chunk = bytearray()
    for row, (start, end) in enumerate(
        zip(starts.tolist(), (starts + counts).tolist(), strict=True)
    ):
        chunk += heads[row : row + 1].tobytes() + bodies[start:end].tobytes()
        if (row + 1) % _ROWS_AT_ONCE == 0 or row + 1 == len(rows):
            yield bytes(chunk)
            chunk.clear()
