"""Reads processes' counters, whose layout native/recorder/src/layout.rs defines."""

import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.analysis.recorder.layout import GATHERING, MAGIC, OWN, WORD_BYTES
from stoker.errors import StokerError
from stoker.runtime.profile.phases import Phase

FORMAT_VERSION = 2
POSIX, STDIO, LISTING = range(3)
READ, WRITE = range(2)

Table = NDArray[Any]


def _fields(kind: str, names: str) -> list[Any]:
    return [(name, kind) for name in names.split()]


_TAG = [*_fields("u2", "kind words"), ("file", "u4")]
HEADER = np.dtype(
    [
        ("magic", "S8"),
        *_fields("u4", "version is_partial end rank pid parent_pid"),
        *_fields("i8", "start_ns job_id"),
        ("window_starts", "u4", 2),
        ("host", "S96"),
        *_fields("i8", "is_command_cut first_map_ns faults_before"),
        *_fields("u4", "cores cpu_set"),
        ("command", "S1024"),
    ]
)
FILE = np.dtype(
    [
        *_TAG,
        ("id", "u8"),
        ("window", "u4"),
        ("name_bytes", "u2"),
        *_fields("u1", "api is_served"),
        ("transfers", "u4", 2),
        *_fields("u4", "opens duplicates seeks stats maps syncs data_syncs switches"),
        *_fields("i8", "first_open_ns last_open_ns first_close_ns last_close_ns meta_ns"),
    ]
)
TRANSFERS = np.dtype(
    [
        *_TAG,
        *_fields("i8", "count bytes highest_end last_end consecutive sequential zero_length"),
        ("threads", "u8"),
        *_fields("i8", "first_ns last_ns elapsed_ns busy_ns slowest_ns slowest_bytes"),
        ("sizes", "u4", 10),
    ]
)
SEGMENT = np.dtype(
    [*_TAG, *_fields("u4", "direction thread"), *_fields("i8", "offset bytes start_ns end_ns")]
)
STEP = np.dtype([*_TAG, *_fields("i8", "end_ns samples wait_ns")])
PHASE = np.dtype(
    [*_TAG, *_fields("u4", "phase number"), *_fields("i8", "start_ns end_ns count detail")]
)
_KINDS = {1: FILE, 2: TRANSFERS, 3: SEGMENT, 4: STEP, 5: PHASE}


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    parent_pid: int
    rank: int
    job_id: int
    command: list[str]
    is_command_cut: bool
    start_ns: int
    is_partial: bool
    version: int
    cores: int
    cpu_set: int


@dataclass(frozen=True)
class Place:
    """Where one process's counters lie. A node's collector puts many into one file."""

    path: Path
    offset: int
    length: int
    process: Process


@dataclass(frozen=True)
class Counters:
    """All that the recorder counted in one process.

    `files` has a row for each path, API and window. A segment's `file` is a row of it, and so is
    that of a phase which concerns a file.
    """

    process: Process
    names: list[bytes]
    files: Table
    # By direction, with a row for each of `files`.
    transfers: tuple[Table, Table]
    segments: Table
    steps: Table
    phases: Table

    def end_ns(self) -> int:
        """Return the last moment at which the process was seen."""
        ends = [self.files["last_open_ns"], self.files["last_close_ns"], self.steps["end_ns"]]
        ends += [self.phases["end_ns"], *(table["last_ns"] for table in self.transfers)]
        return max(int(times.max(initial=self.process.start_ns)) for times in ends)


def places_in(path: Path) -> Iterator[Place]:
    """Yield the processes in a file. One that ended before it wrote anything is left out."""
    with path.open("rb") as file:
        offset, size = 0, os.fstat(file.fileno()).st_size
        while (start := os.pread(file.fileno(), HEADER.itemsize, offset)).strip(b"\0"):
            # A collector that was killed, or found the disk full, leaves its last copy cut short.
            may_be_cut = path.suffix == GATHERING
            if may_be_cut and len(start) < HEADER.itemsize:
                return
            header = _header(path, start)
            length, process = int(header["end"]) * WORD_BYTES, _process(header)
            if may_be_cut and offset + length > size:
                length, process = size - offset, replace(process, is_partial=True)
            yield Place(path, offset, length, process)
            if path.suffix == OWN:
                return
            offset += length


