"""Finds the newest checkpoint that is whole."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime.checkpoint import job, manifest, trees
from stoker.runtime.checkpoint.buffer import Buffer, buffers, local_tier
from stoker.runtime.checkpoint.lineage import Lineage, requeued_job
from stoker.runtime.checkpoint.manifest import CheckpointName, DamagedCheckpoint, Manifest
from stoker.runtime.checkpoint.ranks import Ranks, alone
from stoker.runtime.checkpoint.shared import SharedTier, manifest_path, shard_folder


@dataclass(frozen=True)
class Checkpoint:
    """A whole, verified checkpoint that a training can load."""

    step: int
    shards: tuple[Path, ...]
    pins: tuple[str, ...]
    # "shared" or "local".
    tier: str
    _rank: int = 0
    _ranks: int = 1
    # What a run that resumes it descends from.
    lineage: Lineage = field(default_factory=Lineage, repr=False, compare=False)

    @property
    def folder(self) -> Path:
        """What was saved, or this rank's shard of it."""
        if len(self.shards) not in (1, self._ranks):
            raise StokerError(
                f"step {self.step} has {len(self.shards)} shards, but there are {self._ranks} "
                "ranks. Use as many as saved it, or read each folder of .shards."
            )
        return self.shards[self._rank % len(self.shards)]


def latest(
    shared: str | os.PathLike[str],
    local: str | os.PathLike[str] | None = None,
    *,
    pin: str | None = None,
) -> Checkpoint | None:
    """Return the newest whole checkpoint, for a process that only reads, such as an evaluation."""
    tier = SharedTier(Path(shared).expanduser().absolute())
    on_node = [
        found for found in buffers(local_tier(local), tier.folder) if tier.has_run(*found.claim)
    ]
    return search(tier, on_node, Ranks(alone), pin)


def search(
    shared: SharedTier,
    on_node: Iterable[Buffer],
    ranks: Ranks,
    pin: str | None,
    fit: int | None = None,
) -> Checkpoint | None:
    """Return the newest checkpoint that passes its checksums, of one `fit` or of any.

    A shared copy is preferred, since a local one goes once the next has been drained.
    """
    local = {name: buffer for buffer in on_node for name in buffer.complete()}
    durable = ranks.on_rank_zero(shared.names)

    @functools.cache
    def describe(name: CheckpointName) -> Manifest | None:
        if name in local and (listed := manifest.read_if_whole(local[name].manifest_path(name))):
            return listed
        return shared.describe(name)

    names = ranks.on_rank_zero(lambda: _candidates({*durable, *local}, describe, fit))
    skipped_damaged = False
    for name in names:
        copies = [functools.partial(_on_shared, shared, name, ranks, pin)] * (name in durable)
        if name in local:
            copies.append(functools.partial(_on_local, local[name], name, pin))
        for verified in copies:
            try:
                found = verified()
            except DamagedCheckpoint as error:
                skipped_damaged = True
                if not ranks.rank:
                    job.log(f"warning: passing over a damaged copy of step {name.step}: {error}.")
                continue
            if found:
                if not ranks.rank:
                    _warn_of_later_steps(shared, name, found.lineage, pin)
                return found
    if skipped_damaged and not ranks.rank:
        job.log(f"warning: no whole checkpoint is left in {shared.folder}.")
    return None


def _candidates(
    names: Iterable[CheckpointName],
    describe: Callable[[CheckpointName], Manifest | None],
    fit: int | None,
) -> list[CheckpointName]:
    """Put the newest first. A requeued job prefers its own, whatever else ran while it waited."""
    ordered = sorted(names, reverse=True)
    if fit:
        ordered = [n for n in ordered if not (listed := describe(n)) or listed.lineage.fit == fit]
    if own := requeued_job():
        ordered.sort(key=lambda n: bool((listed := describe(n)) and own not in listed.lineage.jobs))
    return ordered


def find_damage(checkpoint: Path, shards: Iterable[int]) -> str:
    """Return what is wrong with these shards, or nothing."""
    try:
        for shard in shards:
            listed = manifest.read(manifest_path(checkpoint, shard))
            if not listed.sha256:
                return f"{manifest_path(checkpoint, shard)} has no checksums"
            listed.verify(shard_folder(checkpoint, shard))
    except DamagedCheckpoint as error:
        return str(error)
    except PermissionError:
        raise
    except OSError as error:
        return f"{error.filename or checkpoint}: {trees.cause(error)}"
    return ""


def _on_shared(
    shared: SharedTier, name: CheckpointName, ranks: Ranks, pin: str | None
) -> Checkpoint | None:
    path = shared.path(name)

    def describe() -> tuple[str, int, list[str], Lineage]:
        try:
            first = manifest.read(manifest_path(path, 0))
        except DamagedCheckpoint as error:
            return str(error), 0, [], Lineage()
        return "", first.shards, first.pins, first.lineage.continued(name.run, name.save)

    def check_share() -> str:
        if name not in shared.names():
            return f"rank {ranks.rank} does not see {path}"
        return find_damage(path, range(ranks.rank, shards, ranks.size))

    problem, shards, pins, lineage = ranks.on_rank_zero(describe)
    if not problem and pin and pin not in pins:
        return None
    if problem := problem or next(filter(None, ranks.on_each_rank(check_share)), ""):
        raise DamagedCheckpoint(problem)
    folders = tuple(shard_folder(path, shard) for shard in range(shards))
    return Checkpoint(name.step, folders, tuple(pins), "shared", ranks.rank, ranks.size, lineage)


def _on_local(buffer: Buffer, name: CheckpointName, pin: str | None) -> Checkpoint | None:
    try:
        listed = manifest.read(buffer.manifest_path(name))
        if listed.shards > 1 or (pin and pin not in listed.pins):
            return None
        listed.verify(buffer.files(name))
    except OSError as error:
        raise DamagedCheckpoint(f"{buffer.files(name)}: {trees.cause(error)}") from error
    lineage = listed.lineage.continued(name.run, name.save)
    return Checkpoint(
        name.step, (buffer.files(name),), tuple(listed.pins), "local", lineage=lineage
    )


def _warn_of_later_steps(
    shared: SharedTier, chosen: CheckpointName, lineage: Lineage, pin: str | None
) -> None:
    for name in reversed(shared.names()):
        listed = (
            shared.describe(name) if name.run < chosen.run and name.step > chosen.step else None
        )
        if listed and listed.lineage.fit == lineage.fit and (not pin or pin in listed.pins):
            job.log(
                f"warning: step {chosen.step} is the newest, but an earlier run went further: "
                f"{shared.path(name)}. To use that, move the later runs' checkpoints away."
            )
            return
