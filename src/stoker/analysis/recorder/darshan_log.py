"""Makes a node's Darshan log, through the libdarshan-util that PyDarshan has loaded."""

import ctypes
import functools
import os
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from stoker.analysis.recorder import darshan_records
from stoker.analysis.recorder.counters import LISTING, Counters, Process
from stoker.analysis.recorder.darshan_records import MODULES, Module
from stoker.cluster.tiers.mounts import types as mount_types
from stoker.errors import StokerError

_ZLIB = 0
_JOB = struct.Struct("=7q1024s")
# The command and the mount table share this much.
_TEXT_BYTES = 4096 - _JOB.size - 1
_MOUNT = struct.Struct(f"{_TEXT_BYTES}s{_TEXT_BYTES}s")
_MOST_BYTES_AT_ONCE = 1 << 30
# Past this many, counters are read again for each module and not kept in memory.
_MOST_KEPT_ROWS = 300_000
# A darshan_name_record_ref, as words: the record's address, then a uthash handle with the next's.
_LINK_WORDS, _RECORD_WORD, _NEXT_WORD = 8, 0, 3


class Draft:
    """A log of several processes. Each is one of Darshan's ranks, in the order of their adding."""

    def __init__(self) -> None:
        self._names: dict[int, bytes] = {}
        self._readers: list[tuple[Callable[[], Counters], list[Module]]] = []
        self._start_ns = self._end_ns = 0
        self._kept_rows = 0

    def add(self, counters: Counters, read_again: Callable[[], Counters]) -> None:
        """Take counters that have one row for each path and API. The earliest come first."""
        rows = np.flatnonzero(counters.files["api"] != LISTING)
        names = (counters.names[row] for row in rows.tolist())
        self._names.update(zip(counters.files["id"][rows].tolist(), names, strict=True))
        self._start_ns = self._start_ns or counters.process.start_ns
        self._end_ns = max(self._end_ns, counters.end_ns())
        self._kept_rows += len(counters.files) + len(counters.segments)
        is_kept = not self._readers or self._kept_rows <= _MOST_KEPT_ROWS
        modules = [one for one in MODULES if darshan_records.has_records(counters, one)]
        self._readers.append(((lambda: counters) if is_kept else read_again, modules))

    def encode(self, process: Process, is_partial: bool) -> bytes:
        """Return the log, with the command and the ids of `process`. It needs no room on a disk."""
        library = _library()
        flags = sum(1 << module.number for module in MODULES) if is_partial else 0
        # conda's Python is built without os.memfd_create.
        with os.fdopen(ctypes.CDLL(None).memfd_create(b"darshan", 0), "rb") as memory:
            path = f"/proc/self/fd/{memory.fileno()}".encode()
            log = ctypes.c_void_p(library.darshan_log_create(path, _ZLIB, flags))
            is_written = bool(log) and not any(self._put_all(library, log, process))
            if log:
                library.darshan_log_close(log)
            if not is_written:
                raise StokerError("cannot make a Darshan log. Check the memory and `ulimit -f`.")
            return memory.read()

    def _put_all(
        self, library: ctypes.CDLL, log: ctypes.c_void_p, process: Process
    ) -> Iterator[int]:
        """Yield each call's status."""
        command = os.fsencode(" ".join(process.command)).replace(b"\n", b" ")
        names = list(self._names.values())
        mounts = _mounts(names, _TEXT_BYTES - len(command) - 2)
        yield library.darshan_log_put_job(log, self._job(process))
        yield library.darshan_log_put_exe(log, command)
        yield library.darshan_log_put_mounts(log, b"".join(mounts), len(mounts))
        yield _put_names(library, log, list(self._names), names)
        for module in MODULES:
            for rank, (read, modules) in enumerate(self._readers):
                if module in modules:
                    for chunk in darshan_records.chunks(read(), module, rank, self._start_ns):
                        yield from _put_records(library, log, module, chunk)

    def _job(self, process: Process) -> bytes:
        notes = f"lib_ver=stoker\nhost={process.host}\npid={process.pid}\nrank={process.rank}\n"
        times = [*divmod(self._start_ns, 10**9), *divmod(self._end_ns, 10**9)]
        ids = len(self._readers), process.job_id or process.pid
        return _JOB.pack(os.getuid(), *times, *ids, os.fsencode(notes))


@functools.cache
def _library() -> ctypes.CDLL:
    """Return the darshan-util that PyDarshan loaded, which declares only its reading functions."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    library = ctypes.CDLL(re.findall(r" (/.*/libdarshan-util.*)", maps)[0])
    library.darshan_log_create.restype = ctypes.c_void_p
    return library


def _put_records(
    library: ctypes.CDLL, log: ctypes.c_void_p, module: Module, chunk: bytes
) -> Iterator[int]:
    for start in range(0, len(chunk), _MOST_BYTES_AT_ONCE):
        part = chunk[start : start + _MOST_BYTES_AT_ONCE]
        yield library.darshan_log_put_mod(log, module.number, part, len(part), module.version)


def _put_names(
    library: ctypes.CDLL, log: ctypes.c_void_p, ids: list[int], names: list[bytes]
) -> int:
    """Write the table of names. The library only follows its links, so a chain of them will do."""
    if not names:
        return 0
    entries = [n.to_bytes(8, "little") + name + b"\0" for n, name in zip(ids, names, strict=True)]
    lengths = np.fromiter(map(len, entries), "i8", len(entries))
    text = np.frombuffer(b"".join(entries), "u1")
    links = np.zeros((len(entries), _LINK_WORDS), "i8")
    links[:, _RECORD_WORD] = text.ctypes.data + np.cumsum(lengths) - lengths
    links[:-1, _NEXT_WORD] = links.ctypes.data + np.arange(1, len(entries)) * links.strides[0]
    return int(library.darshan_log_put_namehash(log, ctypes.c_void_p(links.ctypes.data)))


def _mounts(names: list[bytes], free_bytes: int) -> list[bytes]:
    """Return this host's file systems that hold the names, innermost first as readers expect."""
    folders = {name[: name.rfind(b"/") + 1] for name in names}
    kinds = mount_types()
    ancestors = {f[:end] or b"/" for f in folders for end, byte in enumerate(f) if byte == ord("/")}
    entries = []
    for path in sorted(ancestors & kinds.keys(), key=len, reverse=True):
        free_bytes -= len(path) + len(kinds[path]) + 3
        if free_bytes > 0 and not re.search(rb"\s", path):
            entries.append(_MOUNT.pack(kinds[path], path))
    return entries
