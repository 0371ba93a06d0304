"""Scans a top-level file, folder or link, to tell whether its writer has finished."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import mmap
import os
import signal
import stat
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime.checkpoint import modes, trees

# For each path in an entry: kind, size, modification time and inode.
Signature = dict[str, list[int]]

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_ZIP_START = b"PK\x03\x04"
# How the last record of an archive starts, and its length without a comment.
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06\0\0\0\0", 22


@dataclass(frozen=True)
class Entry:
    """A top-level file, folder or link, with the status of every path in it."""

    path: Path
    parts: dict[str, os.stat_result]

    @property
    def changed_ns(self) -> int:
        """The newest ctime. A rename moves it, and no program can set it, unlike the mtime."""
        return max(status.st_ctime_ns for status in self.parts.values())

    @property
    def modified_ns(self) -> int:
        return max(status.st_mtime_ns for status in self.parts.values())

    @property
    def size_bytes(self) -> int:
        return sum(self.parts[name].st_size for name in self.names_of_kind(stat.S_IFREG))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.parts["."].st_mode)

    def names_of_kind(self, kind: int) -> list[str]:
        return [name for name, status in self.parts.items() if stat.S_IFMT(status.st_mode) == kind]

    def signature(self, *, is_shared: bool = False) -> Signature:
        """Summarise the entry, to notice changes. Network file systems may renumber inodes."""
        return {
            name: [stat.S_IFDIR]
            if stat.S_ISDIR(s.st_mode)
            else [stat.S_IFMT(s.st_mode), s.st_size, s.st_mtime_ns]
            + ([] if is_shared else [s.st_ino, s.st_ctime_ns])
            for name, s in self.parts.items()
        }

    def version(self, *, is_shared: bool = False) -> str:
        return digest(self.signature(is_shared=is_shared))

    def written_since(self, before: Signature) -> set[str]:
        """Return the files and links that are new or have changed."""
        return {
            name
            for name, status in self.signature().items()
            if status != [stat.S_IFDIR] and status != before.get(name)
        }

    def has_changed(self) -> bool:
        now = scan(self.path)
        return now is None or now.signature() != self.signature()

    def open_files(self) -> list[str]:
        return [name for name in self.names_of_kind(stat.S_IFREG) if _has_writer(self.path / name)]

    def truncated_zips(self) -> list[str]:
        return [
            name for name in self.names_of_kind(stat.S_IFREG) if _is_truncated_zip(self.path / name)
        ]

    def link_targets(self) -> set[str]:
        """Return the other entries that its links lead into."""
        root = self.path.parent
        links = [self.path / name for name in self.names_of_kind(stat.S_IFLNK)]
        targets = [Path(os.path.normpath(k.parent / trees.portable_link(k, root))) for k in links]
        inside = [target.relative_to(root) for target in targets if root in target.parents]
        return {target.parts[0] for target in inside} - {self.path.name}

    def has_same_content(self, other: Entry) -> bool:
        def shape(entry: Entry) -> dict[str, object]:
            links = {
                name: trees.portable_link(entry.path / name, entry.path.parent)
                for name in entry.names_of_kind(stat.S_IFLNK)
            }
            return {
                name: links.get(name, part_signature[:2])
                for name, part_signature in entry.signature().items()
            }

        return shape(self) == shape(other) and all(
            trees.checksum(self.path / name) == trees.checksum(other.path / name)
            for name in self.names_of_kind(stat.S_IFREG)
        )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def check_folders(local: Path, shared: Path) -> tuple[Path, Path]:
    local, shared = local.resolve(), shared.resolve()
    if local.is_relative_to(shared) or shared.is_relative_to(local):
        raise StokerError(f"{local} and {shared} overlap. Give two separate folders.")
    for folder in (local, shared):
        if folder.exists() and not folder.is_dir():
            raise StokerError(f"{folder} is not a folder. Give the folder that holds the files.")
    return local, shared


def make_private(local: Path, shared: Path) -> None:
    """Make LOCAL, or close it to other users. A folder that is meant for all, like /tmp, stays so."""
    local.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    status = local.stat()
    if status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX:
        # A read-only folder can be drained too.
        with contextlib.suppress(OSError):
            local.chmod(stat.S_IMODE(status.st_mode) & ~0o077)
        modes.adopt_default_acl(local, shared)


def scan(path: Path) -> Entry | None:
    """Return the entry at `path`, or None if it is gone, or is a socket, a pipe or a device."""
    while os.path.lexists(path):
        try:
            parts = {n: s for n, s in trees.walk(path) if stat.S_IFMT(s.st_mode) in _KINDS}
        except (FileNotFoundError, NotADirectoryError):
            continue
        return Entry(path, parts) if parts else None
    return None


def clock_ns(folder: Path) -> int:
    """Return the time by the clock that dates the folder's files, which may be a file server's."""
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".stoker-drain") as probe:
            return os.fstat(probe.fileno()).st_ctime_ns
    except OSError:
        return time.time_ns()


def _has_writer(path: Path) -> bool:
    """Whether any process, in any container, has the file open or mapped for writing.

    Linux then refuses a read lease. It gives none on another user's file, so there only the
    settling time counts.
    """
    try:
        with path.open("rb") as file:
            # A writer that comes during the lease sends this signal. The usual one would end us.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_truncated_zip(path: Path) -> bool:
    """Whether a zip archive (as torch.save, .keras and .npz files are) lacks its final index.

    A shard of torch.distributed.checkpoint is many archives end to end, and then the last counts.
    """
    with path.open("rb") as file:
        if file.read(len(_ZIP_START)) != _ZIP_START:
            return False
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            end = (found := data.rfind(_ZIP_END)) + _ZIP_END_BYTES
            return found < 0 or end > len(data) or data[end : end + 4] == _ZIP_START
