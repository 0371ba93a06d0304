"""Runs a point's ranks within its limits: `startup` until the first sample, then `duration`.

It is a process of its own inside `stoker run`, so that staging does not count as start-up, and
stopping the ranks leaves the store and the recorder to write their figures.
"""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from stoker.analysis.recorder import samples, step_timing
from stoker.cluster.slurm import allocation, launch, submission
from stoker.cluster.slurm.submission import for_command
from stoker.cluster.supervisor import Child, unwind_on_signals
from stoker.config import site
from stoker.errors import StokerError
from stoker.store import mounts
from stoker.studies.engine import progress
from stoker.studies.scaling import throughput
from stoker.studies.scaling.point import Point

SUMMARY = "watch.json"
_PROGRESS_EVERY_S = 30


def run(point: Point, work: Path, data: Path, argv: Sequence[str]) -> int:
    """Return the ranks' status, or 0 if they were stopped at the duration."""
    unwind_on_signals()
    is_own, duration_s = point.command is not None, point.option("duration")
    argv, environment = _ranks(point, work, data, argv)
    # The built-in drivers stop themselves, so for them this only ends a hang.
    limit_s = duration_s + (0 if is_own else point.startup_s)
    launched = logged = time.monotonic()
    first_sample, has_steps, status = None, False, None
    with Child(argv, for_command(environment), stdin=subprocess.DEVNULL) as ranks:
        while status is None and (not first_sample or time.monotonic() < first_sample + limit_s):
            if not first_sample and time.monotonic() > launched + point.startup_s:
                raise StokerError(
                    f"start-up timed out: no sample in {point.startup_s} s. Check that the "
                    "training reads its dataset, or raise `startup`."
                )
            status, now = ranks.poll(0.2 + point.hosts / 100), time.monotonic()
            # A loader may open files long before the first step, which is the better sign.
            if (not has_steps and (has_steps := throughput.has_any_steps(work))) or (
                not first_sample and _has_opened_a_batch(point, work)
            ):
                first_sample, logged = now, now - _PROGRESS_EVERY_S
            if now >= logged + _PROGRESS_EVERY_S:
                logged = now
                progress.log(
                    f"measured for {now - first_sample:.0f} of at most {duration_s} s"
                    if first_sample
                    else f"no sample yet, after {now - launched:.0f} of at most {point.startup_s} s"
                )
    if status is None and not is_own:
        raise StokerError(f"the ranks hung, and were stopped after {limit_s} s. Check the nodes.")
    seen = {"stopped": status is None}
    startup_s = first_sample and first_sample - launched
    first_sample_at = first_sample and time.time() - (time.monotonic() - first_sample)
    times = {"startup_s": startup_s, "first_sample_at": first_sample_at}
    (work / SUMMARY).write_text(json.dumps(seen | times))
    return status or 0


def _ranks(
    point: Point, work: Path, data: Path, argv: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the launcher's command and environment. A user's command gets the recorder too."""
    request = launch.RankRequest(
        point.ranks // point.hosts,
        point.cpus_per_rank,
        point.gpus_per_node,
        point.launch == "per-node",
    )
    cluster = site.load(point.site, Path())
    launcher, environment = launch.ranks(argv, cluster, allocation.current(), request)
    if point.command is not None:
        environment = samples.environment(environment, data, work / "opens")
        environment |= step_timing.variables(point.times_steps)
    return launcher, submission.for_command(mounts.with_package(environment))


def _has_opened_a_batch(point: Point, work: Path) -> bool:
    """One file may only be a list of labels."""
    files = point.option("batch") * point.files_per_sample
    return any(
        marks and marks[-1].opens > files for marks in samples.history(work / "opens").values()
    )
