"""Gives a drain a folder to work in, and clears those of drains that were killed.

.stoker-drain/WORKER/JOB.*.lease    shows that the drain is alive, and whose it is
.stoker-drain/turns/KEY/WORKER      the drain whose turn it is
.stoker-drain/*.removed             being deleted
"""

import contextlib
import errno
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from stoker.resume.drain.entries import digest
from stoker.resume.drain.ledger import RESERVED_PREFIX, run_id
from stoker.runtime.checkpoint import lease, trees

_WORKER = re.compile(r"[0-9a-f]{16}")
# A folder with no lease is judged by its copy, which changes all the time while it is under way.
_ABANDONED_AFTER_S = 120
_POLL_S = 0.05


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.root, self.worker = folder / RESERVED_PREFIX, os.urandom(8).hex()
        self.job = digest(run_id())
        self._lease = contextlib.ExitStack()

    def open(self) -> Path:
        """Return this drain's folder. If it stalled and was taken for dead, it gets a new one."""
        if not lease.files(self.root / self.worker, self.job):
            self._lease.close()
            trees.make_folder(self.root / self.worker)
            self._lease.enter_context(lease.held(self.root / self.worker, self.job))
        return self.root / self.worker

    def close(self) -> None:
        """Leave nothing, except a copy in ready/ that has yet to be moved into place."""
        self._lease.close()
        own = self.root / self.worker
        for folder in (own / "ready", own, self.root / "turns", self.root):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def workers(self) -> list[Path]:
        return [self.root / name for name in trees.names_in(self.root) if _WORKER.fullmatch(name)]

    def is_alive(self, worker: str = "", job: str = "*") -> bool:
        """Whether this drain is running, or with none given, any drain of the job."""
        folders = [self.root / worker] if worker else self.workers()
        return any(lease.is_held(folder, job) for folder in folders)

    def abandoned(self) -> Iterator[Path]:
        for folder in self.workers():
            with contextlib.suppress(OSError):
                if folder.name != self.worker and _is_abandoned(folder):
                    yield folder

    def clear(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            with contextlib.suppress(OSError):
                self.discard(folder)
        for path in self.root.glob("*.removed"):
            shutil.rmtree(path, ignore_errors=True)

    def discard(self, folder: Path) -> None:
        """Rename a folder away first, so that nobody can put half of it in place."""
        with contextlib.suppress(FileNotFoundError):
            removed = folder.rename(self.root / f"{os.urandom(8).hex()}.removed")
            shutil.rmtree(removed, ignore_errors=True)

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Keep the job's other drains from an entry. Locks may not reach them, but a rename does."""
        ticket, turn = self.open() / "turn", self.root / "turns" / digest([self.job, name])
        try:
            (ticket / self.worker).mkdir(parents=True, exist_ok=True)
            while not _take(ticket, turn):
                # On a network file system, a turn that has just ended is a stale handle.
                with contextlib.suppress(OSError):
                    for holder in trees.names_in(turn):
                        if holder == self.worker or not self.is_alive(holder):
                            _release(turn, holder)
                time.sleep(_POLL_S)
            yield
        finally:
            _release(ticket, self.worker)
            _release(turn, self.worker)


def _take(ticket: Path, turn: Path) -> bool:
    turn.parent.mkdir(exist_ok=True)
    try:
        ticket.rename(turn)
    except OSError as error:
        is_busy = error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ESTALE)
        if (is_busy or not turn.parent.exists()) and trees.names_in(ticket):
            return False
        raise
    return True


def _release(turn: Path, holder: str) -> None:
    with contextlib.suppress(OSError):
        (turn / holder).rmdir()
        turn.rmdir()


def _is_abandoned(folder: Path) -> bool:
    if lease.files(folder, "*"):
        return not lease.is_held(folder, "*")
    changed = max(status.st_ctime for _, status in trees.walk(folder))
    return time.time() - changed > _ABANDONED_AFTER_S
