"""Lets `stoker profile --live` open a window in a running job, through a folder that both see."""

from __future__ import annotations

import atexit
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from stoker.errors import StokerError, notice
from stoker.files import make_private_folder, read_versioned, write_atomically, write_versioned
from stoker.runtime.profile import recording

FORMAT_VERSION = 1
LISTENERS_FOLDER = "listeners"
REQUEST_FILE = "request.json"
# Every rank asks the shared file system this often.
POLL_S = 1.0


class Request(NamedTuple):
    id: str
    seconds: float
    trace: bool


def listen(out: Path | str, *, under: Path | str | None = None) -> None:
    """Record a window whenever one is asked for in `out`. Returns at once."""
    folder = Path(out).expanduser().resolve()
    marker = folder / LISTENERS_FOLDER / recording.process_name()
    recording.attach()
    answered = _pending(folder)
    try:
        make_private_folder(folder)
        make_private_folder(marker.parent)
        write_atomically(marker, b"")
    except OSError as error:
        raise StokerError(f"{error.filename}: {error.strerror}. Give another folder.") from None
    atexit.register(_remove_marker, marker, os.getpid())
    threading.Thread(target=_serve, args=(folder, under, answered), daemon=True).start()


def ask(out: Path, seconds: float, trace: bool) -> Request:
    request = Request(os.urandom(4).hex(), seconds, trace)
    write_versioned(out / REQUEST_FILE, FORMAT_VERSION, request._asdict())
    return request


def _remove_marker(marker: Path, pid: int) -> None:
    if pid == os.getpid():
        marker.unlink(missing_ok=True)


def _serve(out: Path, under: Path | str | None, answered: Request | None) -> None:
    while True:
        time.sleep(POLL_S)
        request = _pending(out)
        if request is None or request == answered:
            continue
        answered = request
        try:
            recording.start(out, trace=request.trace, under=under)
            time.sleep(request.seconds)
            recording.stop(name=request.id)
        except StokerError as error:
            notice(f"warning: a request to record was not met: {error}")


def _pending(out: Path) -> Request | None:
    try:
        request = read_versioned(out / REQUEST_FILE, FORMAT_VERSION, Request, remedy="")
        is_usable = request.id.isalnum() and 0 < request.seconds < threading.TIMEOUT_MAX
    except (OSError, StokerError, AttributeError, TypeError):
        return None
    return request if is_usable else None
