"""Finds a folder on this node's own storage for the counters of its processes."""

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime import local_storage

_NAME = "stoker-profile-"
_ENOUGH_BYTES, _LEAST_BYTES = 2 << 30, 16 << 20
_STALE_S = 60


def find(run_id: str) -> tuple[str, bool]:
    """Return the folder's path, but for the host's name that ends it, and whether it is in memory."""
    found = local_storage.find("auto", or_memory=True, room_bytes=_ENOUGH_BYTES)
    # The processes get the nodes' folders in one list, with colons between them.
    if ":" in str(found.path) or shutil.disk_usage(found.path).free < _LEAST_BYTES:
        raise StokerError(f"{found.path} cannot hold the counters. Free some space there.")
    return f"{found.path}/{_NAME}{run_id}-", found.is_in_memory


def claim(folder: Path) -> bool:
    """Make the folder, and hold it until this process ends. Return False if it exists already."""
    try:
        folder.mkdir(mode=0o700)
    except FileExistsError:
        return False
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    for other in folder.parent.glob(f"{_NAME}*"):
        with contextlib.suppress(OSError):
            found = other.lstat()
            is_old = found.st_uid == os.geteuid() and time.time() - found.st_mtime > _STALE_S
            # Its collector was killed.
            if is_old and not is_held(other):
                shutil.rmtree(other)
    return True


def is_held(path: Path) -> bool:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
