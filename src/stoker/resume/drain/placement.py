"""Puts a copy of an entry into a folder, whole or not at all.

    .stoker-drain/OWNER/copying/NAME    being copied
    .stoker-drain/OWNER/ready/NAME      synced, and about to replace NAME
    .stoker-drain/previous/NAME         the last version that was whole for sure, in case NAME is torn

One rename cannot replace a folder on NFS or Lustre. After a crash between the two, the next drain
finds the copy in ready/ and finishes the move.
"""

import contextlib
import hashlib
import itertools
import os
import re
import shutil
import socket
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from stoker.resume.drain import rewriting
from stoker.resume.drain.entries import Entry, scan
from stoker.resume.drain.ledger import RESERVED_PREFIX
from stoker.runtime.checkpoint import job, trees

_KEPT = re.compile(r".+\.kept-\d{8}T\d{6}(-\d+)?", re.DOTALL)
# A copy that is under way changes all the time. If it was only stalled, it starts again.
_ABANDONED_AFTER_S = 120
_OWNER = re.compile(r"[0-9a-f]{16}")
_LONGEST_STEM_BYTES = 225


def is_kept(name: str) -> bool:
    return bool(_KEPT.fullmatch(name))


def kept_path(path: Path) -> Path:
    stem = os.fsdecode(os.fsencode(path.name)[:_LONGEST_STEM_BYTES])
    first = f"{stem}.kept-{time.strftime('%Y%m%dT%H%M%S')}"
    paths = (path.with_name(f"{first}-{n}" if n else first) for n in itertools.count())
    return next(free for free in paths if not os.path.lexists(free))


def prepare_for_script(folder: Path) -> None:
    """Leave in a folder that `stoker drain` wrote what a restore would have given the script."""
    Destination(folder, folder).recover()
    aside = folder / RESERVED_PREFIX / "kept"
    for name in filter(is_kept, trees.names_in(folder)):
        trees.make_folder(aside)
        (folder / name).rename(aside / name)
        job.log(f"moved {name}, which was never restored, to {aside}.")


class Destination:
    """A folder that receives copies of the entries of `source`."""

    def __init__(self, folder: Path, source: Path) -> None:
        self.folder = folder
        self._work = folder / RESERVED_PREFIX
        owner = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {source}")).hexdigest()[:16]
        self._own = self._work / owner

    def recover(self) -> None:
        for ready in list(self._work.glob("*/ready/*")):
            if _OWNER.fullmatch(ready.parts[-3]) and not os.path.lexists(self.folder / ready.name):
                with contextlib.suppress(FileNotFoundError):
                    ready.rename(self.folder / ready.name)
                    trees.sync(self.folder)
        for other in filter(_OWNER.fullmatch, trees.names_in(self._work)):
            with contextlib.suppress(OSError):
                if other == self._own.name or self._is_abandoned(other):
                    trees.remove(self._work / other)

    @contextlib.contextmanager
    def copy_of(self, entry: Entry, unchanged: Collection[str] = ()) -> Iterator[Path]:
        """Give a synced draft, with `unchanged` files linked from the entry it will replace."""
        draft = self._own / "copying" / entry.path.name
        try:
            trees.make_folder(draft.parent)
            self._copy(entry, draft, unchanged)
            yield draft
        finally:
            self._clear_own()

    def _clear_own(self) -> None:
        shutil.rmtree(self._own / "copying", ignore_errors=True)
        for folder in (self._own / "ready", self._own, self._work):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def retirement_path(self, old: Entry, draft: Path) -> Path:
        """Return where the entry goes that `draft` replaces."""
        path = self._work / "previous" / old.path.name
        kept, new = scan(path), scan(draft)
        if kept and new and rewriting.is_midway(kept, old, new):
            return draft.with_name(RESERVED_PREFIX)
        trees.make_folder(path.parent)
        trees.remove(path)
        return path

    def place(self, draft: Path, old_goes_to: Path | None) -> None:
        ready, final = self._own / "ready" / draft.name, self.folder / draft.name
        trees.make_folder(ready.parent)
        trees.remove(ready)
        draft.rename(ready)
        trees.sync(ready.parent)
        if old_goes_to:
            are_files = all(stat.S_ISREG(path.lstat().st_mode) for path in (ready, final))
            # With a second link, readers never find the name missing.
            if not (are_files and _link(final, old_goes_to)):
                final.rename(old_goes_to)
            trees.sync(old_goes_to.parent)
        ready.replace(final)
        trees.sync(self.folder)

    def _copy(self, entry: Entry, draft: Path, unchanged: Collection[str]) -> None:
        current = self.folder / draft.name
        for name in entry.names_of_kind(stat.S_IFDIR):
            (draft / name).mkdir(mode=stat.S_IMODE(entry.parts[name].st_mode) | stat.S_IRWXU)
        for name in sorted(
            entry.names_of_kind(stat.S_IFREG), key=lambda n: entry.parts[n].st_mtime_ns
        ):
            if not (name in unchanged and _link(current / name, draft / name)):
                trees.copy_file(entry.path / name, draft / name)
        for name in entry.names_of_kind(stat.S_IFLNK):
            (draft / name).symlink_to(trees.portable_link(entry.path / name, entry.path.parent))
        for name in entry.names_of_kind(stat.S_IFDIR) + entry.names_of_kind(stat.S_IFLNK):
            times = entry.parts[name].st_atime_ns, entry.parts[name].st_mtime_ns
            with contextlib.suppress(PermissionError):
                os.utime(draft / name, ns=times, follow_symlinks=False)
        for name in entry.names_of_kind(stat.S_IFDIR):
            trees.sync(draft / name)

    def _is_abandoned(self, owner: str) -> bool:
        changed = max(status.st_ctime for _, status in trees.walk(self._work / owner))
        return time.time() - changed > _ABANDONED_AFTER_S


def _link(source: Path, target: Path) -> bool:
    """Try to make a hard link, which some parallel file systems lack."""
    try:
        target.hardlink_to(source)
    except OSError:
        return False
    return True
