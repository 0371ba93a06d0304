"""A job's own folder on a tier, which never outlives the job."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil

from stoker.cluster.slurm import allocation
from stoker.cluster.tiers import free_space, lustre
from stoker.errors import StokerError
from stoker.quantities import format_size
from stoker.runtime import local_storage
from stoker.studies.engine import nodes
from stoker.studies.engine.spec import NamedTier, NodeAction

# What the store leaves of a node's free space.
_SPARED_SHARE = 0.2


@contextmanager
def scratch(tier: NamedTier, node_bytes: int, node_files: int = 0) -> Iterator[Path]:
    """Check that each node's share fits, and make the folder on every node that needs one."""
    job = allocation.current()
    sharers = job.node_count if job and not tier.local else 1
    name = f"stoker-test-{os.environ.get('SLURM_JOB_ID', os.getpid())}-{os.urandom(4).hex()}"
    make = MakeScratch(
        tier=tier, name=name, needed_bytes=node_bytes * sharers, files=node_files * sharers
    )
    try:
        folder, *others = {Path(result["folder"]) for result in nodes.on_each(make)}
        if others:
            raise StokerError(f"tier {tier.name} has another path on each node. Give it one path.")
        yield folder
    finally:
        remove = RemoveScratch(tier=tier, name=name)
        # A cancelled job can start no step, so this node goes first.
        if not (tier.local and job and not job.is_on_node):
            remove.run(0)
        if tier.local and job:
            with suppress(StokerError):
                nodes.on_each(remove)


def expand(tier: NamedTier) -> Path:
    if not tier.local:
        return Path(tier.path)
    return local_storage.find(str(tier.path)).path


class MakeScratch(NodeAction, frozen=True):
    """Checks that a job's test files fit on a tier, and makes their folder."""

    action: Literal["make_scratch"] = "make_scratch"
    tier: NamedTier
    name: str
    needed_bytes: int
    files: int

    def run(self, node: int) -> dict[str, Any]:
        top = expand(self.tier)
        if self.tier.local or node == 0:
            top.mkdir(parents=True, exist_ok=True)
            self._check_space(free_space.left(top))
            (top / self.name).mkdir(mode=0o700)
            lustre.set_stripes(top / self.name, self.tier.stripe_count)
        return {"folder": str(top / self.name)}

    def _check_space(self, left: free_space.Room) -> None:
        remedy = "Free some, or lower the study's sizes."
        if self.needed_bytes > left.bytes:
            raise StokerError(
                f"the test needs {format_size(self.needed_bytes)} on tier {self.tier.name}, but "
                f"{left.bytes_rule} leaves {format_size(left.bytes)}. {remedy}"
            )
        if left.files is not None and self.files > left.files:
            raise StokerError(
                f"the test needs {self.files:,} files on tier {self.tier.name}, but there is room "
                f"for {left.files:,}. {remedy}"
            )


class MeasureFreeSpace(NodeAction, frozen=True):
    """Finds how much a node can stage, and how much memory it has."""

    action: Literal["measure_free_space"] = "measure_free_space"
    tier: NamedTier

    def run(self, node: int) -> dict[str, Any]:
        existing = free_space.nearest(expand(self.tier))
        return {
            "room_bytes": free_space.left(existing, _SPARED_SHARE).bytes,
            "memory_bytes": allocation.memory_bytes() or psutil.virtual_memory().total,
        }


class RemoveScratch(NodeAction, frozen=True):
    """Removes a job's test files."""

    action: Literal["remove_scratch"] = "remove_scratch"
    tier: NamedTier
    name: str

    def run(self, node: int) -> dict[str, Any]:
        shutil.rmtree(expand(self.tier) / self.name, ignore_errors=True)
        return {}
