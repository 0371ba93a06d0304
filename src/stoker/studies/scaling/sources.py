"""Where a point's cache is dropped and its data is staged: one function for each source of data."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stoker.cluster import processes
from stoker.config.template import TEMPLATE
from stoker.errors import StokerError
from stoker.store import packs
from stoker.studies.engine import cache, nodes, progress
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import NamedTier
from stoker.studies.engine.staging import MountedPack
from stoker.studies.scaling.point import Point

# Trains on the dataset at a path, behind a wrapper such as `stoker run ... --`.
Train = Callable[[Path, Sequence[str]], None]
# The record's `cache`, `stage_s` and whatever else the source knows.
Figures = dict[str, Any]


def from_shared(point: Point, work: Path, train: Train) -> Figures:
    """Evict the dataset on every node, and train on it where it lies."""
    files = _plain_files(point)
    state = cache.evict(files, names_from=point.dataset.pack)
    train(files, [])
    return {"cache": state, "stage_s": 0.0}


def from_cache(point: Point, work: Path, train: Train) -> Figures:
    """Evict the dataset on every node, and train at once under `stoker run --cache`."""
    files, stats = _plain_files(point), work / "stats.json"
    state = cache.evict(files, names_from=point.dataset.pack)
    options = [f"--cache={files}", f"--stats={stats}"]
    options += [f"--capacity={point.capacity}"] if point.capacity else []
    train(files, ["stoker", "internal", "stage", f"--local={point.local}", "--", *options, "--"])
    totals = _served(stats)
    # Staging goes on behind the training, which waits only for the run to start.
    return {"cache": state, "stage_s": totals["start_s"], "store": totals["nodes"]}


def from_copy(point: Point, work: Path, train: Train) -> Figures:
    """Evict the dataset, copy it to each node with `cp -r`, evict the copies, and train on them."""
    files, pack = _plain_files(point), point.dataset.pack
    copier = nodes.each_node_argv(["bash", TEMPLATE / "scripts/copy-dataset"])
    info, tier = packs.info(pack), NamedTier(name="local", path=point.local, local=True)
    with scratch(tier, info.bytes, info.files) as folder:
        copy, states = folder / "files", [cache.evict(files, names_from=pack)]
        progress.log(f"copying {files} to {copy}")
        try:
            times = processes.output([*copier, files, copy]).splitlines()
            states.append(cache.evict(copy, names_from=pack))
            train(copy, [])
        finally:
            # It can remove the copy of a read-only dataset. A cancelled job starts no step.
            with suppress(StokerError):
                processes.run([*copier, "--remove", copy])
    stage_s = max(json.loads(line)["copy_s"] for line in times if line.startswith("{"))
    return {"cache": cache.coldest(states), "stage_s": stage_s}


def from_store(point: Point, work: Path, train: Train) -> Figures:
    """Stage the pack on the nodes, evict what was staged, and train through the store."""
    pack, stats = point.dataset.pack, work / "stats.json"
    at = point.dataset.source or packs.header(pack).source or Path("/stoker/data")
    mounted = MountedPack(pack=pack, at=at, local=point.local, capacity=point.capacity)
    progress.log(f"staging {pack} in {point.local}, and evicting it")
    train(at, mounted.wrapper_argv("--cold", f"--stats={stats}"))
    totals = _served(stats)
    return {"cache": totals["cache"], "stage_s": totals["stage_s"], "store": totals["nodes"]}


SOURCES = {"shared": from_shared, "cache": from_cache, "copy": from_copy, "store": from_store}


def _served(stats: Path) -> Figures:
    totals: Figures = json.loads(stats.read_bytes()) if stats.exists() else {}
    if not totals.get("reads"):
        raise StokerError("the store served no read")
    return totals


def _plain_files(point: Point) -> Path:
    source = point.dataset.source
    if not source or not source.exists():
        raise StokerError(f"{source} does not exist. Restore it, or sweep only `store`.")
    return source
