"""Keeps checkpoints on the shared tier, where each appears whole or not at all.

    runs/RUN                      claims a run's number, and holds its random token
    incoming/NAME/shard-K/        being copied
    incoming/NAME/shard-K.json    written once the shard is synced
    NAME/                         renamed from incoming/ once every shard is there

Nothing is locked, so a node that vanishes blocks nobody.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stoker.runtime.checkpoint import manifest, retention, trees
from stoker.runtime.checkpoint.manifest import CheckpointName, DamagedCheckpoint, Manifest

KEEP_FILE = "keep"


def shard_folder(checkpoint: Path, shard: int) -> Path:
    return checkpoint / f"shard-{shard}"


def manifest_path(checkpoint: Path, shard: int) -> Path:
    return checkpoint / f"shard-{shard}.json"


@dataclass(frozen=True)
class SharedTier:
    folder: Path

    @property
    def incoming(self) -> Path:
        return self.folder / "incoming"

    def names(self) -> list[CheckpointName]:
        return manifest.names_in(self.folder)

    def path(self, name: CheckpointName) -> Path:
        return self.folder / str(name)

    def claim_run(self) -> tuple[int, str]:
        runs, token = self.folder / "runs", os.urandom(8).hex()
        trees.make_folder(runs)
        trees.make_folder(self.incoming)
        used = [int(text) for text in trees.names_in(runs) if text.isdecimal()]
        used += [name.run for name in self.names()]
        for run in itertools.count(max(used, default=0) + 1):
            with contextlib.suppress(FileExistsError):
                with (runs / str(run)).open("x") as file:
                    file.write(token)
                break
        trees.sync(runs / str(run))
        trees.sync(runs)
        return run, token

    def has_run(self, run: int, token: str) -> bool:
        """Whether this run is still claimed here, which it is not once the folder was emptied."""
        claim = self.folder / "runs" / str(run)
        return claim.exists() and claim.read_bytes() == token.encode()

    def receive(self, name: CheckpointName, source: Path, listed: Manifest) -> None:
        """Copy one shard in. After a crash at any point, it may simply be called again."""
        arriving = self.incoming / str(name)
        if manifest_path(arriving, listed.shard).exists() or name in self.names():
            return
        self.incoming.mkdir(exist_ok=True)
        arriving.mkdir(exist_ok=True)
        target = shard_folder(arriving, listed.shard)
        trees.remove(target)
        try:
            listed.copy(source, target)
        except (OSError, DamagedCheckpoint):
            shutil.rmtree(target, ignore_errors=True)
            raise
        trees.sync(arriving)
        trees.sync(self.incoming)
        # The last shard's drainer may move the folder as soon as it sees this.
        with contextlib.suppress(FileNotFoundError):
            listed.write(manifest_path(arriving, listed.shard))
        if not manifest_path(arriving, listed.shard).exists() and name not in self.names():
            raise FileNotFoundError(f"{arriving} was removed during the copy")

    def commit(self) -> list[CheckpointName]:
        """Move each checkpoint whose shards have all arrived into place, and return those moved."""
        moved = []
        for name in manifest.names_in(self.incoming):
            arriving = self.incoming / str(name)
            # Another drainer may be doing the same.
            with contextlib.suppress(FileNotFoundError, DamagedCheckpoint):
                shards = manifest.read(manifest_path(arriving, 0)).shards
                wanted = {manifest_path(arriving, shard).name for shard in range(shards)}
                if wanted.issubset(trees.names_in(arriving)) and name not in self.names():
                    trees.sync(arriving)
                    arriving.rename(self.path(name))
                    moved.append(name)
        trees.sync(self.folder)
        return moved

    def repair(self, name: CheckpointName, source: Path, listed: Manifest) -> None:
        target = shard_folder(self.path(name), listed.shard)
        draft = target.with_suffix(".draft")
        trees.remove(draft)
        listed.copy(source, draft)
        trees.remove(target)
        draft.rename(target)
        listed.write(manifest_path(self.path(name), listed.shard))

    def clear_leftovers(self, inherited: Collection[CheckpointName]) -> None:
        """Remove the partial copies of earlier runs, which may hold the room that this one needs."""
        self.commit()
        for name in set(manifest.names_in(self.incoming)).intersection(inherited):
            self._discard(self.incoming / str(name))
        self._empty_trash()

    def prune(
        self, fresh: CheckpointName, keep: int | None, inherited: Collection[CheckpointName]
    ) -> None:
        """Remove expired checkpoints, and partial ones that the drainers have already passed."""
        for name in manifest.names_in(self.incoming):
            if name < fresh and (name.run == fresh.run or name in inherited):
                self._discard(self.incoming / str(name))
        if keep:
            pins = {name: self._pins(name) for name in self.names()}
            for name in retention.expired(pins, fresh, keep, inherited):
                if KEEP_FILE not in trees.names_in(self.path(name)):
                    self._discard(self.path(name))
        self._empty_trash()

    def _empty_trash(self) -> None:
        for path in self.incoming.glob("*.removed"):
            shutil.rmtree(path, ignore_errors=True)

    def _pins(self, name: CheckpointName) -> list[str]:
        try:
            return manifest.read(manifest_path(self.path(name), 0)).pins
        except DamagedCheckpoint:
            return []

    def _discard(self, path: Path) -> None:
        """Rename a checkpoint out of the way, so that no name ever holds half of one."""
        with contextlib.suppress(FileNotFoundError):
            path.rename(self.incoming / f"{os.urandom(8).hex()}.removed")
            trees.sync(path.parent)
