"""Tells a live process's work on the shared tier from a killed one's.

A lease is an empty file that its holder locks, and touches every few seconds. A lock that is taken
proves life. A free one proves death only on the holder's own node, since a file system may keep
locks to each node, or have none. From other nodes, a lease that is no longer touched expires.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

# It expires within the time for which a drain that lacks room is retried.
_RENEW_EVERY_S, _EXPIRES_AFTER_S = 3, 20


@contextlib.contextmanager
def held(folder: Path, holder: str) -> Iterator[None]:
    path, released = folder / f"{holder}.{_lock_domain(folder)}.lease", threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_EVERY_S):
            with contextlib.suppress(OSError):
                os.utime(path, (time.time(), time.time()))

    # It gets its name once it is locked, and says there if it cannot be.
    draft = path.with_suffix(".draft")
    try:
        with draft.open("wb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                path = folder / f"{holder}.unlocked.lease"
            os.utime(draft, (time.time(), time.time()))
            draft.replace(path)
            threading.Thread(target=renew, daemon=True).start()
            yield
    finally:
        released.set()
        with contextlib.suppress(OSError):
            path.unlink()


def files(folder: Path, holder: str) -> list[Path]:
    """Return the leases of `holder`, which may be a glob pattern."""
    return list(folder.glob(f"{holder}.*.lease"))


def is_held(folder: Path, holder: str) -> bool:
    return any(map(_is_live, files(folder, holder)))


def _is_live(path: Path) -> bool:
    try:
        # Opening it makes a network file system look at its time again.
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                pass
            is_fresh = time.time() - os.fstat(file.fileno()).st_mtime < _EXPIRES_AFTER_S
            return is_fresh and _lock_domain(path.parent) not in path.name
    except FileNotFoundError:
        return False
    except PermissionError:
        return True


def _lock_domain(folder: Path) -> str:
    """Name this kernel's mount of the folder, within which every lock is sure to be seen."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot} {folder.stat().st_dev}".encode()).hexdigest()[:16]
