"""Measures a point: its first epoch from a cold source, a later one, and the whole job.

A subset fits where the real dataset may not. So where the dataset exceeds a node's memory, the
subset's cold epoch stands for the later ones of `shared`, `copy` and `staged`.
"""

from __future__ import annotations

import json
import math
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.cluster.slurm import allocation
from stoker.errors import StokerError
from stoker.runtime.timing import subset
from stoker.store import packs
from stoker.studies.engine import progress
from stoker.studies.scaling import sources, whole_job
from stoker.studies.scaling.launching import Figures, Launch
from stoker.studies.scaling.point import Point
from stoker.studies.scaling.records import PointRecord

# A cold epoch of a subset takes this share of `duration`, which leaves the rest for later ones.
_SUBSET_SHARE = 1 / 3
# But it has at least so many steps and files, and may then stretch `duration` so many times.
_LEAST_STEPS, _LEAST_FILES, _MOST_STRETCH = 4, 32, 3
# A later epoch that was timed for less of `duration`, and not to its end, is timed again.
_ENOUGH_LATER_SHARE = 0.1
# The rest of a node's memory goes to the training itself.
_PAGE_CACHE_SHARE = 0.8
# The sources whose later epochs gain from nothing but the page cache.
_PLAIN = ("shared", "copy", "staged")


def measure(point: Point, work: Path, out: Path, profile: Path) -> Figures:
    """Return the point's figures, its `node_speeds`, and under `data` the path that it read.

    `out` becomes a command's `{out}`, and `profile` holds the recording if there is one.
    """
    for folder in (work, out, profile):
        shutil.rmtree(folder, ignore_errors=True)
    work.mkdir(parents=True)
    out.mkdir()
    pack = packs.info(point.dataset.pack)
    try:
        with sources.SOURCES[point.source](point) as feed:
            if feed.needs_first_run:
                progress.log("a first run, which is not timed, leaves the pack of --packs")
                (work / "first/out").mkdir(parents=True)
                Launch(point, feed, work / "first", work / "first/out").run(pack.files)
            launch = Launch(point, feed, work, out, profile if point.profile else None)
            run = launch.run(pack.files)
            run.setdefault("epoch_samples", pack.files / run["files_per_sample"])
            if _lacks_later_epoch(point, run):
                run |= _later_epoch(launch, run, pack)
    finally:
        with suppress(OSError):
            out.rmdir()
    if point.source == "store" and (fetched := sum(n["shared_bytes"] for n in run["store"])):
        run["staging_left_s"] = run["ran_s"] * max(0, pack.stored_bytes / fetched - 1)
    run |= whole_job.figures(run, point.option("epochs"))
    progress.log(f"{run['samples_per_s']:,.1f} samples/s, from a {run['cache']} cache")
    sizes = {"dataset_files": pack.files, "dataset_bytes": pack.bytes}
    figures = {key: run[key] for key in run.keys() & PointRecord.model_fields}
    figures |= {"node_speeds": run["node_speeds"], "data": str(feed.data)}
    return figures | sizes | {"stored_bytes": pack.stored_bytes}


def _lacks_later_epoch(point: Point, run: Figures) -> bool:
    if not run["was_cut"] or point.option("epochs") == 1:
        return False
    is_timed = run["later_timed_s"] >= _ENOUGH_LATER_SHARE * point.option("duration")
    return not (is_timed or (run["later_timed_s"] and run["samples"] >= 2 * run["epoch_samples"]))


def _later_epoch(first: Launch, run: Figures, pack: packs.PackInfo) -> Figures:
    """Launch the training again, on a subset whose first epoch ends well within `duration`."""
    point, work = first.point, first.work / "subset"
    duration_s, step_samples = point.option("duration"), run["step_samples"]
    samples = max(
        _SUBSET_SHARE * duration_s * run["samples_per_s"],
        _LEAST_STEPS * step_samples,
        min(_LEAST_FILES / run["files_per_sample"], _LEAST_FILES * step_samples),
    )
    share = min(1, samples / run["epoch_samples"])
    needed_s = math.ceil(samples / run["samples_per_s"] / _SUBSET_SHARE)
    point = point.with_options(duration=min(needed_s, _MOST_STRETCH * duration_s))
    data, shown = first.feed.data, work / "shown"
    folders = [str(data.absolute()), str(data.resolve())]
    chosen = subset.Subset(folders, share, math.ceil(samples / step_samples), str(shown))
    # A script would resume from what the first launch left in its {out}.
    (work / "out").mkdir(parents=True)
    variables = {subset.VARIABLE: json.dumps(chosen)}
    progress.log(
        f"`duration` came before a later epoch, so one is timed on {share:.1%} of the data"
    )
    try:
        again = Launch(point, first.feed, work, work / "out", None, share, variables)
        # Each folder keeps a file, so a subset may be larger than its share.
        found = again.run(min(1, 1.5 * share) * pack.files)
    except StokerError as error:
        progress.log(f"no later epoch was timed, since on the subset {error}")
        return {}
    # The page cache would hold the subset, so its cold epoch stands for the real later ones.
    prefix = "" if point.source in _PLAIN and not _fits_page_cache(pack.bytes) else "later_"
    is_inferred_blind = found["throughput"] == "inferred" and not shown.exists()
    if not found[f"{prefix}samples_per_s"] or (prefix and is_inferred_blind):
        progress.log("no later epoch was timed, since the training did not keep to the subset")
        return {}
    rates = {f"later_{key}": found.get(prefix + key) for key in ("samples_per_s", "utilization")}
    return rates | {"subset_share": share}


def _fits_page_cache(dataset_bytes: int) -> bool:
    memory_bytes = allocation.memory_bytes() or psutil.virtual_memory().total
    return dataset_bytes <= _PAGE_CACHE_SHARE * memory_bytes
