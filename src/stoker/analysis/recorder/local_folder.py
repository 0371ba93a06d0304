"""Finds a folder on this node's own storage for the counters of its processes."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from pathlib import Path

_NAME = "stoker-profile-"
_DISKS = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|overlay")
_MEMORY = re.compile(r"tmpfs|ramfs")
# Containers see /tmp and /dev/shm unasked.
_CANDIDATES = ("/tmp", "$SLURM_TMPDIR", "$LOCAL_SCRATCH", "$TMPDIR", "/dev/shm")
_ENOUGH_BYTES, _LEAST_BYTES = 2 << 30, 16 << 20
_STALE_S = 60


def prefix(run_id: str) -> str | None:
    """Return the folder's path, but for the host's name that ends it.

    A disk comes before memory, unless it is nearly full.
    """
    folders = [Path(os.path.expandvars(text)) for text in _CANDIDATES]
    usable = [f for f in folders if f.is_absolute() and ":" not in str(f) and os.access(f, os.W_OK)]
    choices = (
        folder
        for least_bytes in (_ENOUGH_BYTES, _LEAST_BYTES)
        for kinds in (_DISKS, _MEMORY)
        for folder in usable
        if kinds.fullmatch(_file_system(folder)) and shutil.disk_usage(folder).free >= least_bytes
    )
    return next((f"{folder}/{_NAME}{run_id}-" for folder in choices), None)


def is_in_memory(folder: Path) -> bool:
    return bool(_MEMORY.fullmatch(_file_system(folder)))


def _file_system(folder: Path) -> str:
    lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
    kinds = {Path(fields[1]): fields[2] for fields in map(str.split, lines)}
    real = folder.resolve()
    return next((kinds[path] for path in (real, *real.parents) if path in kinds), "")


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
