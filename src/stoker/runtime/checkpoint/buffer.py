"""Keeps one rank's checkpoints on the local tier, in a folder that is also the drainer's queue.

    NAME/files/           what the training saves
    NAME/manifest.json    written once the files are synced; this queues the shard
    NAME/drained          the shard is on the shared tier

The training locks the folder, and its drainer a file in it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.runtime import local_storage
from stoker.runtime.checkpoint import manifest, modes, trees
from stoker.runtime.checkpoint.manifest import CheckpointName, Manifest

LOCAL_VARIABLE = "STOKER_LOCAL"


def local_tier(given: str | os.PathLike[str] | None) -> Path:
    """Return the node-local folder: `given`, or else $STOKER_LOCAL, or else `auto`."""
    text = os.fspath(given or os.environ.get(LOCAL_VARIABLE) or "auto")
    return local_storage.find(text, or_memory=True).path


def _prefix(shared: Path) -> str:
    """Name a buffer for its user and host, since nodes may share a folder but not its locks."""
    owner = os.fsencode(f"{os.getuid()} {socket.gethostname()} {shared.resolve()}")
    return f"stoker-checkpoints-{hashlib.sha256(owner).hexdigest()[:16]}"


def buffers(local: Path, shared: Path) -> Iterator[Buffer]:
    for folder in sorted(local.glob(f"{_prefix(shared)}-*-*-*")):
        with contextlib.suppress(FileNotFoundError):
            if folder.lstat().st_uid == os.getuid():
                yield Buffer(folder)


def create(local: Path, shared: Path, run: int, token: str, rank: int) -> tuple[Buffer, int]:
    """Make a rank's buffer, and return it with its lock, taken before others can find it."""
    trees.make_folder(local)
    draft = local / f"{_prefix(shared)}.{token}.{rank}"
    draft.mkdir(mode=0o700)
    modes.adopt_default_acl(draft, shared)
    lock = os.open(draft, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    folder = draft.rename(local / f"{_prefix(shared)}-{run}-{token}-{rank}")
    trees.sync(local)
    return Buffer(folder), lock


@dataclass(frozen=True)
class Buffer:
    folder: Path

    @property
    def claim(self) -> tuple[int, str]:
        _, run, token, _ = self.folder.name.rsplit("-", 3)
        return int(run), token

    @property
    def rank(self) -> int:
        return int(self.folder.name.rpartition("-")[2])

    @property
    def failure(self) -> Path:
        return self.folder / "failure"

    def files(self, name: CheckpointName) -> Path:
        return self.folder / str(name) / "files"

    def manifest_path(self, name: CheckpointName) -> Path:
        return self.folder / str(name) / "manifest.json"

    def complete(self) -> list[CheckpointName]:
        return [n for n in manifest.names_in(self.folder) if self.manifest_path(n).exists()]

    def queued(self) -> list[CheckpointName]:
        # In this order, one that is being removed never looks queued.
        names = [
            name
            for name in manifest.names_in(self.folder)
            if not self._drained_marker(name).exists()
        ]
        return [name for name in names if self.manifest_path(name).exists()]

    def drained(self) -> list[CheckpointName]:
        return [name for name in self.complete() if self._drained_marker(name).exists()]

    def mark_drained(self, name: CheckpointName) -> None:
        self._drained_marker(name).touch()

    def checksummed(self, name: CheckpointName) -> Manifest:
        listed = manifest.read(self.manifest_path(name))
        if not listed.sha256:
            listed.check_sizes(self.files(name))
            listed = listed.with_checksums(self.files(name))
            # A full local tier must not stop the drain that would free it.
            with contextlib.suppress(OSError):
                listed.write(self.manifest_path(name))
        return listed

    def discard(self, name: CheckpointName) -> None:
        removed = self.folder / f"{name}.removed"
        with contextlib.suppress(FileNotFoundError):
            (self.folder / str(name)).rename(removed)
            shutil.rmtree(removed, ignore_errors=True)

    def remove(self) -> None:
        for name in self.complete():
            self.discard(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def draining(self) -> Iterator[None]:
        with (self.folder / "drainer.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _drained_marker(self, name: CheckpointName) -> Path:
        return self.folder / str(name) / "drained"
