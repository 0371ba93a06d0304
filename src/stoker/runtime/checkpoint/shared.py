"""Keeps checkpoints on the shared tier, where each appears whole or not at all.

    runs/RUN                      claims a run's number, and holds its random token
    runs/RUN.*.lease              shows that the run is alive
    incoming/NAME/shard-K/        being copied
    incoming/NAME/shard-K.json    written once the shard is synced
    NAME/                         renamed from incoming/ once every shard is there

Nobody waits for a lock, so a node that vanishes blocks nobody.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stoker.runtime.checkpoint import lease, manifest, retention, trees
from stoker.runtime.checkpoint.lineage import Lineage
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

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    def names(self) -> list[CheckpointName]:
        return manifest.names_in(self.folder)

    def path(self, name: CheckpointName) -> Path:
        return self.folder / str(name)

    def describe(self, name: CheckpointName) -> Manifest | None:
        return manifest.read_if_whole(manifest_path(self.path(name), 0))

    def claim_run(self) -> tuple[int, str]:
        runs, token = self.runs, os.urandom(8).hex()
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

    def end_run(self, run: int) -> None:
        with contextlib.suppress(OSError):
            for path in lease.files(self.runs, str(run)):
                path.unlink()

    def has_run(self, run: int, token: str) -> bool:
        """Whether this run is still claimed here, which it is not once the folder was emptied."""
        claim = self.runs / str(run)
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
                wanted = {
                    part(arriving, shard).name
                    for shard in range(shards)
                    for part in (shard_folder, manifest_path)
                }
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

    def clear_killed_copies(self) -> None:
        """Remove the shards that dead runs were copying. Those that arrived may yet be of use."""
        for arriving in self._left_by_dead_runs(manifest.names_in(self.incoming)):
            present = trees.names_in(arriving)
            for shard in present:
                if "." not in shard and f"{shard}.json" not in present:
                    self._discard(arriving / shard)
        self._empty_trash()

    def clear_leftovers(self, inherited: Collection[CheckpointName]) -> None:
        """Remove the partial checkpoints of dead runs, which may hold the room that this one needs."""
        partial = set(manifest.names_in(self.incoming)).intersection(inherited)
        if left := self._left_by_dead_runs(partial):
            self.commit()
            for arriving in left:
                self._discard(arriving)
            self._empty_trash()

    def prune(self, fresh: CheckpointName, lineage: Lineage, keep: int | None) -> None:
        """Remove expired checkpoints, and partial ones that the drainers have already passed."""
        for name in manifest.names_in(self.incoming):
            if name < fresh and name.run == fresh.run:
                self._discard(self.incoming / str(name))
        if keep:
            listed = {name: self.describe(name) for name in self.names()}
            pins = {
                name: found.pins if found else []
                for name, found in listed.items()
                if not found or found.lineage.fit == lineage.fit
            }
            ancestors = [name for name in pins if lineage.descends_from(name.run, name.save)]
            for name in retention.expired(pins, fresh, keep, ancestors):
                if KEEP_FILE not in trees.names_in(self.path(name)):
                    self._discard(self.path(name))
        self._empty_trash()

    def _left_by_dead_runs(self, names: Collection[CheckpointName]) -> list[Path]:
        return [self.incoming / str(n) for n in names if not lease.is_held(self.runs, str(n.run))]

    def _empty_trash(self) -> None:
        for path in self.incoming.glob("*.removed"):
            shutil.rmtree(path, ignore_errors=True)

    def _discard(self, path: Path) -> None:
        """Rename a checkpoint out of the way, so that no name ever holds half of one."""
        with contextlib.suppress(FileNotFoundError):
            path.rename(self.incoming / f"{os.urandom(8).hex()}.removed")
            trees.sync(path.parent)
