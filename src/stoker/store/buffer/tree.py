"""The buffered folders as the job sees them: the real ones, the backlog, and the open files."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import dirname, join, split

from stoker.store.buffer import drafts
from stoker.store.buffer.backlog import Backlog, is_within, moved
from stoker.store.buffer.files import BufferedFile

MOST_LINKS = 40


@dataclass(frozen=True)
class Entry:
    path: str
    # None, like the status, if the job has removed it.
    real: str | None
    status: os.stat_result | None
    file: BufferedFile | None = None

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.status.st_mode) if self.status else 0


class Leaves(Exception):
    """A path leads out of the buffered folders, and on as `path`."""

    def __init__(self, path: str) -> None:
        self.path = path


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Tree:
    def __init__(self, roots: Sequence[str]) -> None:
        self.roots = roots
        self.backlog = Backlog()
        # By the inode of their target, until they have been drained.
        self.files: dict[int, BufferedFile] = {}
        self.open_files: dict[str, BufferedFile] = {}
        # Open files that hide whatever else has their path.
        self.unexposed: dict[str, BufferedFile] = {}

    def root_of(self, path: str) -> str | None:
        return next((root for root in self.roots if is_within(path, root)), None)

    def entry(self, path: str) -> Entry:
        if file := self.unexposed.get(path):
            return Entry(path, file.target, os.lstat(file.target), file)
        return self.entry_beneath(path)

    def entry_beneath(self, path: str) -> Entry:
        real, status = self.backlog.real_path(path), None
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(real) if real else None
        is_file = status and stat.S_ISREG(status.st_mode)
        return Entry(
            path, real, status, self.files.get(status.st_ino) if status and is_file else None
        )

    def resolve(self, folder: str, rest: str, follows: bool) -> Entry:
        """Follow `rest` from the job's `folder` as the kernel would. Its last name may be missing."""
        # The folder itself may be missing, so its name is looked up too.
        folder, name = split(folder)
        names, links, way_out = _names(f"{name}/{rest}" if rest else name), 0, None
        try:
            while names:
                name = names.pop()
                path = (
                    dirname(folder)
                    if name == ".."
                    else folder
                    if name == "."
                    else join(folder, name)
                )
                way_out = None if self.root_of(path) else way_out or join(path, *names[::-1])
                found = self.entry(path)
                if found.kind == stat.S_IFLNK and (names or follows):
                    if (links := links + 1) > MOST_LINKS:
                        raise failure(errno.ELOOP)
                    target = os.readlink(str(found.real))  # noqa: PTH115
                    folder = "/" if target.startswith("/") else folder
                    names += _names(target)
                elif names and found.kind != stat.S_IFDIR:
                    raise failure(errno.ENOTDIR if found.status else errno.ENOENT)
                elif names and not os.access(str(found.real), os.X_OK):
                    raise failure(errno.EACCES)
                else:
                    folder = path
        except OSError:
            if not way_out:
                raise
        if way_out:
            raise Leaves(way_out)
        return found

    def listing(self, folder: Entry) -> list[tuple[str, int, int]]:
        """Return the name, inode and kind of each entry."""
        changed = self.backlog.changed_names(folder.path)
        changed |= {name for parent, name in map(split, self.unexposed) if parent == folder.path}
        with os.scandir(folder.real) as real:
            found = [
                (it.name, it.inode(), _kind(it))
                for it in real
                if it.name not in changed and not it.name.startswith(drafts.PREFIX)
            ]
        entries = {name: self.entry(join(folder.path, name)) for name in sorted(changed)}
        return found + [
            (name, it.status.st_ino, it.kind) for name, it in entries.items() if it.status
        ]

    def rename_open_files(self, source: str, target: str | None) -> None:
        for file in self.open_files.values():
            if file.path and target and is_within(file.path, source):
                file.path = moved(file.path, source, target)
            elif file.path == (target or source):
                file.path = None
        self.unexposed = {file.path: file for file in self.unexposed.values() if file.path}


def _names(path: str) -> list[str]:
    """Last first. A final slash asks for a folder, as a final dot does."""
    return [name or "." for name in reversed(path.split("/"))]


def _kind(entry: os.DirEntry[str]) -> int:
    if entry.is_file(follow_symlinks=False):
        return stat.S_IFREG
    return stat.S_IFLNK if entry.is_symlink() else stat.S_IFDIR if entry.is_dir() else 0
