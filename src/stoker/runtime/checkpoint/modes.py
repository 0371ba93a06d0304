"""Gives a copy the mode that it would have had if its program had written it in that place."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from pathlib import Path

_ACCESS_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def adopt_default_acl(local: Path, shared: Path) -> None:
    """Make new files in `local` get their modes as in `shared`, where an ACL overrules the umask."""
    with contextlib.suppress(OSError):
        nearest = next(folder for folder in (shared, *shared.parents) if folder.exists())
        os.setxattr(local, _DEFAULT_ACL, os.getxattr(nearest, _DEFAULT_ACL))


def create_like(source: Path, target: Path) -> int:
    """Create the file `target`, and return a descriptor for writing."""
    mode, is_chosen = _wanted(source)
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    if is_chosen:
        # Some file systems have no modes.
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, mode)
    return descriptor


def make_folder_like(source: Path, target: Path) -> None:
    """Make the folder `target`. Its owner may always fill it, and later remove it."""
    mode, is_chosen = _wanted(source)
    target.mkdir(mode | stat.S_IRWXU)
    made = target.stat().st_mode
    if is_chosen and made & 0o777 != mode | stat.S_IRWXU:
        with contextlib.suppress(OSError):
            target.chmod(mode | stat.S_IRWXU | made & stat.S_ISGID)


def _wanted(source: Path) -> tuple[int, bool]:
    """Return the mode to create with, and whether it must hold whatever the umask or an ACL says."""
    mode = source.stat().st_mode & 0o777
    # What only its owner may use stays so, since the program may have meant that.
    if mode & 0o077 and not _has_acl(source):
        for usual in (0o666, 0o777):
            if mode == usual & ~_umask():
                return usual, False
    return mode, True


def _has_acl(path: Path) -> bool:
    try:
        return _ACCESS_ACL in os.listxattr(path)
    except OSError:
        return False


@functools.cache
def _umask() -> int:
    """`os.umask` cannot read it without changing it for the other threads."""
    own = Path("/proc/self/status").read_bytes().partition(b"\nUmask:")[2].split()
    return int(own[0], 8) if own else 0o022
