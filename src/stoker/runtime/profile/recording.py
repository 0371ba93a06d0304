"""Opens and closes a process's windows."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from stoker.errors import StokerError, notice
from stoker.files import make_private_folder
from stoker.runtime.profile import library, panels, windows
from stoker.runtime.profile.windows import Window

COUNTERS_FOLDER = "counters"
# Starts the name of an event in TensorFlow's trace. Nanoseconds since 1970 follow.
CLOCK_EVENT = "stoker clock "
# The same, in the same order, as in native/recorder/src/process.rs.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")


class _OpenWindow(NamedTuple):
    id: int
    out: Path | None
    counters: Path
    folders: list[str]
    start_s: float


class _State:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.opened: _OpenWindow | None = None
        self.closed = 0


_state = _State()
os.register_at_fork(after_in_child=lambda: _State.__init__(_state))


def attach() -> None:
    """Get ready without recording. Windows cover the workers that are forked after this."""
    library.attach()


def start(
    out: Path | str | None = None, *, trace: bool = False, under: Path | str | None = None
) -> None:
    """Open a window. `out` keeps its counters and TensorBoard's panels; `trace` keeps each call.

    With `under`, the statistics cover only the files in that folder.
    """
    kept = None if out is None else Path(out).expanduser().resolve()
    root = Path(under or "/").expanduser()
    folders = sorted({os.path.abspath(root), str(root.resolve())})  # noqa: PTH100 - removes ".."
    with _state.lock:
        if _state.opened:
            raise StokerError("a window is already being recorded. Call profile.stop() first.")
        counters = _counters_folder(kept)
        attach()
        window = _new_id()
        if not library.switch(window, counters, trace or _traces_throughout()):
            _stop_counting(counters)
            raise StokerError(f"cannot keep counters in {counters}. Check the free space.")
        _state.opened = _OpenWindow(window, kept, counters, folders, time.time())


def stop(*, step: int | None = None, name: str | None = None) -> Window:
    """Close the window, and return its statistics.

    `step` is its place on TensorBoard's axis, and `name` ends the name of its file. Both default
    to its number.
    """
    with _state.lock:
        opened, _state.opened = _state.opened, None
        if not opened:
            raise StokerError("no window is being recorded. Call profile.start() first.")
        end_s = time.time()
        _stop_counting(opened.counters)
        _state.closed += 1
        paths = list(opened.counters.glob(f"{process_name()}.*.counters"))
        numbers = library.summarize([(path, 0) for path in paths], opened.id, opened.folders)
        place = _state.closed if step is None else step
        window = windows.from_summary(place, opened.start_s, end_s, numbers)
        if opened.out:
            _save(window, opened.out, name or str(_state.closed))
        elif not _recorded_throughout():
            shutil.rmtree(opened.counters, ignore_errors=True)
        return window if paths else window._replace(partial=True)


def process_name() -> str:
    return f"{os.uname().nodename}.{os.getpid()}"


def _recorded_throughout() -> str | None:
    """Return the counters' folder, if `stoker profile` is recording the whole process.

    native/recorder/src/place.rs chooses the same one.
    """
    prefixes = filter(None, os.environ.get(library.LOCAL_VARIABLE, "").split(":"))
    for folder in (Path(prefix + os.uname().nodename) for prefix in prefixes):
        if folder.is_dir() and folder.lstat().st_uid == os.geteuid():
            return str(folder)
    return os.environ.get(library.FOLDER_VARIABLE)


def _traces_throughout() -> bool:
    return bool(os.environ.get(library.TRACE_VARIABLE))


def _counters_folder(out: Path | None) -> Path:
    if given := _recorded_throughout():
        return Path(given)
    try:
        if out is None:
            return Path(tempfile.mkdtemp(prefix="stoker-counters-"))
        if not out.exists():
            make_private_folder(out)
        make_private_folder(out / COUNTERS_FOLDER)
    except OSError as error:
        raise StokerError(f"{error.filename}: {error.strerror}. Give another folder.") from None
    return out / COUNTERS_FOLDER


def _new_id() -> int:
    """Return a random id above the reserved ones. A count would repeat in forked workers."""
    return int.from_bytes(os.urandom(4), "little") | 2


def _stop_counting(counters: Path) -> None:
    after = _new_id() if _recorded_throughout() else library.NO_WINDOW
    library.switch(after, counters, _traces_throughout())


def _save(window: Window, out: Path, name: str) -> None:
    """Write the window's files. A failure is only a warning, so that the training goes on."""
    ranks = (os.environ.get(variable, "") for variable in _RANK_VARIABLES)
    rank = next(filter(str.isdecimal, ranks), "0")
    try:
        make_private_folder(out)
        make_private_folder(out / windows.FOLDER)
        panels.add(out / panels.FOLDER / f"rank{rank}", window)
        windows.write(out / windows.FOLDER / f"{process_name()}.{name}.json", window)
    except OSError as error:
        notice(f"warning: cannot keep a window in {out}: {error.strerror}. Check the free space.")


@atexit.register
def _close_at_exit() -> None:
    if _state.opened:
        stop()
