"""Runs a command with packs mounted."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.errors import StokerError, notice
from stoker.files import write_atomically
from stoker.slurm import allocation
from stoker.store import command, mounts, native, packs, stats
from stoker.store.agents import Agents, Event
from stoker.store.mounts import Mount

# Without --local, an agent still keeps each node's verified index and its counters.
DEFAULT_LOCAL = "${TMPDIR:-/tmp}"


@dataclass(frozen=True)
class Request:
    words: Sequence[str]
    mounts: Sequence[Mount]
    local: str | None = None
    cold: bool = False
    extract: bool = False
    writes: Path | None = None
    stats: Path | None = None

    @property
    def stages(self) -> bool:
        return self.local is not None or self.extract


def run(request: Request) -> int:
    if not request.mounts:
        return command.become(request.words, mounts.with_package(os.environ))
    if not shutil.which(request.words[0]) and not Path(request.words[0]).exists():
        return command.refuse(request.words, FileNotFoundError(2, "No such command"))
    _prepare(request)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with ExitStack() as running:
        on_nodes, *beside = groups = _start_agents(request, running)
        ready = [group.wait_until_ready() for group in groups]
        status = command.run(request.words, _environment(request, ready))
    readers = [node for group in beside for node in group.stop() if stats.reads(node)]
    _conclude(request, stats.combine(on_nodes.stop() + readers, on_nodes.count), status)
    return status


def _prepare(request: Request) -> None:
    mounts.check_apart(request.mounts, request.writes)
    if request.writes:
        request.writes.mkdir(parents=True, exist_ok=True)
    if request.stats:
        request.stats.parent.mkdir(parents=True, exist_ok=True)
        if request.stats.is_dir() or not os.access(request.stats.parent, os.W_OK):
            raise StokerError(f"cannot write {request.stats}. Give --stats another file.")
    if os.environ.get("SLURM_PROCID", "0") == "0":
        for mount in request.mounts:
            _compare_with_hidden_folder(mount)


def _compare_with_hidden_folder(mount: Mount) -> None:
    if mount.real == mount.pack or not os.access(mount.real, os.R_OK):
        return
    with os.scandir(mount.real) as listing:
        if next(listing, None) is None:
            return
    date = packs.format_date(mount.header.packed_at)
    notice(f"serving {mount.path} from {mount.pack}, packed {date}.")
    if found := packs.differences(mount.pack, mount.real, sample=True):
        repack = shlex.join(["stoker", "pack", str(mount.path), "-o", str(mount.pack)])
        summary = packs.describe_differences(found)
        notice(f"warning: {mount.path} differs from its pack: {summary}. To repack: {repack}")


def _start_agents(request: Request, running: ExitStack) -> list[Agents]:
    """The first group stages. A second serves this host if it is outside the allocation."""
    run_id = os.urandom(8).hex()

    def start(nodes: allocation.Allocation | None, stages: bool) -> Agents:
        words = native.command_line(
            "agent",
            *(mount.pack for mount in request.mounts),
            pack_id=[mount.header.id for mount in request.mounts],
            run_id=run_id if stages else f"{run_id}-head",
            local=(request.local if stages else None) or DEFAULT_LOCAL,
            partitions=stages and request.stages and not request.extract,
            extract=stages and request.extract,
            cold=stages and request.cold,
        )
        agents = Agents(words, nodes)
        running.callback(agents.stop)
        return agents

    job = allocation.current()
    if job and job.step_tasks > job.step_nodes and request.stages:
        raise StokerError(
            "each task of this step would stage its own copy. Put stoker first: "
            f"stoker run ... -- srun {shlex.join(request.words)}"
        )
    if not job or job.step_tasks > 1 or (job.node_count == 1 and job.is_on_node):
        return [start(None, stages=True)]
    return [start(job, stages=True), *([] if job.is_on_node else [start(None, stages=False)])]


def _environment(request: Request, ready: Sequence[Sequence[Event]]) -> dict[str, str]:
    def distinct(key: str, events: Sequence[Event]) -> list[str]:
        return sorted({os.fsdecode(bytes(event[key])) for event in events})

    extracted = None
    if request.extract:
        folder, *others = distinct("extracted", ready[0])
        if others:
            raise StokerError("--extract needs the same local folder on every node. Give another.")
        extracted = Path(folder)
        notice(f"the files of {request.mounts[0].path} are in $STOKER_DATA, {extracted / '0'}.")
    prefixes = [prefix for group in ready for prefix in distinct("folder", group)]
    return mounts.with_mounts(
        os.environ, request.mounts, prefixes=prefixes, writes=request.writes, extracted=extracted
    )


def _conclude(request: Request, totals: dict[str, Any], status: int) -> None:
    if request.stats:
        write_atomically(request.stats, json.dumps(totals, indent=2).encode() + b"\n")
    if request.cold and totals["cache"] != "cold":
        reasons = [node["cache_reason"] for node in totals["nodes"] if node["cache_reason"]]
        notice(f"the cache was {totals['cache']}: {(reasons or ['a node did not report'])[0]}.")
    if not totals["reads"] and not request.extract and status == 0:
        notice(
            f"warning: the store served no read. Check that the command reads under "
            f"{request.mounts[0].path}. Static and Go programs need --extract."
        )
