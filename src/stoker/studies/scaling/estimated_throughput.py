"""The throughput of an unchanged script, from the files that it opens under its dataset.

The start of an epoch is left out. This gives no utilization, cannot see ranks that train alone, and
refuses a script that stops opening files early.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stoker.analysis.recorder.samples import Mark
from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.studies.scaling import node_speeds
from stoker.studies.scaling.point import Point
from stoker.studies.scaling.whole_job import PADDED_EPOCH

# At first a loader fills its queues as fast as it can.
WARM_UP_SHARE = 0.2
_LEAST_MARKS = 4
_REMEDY = "Report its steps with `stoker.steps`"


def read(
    nodes: Mapping[str, Sequence[Mark]], point: Point, epoch_files: float, ran_s: float | None
) -> dict[str, Any]:
    """Return the figures of a run. Its first epoch ends once `epoch_files` have been opened."""
    per_sample, batch = point.files_per_sample, point.option("batch")

    def samples_per_s(start_s: float, end_s: float, stopped_s: float | None = None) -> float:
        within = {
            n: [m for m in marks if start_s < m.time_s <= end_s] for n, marks in nodes.items()
        }
        return files_per_s(within, point.hosts, batch * per_sample, stopped_s) / per_sample

    opens = sum(marks[-1].opens for marks in nodes.values() if marks)
    first, later, timed_files = samples_per_s(0, math.inf, ran_s), None, float(opens)
    doubts = {}
    if opens > PADDED_EPOCH * epoch_files:
        end_s = _time_of(nodes, epoch_files)
        try:
            first, timed_files = samples_per_s(0, end_s), epoch_files
        except StokerError:
            # The first epoch was too brief to be timed, so files that were read before count too.
            doubts = {"cache": "warm"}
        with suppress(StokerError):
            later = samples_per_s(end_s, math.inf)
    return {
        "throughput": "inferred",
        "samples_per_s": first,
        "later_samples_per_s": later,
        "timed_s": timed_files / per_sample / first,
        "later_timed_s": (opens - epoch_files) / per_sample / later if later else 0,
        "samples": opens / per_sample,
        "step_samples": batch * point.ranks,
        "files_per_sample": per_sample,
        "node_speeds": node_speeds.from_opens(nodes, _time_of(nodes, epoch_files), per_sample),
        **doubts,
    }


def _time_of(nodes: Mapping[str, Sequence[Mark]], opens: float) -> float:
    """Return the last time at which all nodes together had opened no more files than that."""
    latest: dict[str, int] = {}
    total, before_s = 0, 0.0
    for mark, node in sorted((mark, node) for node, marks in nodes.items() for mark in marks):
        total += mark.opens - latest.get(node, 0)
        if total > opens:
            break
        latest[node], before_s = mark.opens, mark.time_s
    return before_s


def files_per_s(
    nodes: Mapping[str, Sequence[Mark]], hosts: int, batch_files: float, ran_s: float | None
) -> float:
    """Over all nodes. `ran_s` is the time from the first sample, if the script was stopped."""
    reading = [[mark for mark in marks if mark.opens > batch_files] for marks in nodes.values()]
    if (count := sum(map(bool, reading))) < hosts:
        raise StokerError(
            f"the command opened a batch of files under its dataset on {count} of "
            f"{counted(hosts, 'node')}. {_REMEDY}, or give it {{data}}."
        )
    return sum(_slope(marks, ran_s) for marks in reading if marks)


def _slope(marks: Sequence[Mark], ran_s: float | None) -> float:
    """Loaders open files in bursts, so a fitted line is steadier than the two ends."""
    start_s, span_s = marks[0].time_s, marks[-1].time_s - marks[0].time_s
    if ran_s and span_s < ran_s / 2:
        raise StokerError(
            f"the command opened no more files after {span_s:.0f} of {ran_s:.0f} s, so they do "
            f"not show its speed. {_REMEDY}."
        )
    steady = [mark for mark in marks if mark.time_s >= start_s + WARM_UP_SHARE * span_s]
    if len(steady) < _LEAST_MARKS:
        raise StokerError(f"the command read files too briefly to be timed. {_REMEDY}.")
    times = [mark.time_s - start_s for mark in steady]
    return statistics.linear_regression(times, [mark.opens for mark in steady]).slope
