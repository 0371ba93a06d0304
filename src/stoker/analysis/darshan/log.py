"""Reads one log into arrays, with PyDarshan's binding of darshan-util.

PyDarshan's own readers make an object for each record, ignore errors and reject names that are not
UTF-8, so this calls the library through its binding.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.analysis.darshan import validation
from stoker.analysis.pydarshan import backend as pydarshan

ffi, library = pydarshan.ffi, pydarshan.libdutil

Columns = dict[str, NDArray[Any]]

SIZE_BINS = (
    *("0_100", "100_1K", "1K_10K", "10K_100K", "100K_1M"),
    *("1M_4M", "4M_10M", "10M_100M", "100M_1G", "1G_PLUS"),
)
# Columns, named after Darshan's counters.
_COUNTS = ("opens", "reads", "writes", "seeks", "bytes_read", "bytes_written")
COUNTS = {
    "POSIX": (*_COUNTS, "stats", "fsyncs", "consec_reads", "seq_reads"),
    "STDIO": (*_COUNTS, "flushes"),
}
READ_SIZES = tuple(f"size_read_{name.lower()}" for name in SIZE_BINS)
DURATIONS = {"read_s": "F_READ_TIME", "write_s": "F_WRITE_TIME", "meta_s": "F_META_TIME"}
MOMENTS = {
    f"{moment}_s": f"F_{moment.upper()}_TIMESTAMP"
    for moment in (
        "open_start",
        "close_start",
        "read_start",
        "read_end",
        "write_start",
        "write_end",
    )
}
_STRUCTS = {"POSIX": "struct darshan_posix_file", "STDIO": "struct darshan_stdio_file"}
_CURRENT_VERSIONS = {"POSIX": 4, "STDIO": 2}
_TRACE_VERSION = 1
_BATCH_RECORDS = 4096


@dataclass(frozen=True)
class LogHeader:
    """What a log says of its process, or of its MPI job."""

    path: Path
    command: str
    job_id: int
    nprocs: int
    start_s: float
    end_s: float
    finished: bool
    partial_modules: tuple[str, ...]
    traced: bool
    # A trace in a newer format is left out, since the counters do not depend on it.
    has_newer_trace: bool
    # The type of the file system at each mount point.
    mounts: dict[str, str]
    # Whether Stoker's recorder made it. Its ranks are then a node's processes.
    is_stokers: bool = False
    uid: int = 0

    @property
    def is_mpi(self) -> bool:
        return self.nprocs > 1 and not self.is_stokers


@dataclass(frozen=True)
class Log:
    header: LogHeader
    # The column `file` of each table counts into this list.
    names: list[str]
    tables: dict[str, Columns]


def read(path: Path, with_trace: bool = True) -> Log:
    with tempfile.TemporaryDirectory(prefix="stoker-darshan-") as scratch:
        checked, region_sizes = validation.prepare(path, Path(scratch))
        handle = library.darshan_log_open(os.fsencode(checked))
    _require(handle, "header")
    modules = pydarshan.log_get_modules({"handle": handle, "modules": None})
    if any(modules.get(name, {}).get("ver", 0) > n for name, n in _CURRENT_VERSIONS.items()):
        raise validation.UnreadableLog(
            "has records in a newer format of Darshan's. Upgrade Stoker."
        )
    header = _header(handle, path, modules)
    ids, names = _names(handle)
    tables = {module: _records(handle, module, header) for module in _STRUCTS}
    for module, version in _CURRENT_VERSIONS.items():
        # darshan-util takes half a record for the end of its module.
        if modules.get(module, {}).get("ver") == version:
            size = len(tables[module]["id"]) * ffi.sizeof(_STRUCTS[module])
            _require(size and size in region_sizes, f"last {module} record")
    tables["DXT_POSIX"] = _trace(handle, header, with_trace and not header.has_newer_trace)
    library.darshan_log_close(handle)
    order = np.argsort(ids)
    for module, table in tables.items():
        wanted = table.pop("id")
        at = np.searchsorted(ids, wanted, sorter=order)
        # A killed process, or one with a full name table, leaves records without a name.
        named = at < len(ids)
        named[named] = ids[order[at[named]]] == wanted[named]
        _require(named.all() or header.partial_modules or not header.finished, "names")
        table["file"] = np.append(order, len(ids))[np.where(named, at, len(ids))]
        _require(((table["rank"] >= -1) & (table["rank"] < header.nprocs)).all(), f"{module} ranks")
    return Log(header, [*names, "<unnamed>"], tables)


def _require(is_valid: object, part: str) -> None:
    if not is_valid:
        raise validation.DamagedLog(f"darshan-util cannot read its {part}")


def _header(handle: Any, path: Path, modules: dict[str, Any]) -> LogHeader:
    job, command = ffi.new("struct darshan_job *"), ffi.new("char[]", 4097)
    _require(library.darshan_log_get_job(handle, job) == 0 and 0 < job.nprocs < 2**24, "job data")
    _require(library.darshan_log_get_exe(handle, command) == 0, "command")
    mounts, count = ffi.new("struct darshan_mnt_info **"), ffi.new("int *")
    # A mount table that was cut at its size limit costs only the advice that needs it.
    listed = count[0] if library.darshan_log_get_mounts(handle, mounts, count) == 0 else 0
    types = {_text(mounts[0][n].mnt_path): _text(mounts[0][n].mnt_type) for n in range(listed)}
    library.darshan_free(mounts[0])
    # A module that had no room for even one record is flagged, but has no data.
    flags = int(ffi.cast("uint64_t *", handle)[2])
    flagged = [name for n, name in enumerate(pydarshan._mod_names) if flags >> n & 1]
    flagged += [name for name, module in modules.items() if module["partial_flag"]]
    trace_version = modules.get("DXT_POSIX", {}).get("ver", 0)
    return LogHeader(
        path=path,
        command=_text(command).strip(),
        job_id=job.jobid,
        uid=job.uid,
        nprocs=job.nprocs,
        start_s=job.start_time_sec + job.start_time_nsec / 1e9,
        end_s=job.end_time_sec + job.end_time_nsec / 1e9,
        finished=job.end_time_sec > 0,
        partial_modules=tuple(dict.fromkeys(flagged)),
        traced=trace_version == _TRACE_VERSION,
        has_newer_trace=trace_version > _TRACE_VERSION,
        mounts=types,
        is_stokers=b"lib_ver=stoker\n" in ffi.string(job.metadata),
    )


def _text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def _names(handle: Any) -> tuple[NDArray[np.uint64], list[str]]:
    records, count = ffi.new("struct darshan_name_record **"), ffi.new("int *", -1)
    library.darshan_log_get_name_records(handle, records, count)
    _require(count[0] >= 0, "names")
    ids, names = [], []
    for record in records[0][0 : count[0]]:
        ids.append(record.id)
        names.append(_text(record.name))
        library.darshan_free(record.name)
    library.darshan_free(records[0])
    return np.array(ids, np.uint64), names


def _records(handle: Any, module: str, header: LogHeader) -> Columns:
    """Read a batch at a time, and keep only the columns in use."""
    counters = [(name, "i8") for name in pydarshan.counter_names(module)]
    times = [(name, "f8") for name in pydarshan.fcounter_names(module)]
    fields = [(name.removeprefix(f"{module}_"), kind) for name, kind in counters + times]
    batch = np.empty(_BATCH_RECORDS, [("id", "u8"), ("rank", "i8"), *fields])
    slots, target = ffi.from_buffer(f"{_STRUCTS[module]}[]", batch), ffi.new("void **")
    index, status, parts = pydarshan.mod_name_to_idx(module), 1, []
    while status == 1:
        filled = 0
        while filled < _BATCH_RECORDS:
            target[0] = slots + filled
            if (status := library.darshan_log_get_record(handle, index, target)) != 1:
                break
            filled += 1
        parts.append(_columns(batch[:filled], module, header))
    _require(status == 0, f"{module} records")
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _columns(records: NDArray[Any], module: str, header: LogHeader) -> Columns:
    # Darshan writes -1 for what it did not monitor.
    counts = (*COUNTS[module], *(READ_SIZES if module == "POSIX" else ()))
    columns = {name: records[name].copy() for name in ("id", "rank")}
    columns |= {name: np.maximum(records[name.upper()], 0) for name in counts}
    columns |= {name: np.fmax(records[counter], 0) for name, counter in DURATIONS.items()}
    # Only a record that all ranks share has it.
    columns["slowest_rank_s"] = np.fmax(records["F_SLOWEST_RANK_TIME"], 0)
    for name, counter in MOMENTS.items():
        columns[name] = np.where(records[counter] > 0, header.start_s + records[counter], np.nan)
    reached = np.maximum(records["MAX_BYTE_READ"], records["MAX_BYTE_WRITTEN"]) + 1
    moved = columns["bytes_read"] + columns["bytes_written"] > 0
    columns["size_bytes"] = np.where(moved, np.maximum(reached, 1), 0)
    if module == "POSIX":
        columns["maps"] = np.maximum(records["MMAPS"], 0)
        columns["zero_reads"], columns["zero_reads_exact"] = _zero_reads(records, columns)
    return columns


def _zero_reads(records: NDArray[Any], columns: Columns) -> tuple[NDArray[Any], NDArray[Any]]:
    """Estimate each file's zero-length reads from its commonest sizes, and say if it is exact."""
    sizes = np.stack([records[f"ACCESS{n}_ACCESS"] for n in range(1, 5)])
    counts = np.stack([records[f"ACCESS{n}_COUNT"] for n in range(1, 5)])
    tiny, bytes_read = columns[READ_SIZES[0]], columns["bytes_read"]
    only_read = columns["bytes_written"] == 0
    explained = only_read & ((sizes * counts).sum(axis=0) == bytes_read)
    unexplained = tiny - (counts * ((sizes > 0) & (sizes <= 100))).sum(axis=0) * only_read
    # Otherwise, assume at most one for each time that the file was opened.
    guess = np.minimum(unexplained, columns["opens"])
    zero = np.where(bytes_read == 0, columns["reads"], np.where(explained, unexplained, guess))
    return np.maximum(zero, 0), explained | (tiny == 0) | (bytes_read == 0)