def read(place: Place) -> Counters:
    with place.path.open("rb") as file:
        file.seek(place.offset)
        content = file.read(place.length)
    try:
        if len(content) < place.length:
            raise ValueError
        return _parse(place.process, content)
    except (ValueError, IndexError, KeyError, TypeError):
        raise _damaged(place.path) from None


def _damaged(path: Path) -> StokerError:
    return StokerError(f"{path} is damaged, so a process is missing from the logs. Remove it.")


def _header(path: Path, content: bytes) -> Any:
    if len(content) < HEADER.itemsize or not content.startswith(MAGIC):
        raise _damaged(path)
    header = np.frombuffer(content, HEADER, 1)[0]
    if header["version"] > FORMAT_VERSION:
        raise StokerError(f"{path} is from a newer version of Stoker. Upgrade to read it.")
    if int(header["end"]) * WORD_BYTES < HEADER.itemsize:
        raise _damaged(path)
    return header


def _parse(process: Process, content: bytes) -> Counters:
    offsets = _entry_offsets(content, may_be_cut=process.is_partial)
    files, transfers, segments, steps, phases = (
        _gather(content, _KINDS[kind], offsets[kind]) for kind in _KINDS
    )
    starts = (offsets[1] * WORD_BYTES + FILE.itemsize).tolist()
    if (files["api"] > LISTING).any():
        raise ValueError
    lengths = files["name_bytes"].tolist()
    segments["file"] = _rows(offsets[1], segments["file"])
    filed = of_files(phases)
    phases["file"][filed] = _rows(offsets[1], phases["file"][filed])
    by_direction = np.zeros(len(files), TRANSFERS), np.zeros(len(files), TRANSFERS)
    for direction, table in enumerate(by_direction):
        linked = files["transfers"][:, direction]
        # A running process may have linked entries past the end that was read.
        used = (linked != 0) & (linked <= offsets[2].max(initial=0))
        table[used] = transfers[_rows(offsets[2], linked[used])]
    return Counters(
        process=process,
        names=[content[at : at + length] for at, length in zip(starts, lengths, strict=True)],
        files=files,
        transfers=by_direction,
        segments=segments,
        steps=steps,
        phases=phases,
    )


def _process(header: Any) -> Process:
    keys = ("pid", "parent_pid", "rank", "job_id", "start_ns", "version", "cores", "cpu_set")
    numbers = {key: int(header[key]) for key in keys}
    return Process(
        host=os.fsdecode(header["host"]),
        command=os.fsdecode(header["command"]).split("\0"),
        # The last byte may be the NUL that ends a word, which NumPy drops.
        is_command_cut=bool(header["is_command_cut"])
        or len(header["command"]) >= HEADER["command"].itemsize - 1,
        is_partial=bool(header["is_partial"]),
        **numbers,
    )


def _entry_offsets(content: bytes, may_be_cut: bool) -> dict[int, Table]:
    """Return where the entries of each kind start, in words."""
    end = len(content) // WORD_BYTES
    halves = memoryview(content)[: end * WORD_BYTES].cast("H")
    found = {kind: array("q") for kind in _KINDS}
    offset, kind = HEADER.itemsize // WORD_BYTES, 0
    while offset < end:
        found[kind := halves[offset * 4]].append(offset)
        if not (words := halves[offset * 4 + 1]):
            raise ValueError
        offset += words
    if offset > end:
        if not may_be_cut:
            raise ValueError
        found[kind].pop()
    return {kind: np.frombuffer(offsets, "i8") for kind, offsets in found.items()}


def of_files(phases: Table) -> Table:
    """Return which phases concern a file."""
    return np.isin(phases["phase"], (Phase.WRITING, Phase.MAPPING))


def _gather(content: bytes, layout: np.dtype[Any], offsets: Table) -> Table:
    count = (len(content) - layout.itemsize) // WORD_BYTES + 1
    at_each_word = np.ndarray(count, f"V{layout.itemsize}", content, strides=WORD_BYTES)
    return at_each_word[offsets].view(layout)


def _rows(offsets: Table, wanted: Table) -> Table:
    rows = np.searchsorted(offsets, wanted)
    if (offsets[rows] != wanted).any():
        raise ValueError
    return rows
