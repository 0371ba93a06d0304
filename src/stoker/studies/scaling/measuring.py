"""Runs a point's training from its source, and works out its figures."""

from __future__ import annotations

import json
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stoker.analysis.recorder import samples
from stoker.cluster import processes
from stoker.errors import StokerError
from stoker.runtime import steps
from stoker.store import packs
from stoker.studies.engine import progress
from stoker.studies.engine.context import launch_argv
from stoker.studies.scaling import estimated_throughput, gpus, sources, throughput, watch, whole_job
from stoker.studies.scaling.point import Point

# Samplers pad an epoch, and loaders open a few files twice.
_REREAD_SHARE = 1.05


def measure(point: Point, work: Path, out: Path, profile: Path) -> dict[str, Any]:
    """Return the point's figures, and under `data` the path at which it read its dataset.

    `out` becomes a command's `{out}`, and `profile` holds the recording if there is one.
    """
    ran_s = 0.0

    def train(data: Path, wrapper_argv: Sequence[str]) -> None:
        nonlocal ran_s
        training = [*point.training_argv(out=out), str(data)]
        recorder = ["stoker", "profile", f"--out={profile}", "--"] if point.profile else []
        watcher = ["stoker", "internal", "watch-point", "--", point.model_dump_json(), work, data]
        progress.log(f"training {point.name}: {shlex.join(training)}")
        ranks = launch_argv(*(gpus.sampler_argv(work) if point.gpus_per_node else []), *training)
        launched = time.monotonic()
        processes.run([*wrapper_argv, *recorder, *watcher, *ranks], environment)
        ran_s = time.monotonic() - launched

    environment = point.environment() | {
        "STOKER_PYTHON": point.python,
        "STOKER_CPUS_PER_RANK": point.cpus_per_rank,
        "STOKER_GPUS_PER_NODE": point.gpus_per_node,
        # What a stopped command has printed should reach its log.
        "PYTHONUNBUFFERED": 1,
        steps.FOLDER_VARIABLE: work,
    }
    for folder in (work, out, profile):
        shutil.rmtree(folder, ignore_errors=True)
    work.mkdir(parents=True)
    out.mkdir()
    try:
        figures = sources.SOURCES[point.source](point, work, train)
    finally:
        with suppress(OSError):
            out.rmdir()
    seen = json.loads((work / watch.SUMMARY).read_bytes())
    # The other sources stage inside the command that was timed.
    ran_s += figures["stage_s"] if point.source == "copy" else 0
    figures |= gpus.figures(work, seen.pop("first_sample_at"))
    figures |= _training_figures(point, work, seen.pop("stopped"), ran_s) | seen
    progress.log(f"{figures['samples_per_s']:,.1f} samples/s, from a {figures['cache']} cache")
    return figures


def _from_steps(point: Point, work: Path, stopped: bool) -> dict[str, Any] | None:
    if point.command is None or throughput.has_steps(work):
        return throughput.read(work, point.ranks, stopped)
    found = throughput.read_timed(work, point.ranks, stopped)
    # A loader that fell silent long before the stop was not the training's.
    is_other = found and stopped and found["stepping_s"] < point.option("duration") / 2
    return None if is_other else found


def _training_figures(point: Point, work: Path, stopped: bool, ran_s: float) -> dict[str, Any]:
    pack, files_per_sample = packs.info(point.dataset.pack), point.files_per_sample
    if found := _from_steps(point, work, stopped):
        notes = found["notes"][0]
        if (joined := notes.get("joined_ranks", point.ranks)) != point.ranks:
            raise StokerError(steps.lone_ranks_message(joined, point.ranks))
        files_per_sample = notes.get("files_per_sample", files_per_sample)
        files_read = 0
        # A built-in driver stops itself, at the first step after `duration`.
        stopped |= found.pop("stepping_s") >= point.option("duration") and not point.command
    else:
        history = samples.history(work / "opens")
        batch_files = point.option("batch") * files_per_sample
        watched_s = point.option("duration") if stopped else None
        rate = estimated_throughput.files_per_s(history, point.hosts, batch_files, watched_s)
        found = {"samples_per_s": rate / files_per_sample, "throughput": "inferred"}
        files_read = sum(marks[-1].opens for marks in history.values() if marks)
        found["samples"] = files_read / files_per_sample
        found["timed_s"] = files_read / rate
    # The count of opens cannot tell epochs apart, so it may have timed files that were read before.
    is_reread = files_read > _REREAD_SHARE * pack.files
    epoch_samples = pack.files / files_per_sample
    return {
        **found,
        **whole_job.figures(found, ran_s, epoch_samples, point.option("epochs"), stopped),
        **({"cache": "warm"} if is_reread else {}),
        "files_per_sample": files_per_sample,
        "dataset_files": pack.files,
        "dataset_bytes": pack.bytes,
    }