def _trace(handle: Any, header: LogHeader, is_wanted: bool) -> Columns:
    """Return one row for each traced read or write."""
    index, target = pydarshan.mod_name_to_idx("DXT_POSIX"), ffi.new("void **")
    head_bytes, row_bytes = ffi.sizeof("struct dxt_file_record"), ffi.sizeof("segment_info")
    heads, rows = bytearray(), bytearray()
    read_record, status = library.darshan_log_get_record, 0
    while is_wanted and (status := read_record(handle, index, target)) == 1:
        record = ffi.cast("struct dxt_file_record *", target[0])
        _require(min(record.write_count, record.read_count) >= 0, "trace")
        heads += ffi.buffer(record, head_bytes)
        rows += ffi.buffer(record + 1, (record.write_count + record.read_count) * row_bytes)
        library.darshan_free(record)
        target[0] = ffi.NULL
    _require(status == 0, "trace")
    head = np.frombuffer(heads, "i8").reshape(-1, head_bytes // 8)
    whole, real = (np.frombuffer(rows, kind).reshape(-1, row_bytes // 8) for kind in ("i8", "f8"))
    # Each file's writes come before its reads.
    counts = head[:, -2:]
    return {
        "id": np.repeat(head[:, 0].view("u8"), counts.sum(axis=1)),
        "rank": np.repeat(head[:, 1], counts.sum(axis=1)),
        "is_read": np.repeat(np.tile([False, True], len(head)), counts.ravel()),
        "offset": whole[:, 0].copy(),
        "length": whole[:, 1].copy(),
        "start_s": header.start_s + real[:, 2],
        "end_s": header.start_s + real[:, 3],
    }
