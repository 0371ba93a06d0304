"""Calls the recorder's library, which is loaded here unless it was preloaded."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import threading
from collections.abc import Sequence
from pathlib import Path

from stoker.errors import StokerError
from stoker.redaction import Redactor

PATH = Path(__file__).parents[2] / "native" / "libstoker-recorder.so"
FOLDER_VARIABLE = "STOKER_COUNTERS"
LOCAL_VARIABLE = "STOKER_LOCAL_COUNTERS"
TRACE_VARIABLE = "STOKER_TRACE"
# As a window to record, none. As one to add up, all.
NO_WINDOW = 0
# struct Summary in native/recorder/src/summary.rs.
_SUMMARY_NUMBERS = 43
# struct Phase in native/recorder/src/layout.rs.
_PHASE = struct.Struct("=8xII4Q")

_has_steps = threading.Event()


@functools.cache
def _loaded() -> ctypes.CDLL:
    program = ctypes.CDLL(None)
    try:
        return program if hasattr(program, "stoker_recorder_step") else ctypes.CDLL(str(PATH))
    except OSError as error:
        raise StokerError(f"cannot load the recorder: {error}. Install Stoker again.") from None


def attach() -> None:
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    command = os.fsencode("\0".join(Redactor().words(words)))
    _loaded().stoker_recorder_attach(command, ctypes.c_size_t(len(command)))


def switch(window: int, folder: Path, trace: bool) -> bool:
    """Count what follows as that window's. Return whether the counters file could be made."""
    function = _loaded().stoker_recorder_switch
    function.restype = ctypes.c_bool
    return bool(function(ctypes.c_uint32(window), os.fsencode(folder), trace))


def note_step(samples: int, wait_s: float) -> None:
    """Record a step's end, if the process is being recorded."""
    _has_steps.set()
    if _loaded.cache_info().currsize or os.environ.get(FOLDER_VARIABLE):
        numbers = max(int(samples), 0), int(wait_s * 1e9) if 0 < wait_s < 1e9 else 0
        _loaded().stoker_recorder_step(*map(ctypes.c_uint64, numbers))


def note_phase(
    kind: int, start_ns: int, end_ns: int, number: int = 0, count: int = 0, detail: int = 0
) -> None:
    """Record one of phases.py's kinds, if `stoker profile` is recording the process."""
    if os.environ.get(FOLDER_VARIABLE):
        phase = _PHASE.pack(kind, number, start_ns, end_ns, count, detail)
        _loaded().stoker_recorder_phase((ctypes.c_uint64 * 6).from_buffer_copy(phase))


def note_bare_step() -> None:
    """Mark a step's end, unless the program reports its steps itself."""
    if not _has_steps.is_set():
        _loaded().stoker_recorder_step(ctypes.c_uint64(0), ctypes.c_uint64(0))


def summarize(places: Sequence[tuple[Path, int]], window: int, folders: Sequence[str]) -> list[int]:
    """Add up the files under any of `folders`. A place is a process's file and its offset."""
    offsets = (ctypes.c_size_t * len(places))(*(offset for _, offset in places))
    numbers = (ctypes.c_uint64 * _SUMMARY_NUMBERS)()
    arguments = (
        _texts([path for path, _ in places]),
        offsets,
        ctypes.c_uint32(window),
        _texts(folders),
    )
    _loaded().stoker_recorder_summarize(*arguments, numbers)
    return list(numbers)


def _texts(paths: Sequence[Path | str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(paths) + 1))(*map(os.fsencode, paths))
