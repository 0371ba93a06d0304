"""Foresees whether a point can only fail, is too short to time, or lacks room on its nodes.

It is asked in the dry run, and again just before the point would be submitted, when the dataset
has been packed and the smaller points have been measured.

An epoch's length comes from the largest smaller point that was measured, or else from the
emulator's step. If that point was starved, a larger one is expected to get no more samples a
second. So the smaller points may lift a dry run's verdict, and `max_node_hours` allows for that.
Without `files_per_sample`, a command's samples are only a guess of one for each file.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from stoker.quantities import counted, format_size, format_time
from stoker.studies import packing
from stoker.studies.datasets.sizes import DatasetSize
from stoker.studies.engine.records import OK
from stoker.studies.engine.spec import Obstacle
from stoker.studies.scaling.point import PACKED, Point
from stoker.studies.scaling.records import FED_SHARE, LEAST_TIMED_S, PointRecord

# Up to this size a point costs little, so it is left out only if it is sure to fail.
MOST_CHEAP_NODES = 16
# A command's files are taken for shards, of unknown numbers of samples, from this mean size on.
_SHARD_BYTES = 4 << 20
# The emulator judges the mean size of the files from a few of them.
_SIZING_ERROR = 1.1


class Outlook(BaseModel, frozen=True):
    """What the plan knows of a point, beyond the settings that it is measured with."""

    known: list[Obstacle] = []
    """Those that neither its dataset nor another point can change."""
    time_limit_s: int | None = None
    """Of its own Slurm job, if it gets one."""
    files_per_sample: float | None = None
    """If the config gives it."""
    smaller: dict[int, Path] = {}
    """By their nodes, the records of its workload and source on fewer nodes."""
    room_bytes: int | None = None
    """On each node's local tier."""

    def obstacles(self, point: Point, pending: Container[Path]) -> list[Obstacle]:
        """The records in `pending` are yet to be made, so what they hold now does not count."""
        paths = [path for _, path in sorted(self.smaller.items(), reverse=True)]
        found = (PointRecord.find(path) for path in paths if path not in pending)
        timed = (one for one in found if one and one.outcome == OK and one.throughput == "steps")
        case = _Case(
            point,
            self,
            packing.dataset_size(point.dataset),
            next(timed, None),
            awaits_smaller=any(path in pending for path in paths),
        )
        few = list(case.too_few_samples())
        timing = [] if few else [*case.too_little_time(), *case.too_short()]
        return [*self.known, *case.missing_files(), *few, *timing, *case.too_little_room()]


@dataclass(frozen=True)
class _Case:
    point: Point
    outlook: Outlook
    size: DatasetSize | None
    smaller: PointRecord | None
    """The largest smaller point whose steps were timed."""
    awaits_smaller: bool

    def missing_files(self) -> Iterator[Obstacle]:
        dataset = self.point.dataset
        if self.point.source not in PACKED and not dataset.is_builtin and not dataset.has_source():
            cause = (
                f"reads {dataset.source}, which does not exist. Restore it, or sweep only `store`."
            )
            yield Obstacle(cause, rules_out=True)

    def too_few_samples(self) -> Iterator[Obstacle]:
        """Stoker's own drivers time no first step, so they need two."""
        point, samples = self.point, self._samples
        needed = self._step_samples * (1 if point.command else 2)
        slack = _SIZING_ERROR if point.option("sample-bytes") else 1
        if samples is None or samples * slack >= needed:
            return
        cause = (
            f"needs {needed:,} samples for {'one step' if point.command else 'two steps'} on "
            f"{counted(point.ranks, 'rank')}, but the dataset has {samples:,.0f}. "
            "Use a smaller batch or a larger dataset"
        )
        if not self._guesses_samples:
            yield Obstacle(f"{cause}.", rules_out=True)
            return
        # If not even the sweep's smallest size gets a step, a file must hold many samples.
        fewest = min(self.outlook.smaller, default=point.nodes)
        is_likely = samples >= needed * fewest / point.nodes
        cause += ", or give files_per_sample if a file holds many."
        yield Obstacle(cause, is_likely or self._is_costly, self.awaits_smaller)

    def too_little_time(self) -> Iterator[Obstacle]:
        point, limit_s = self.point, self.outlook.time_limit_s
        if not limit_s:
            return
        startup_s, duration_s = (
            (self.smaller and self.smaller.startup_s) or 0,
            point.option("duration"),
        )
        # Only the command knows how many epochs it runs.
        epochs = 1 if point.command else point.option("epochs")
        least_s = startup_s + min(duration_s, epochs * self._compute_epoch_s)
        # A first epoch that `duration` cuts is followed by a second launch, on a subset.
        is_cut = (self._first_epoch_s or 0) > duration_s and point.option("epochs") > 1
        most_s = (startup_s + duration_s) * (2 if is_cut else 1)
        remedy = f"but its time limit is {format_time(limit_s)}. Raise `time`, or lower `duration`."
        if least_s >= limit_s:
            yield Obstacle(f"needs at least {format_time(least_s)}, {remedy}", rules_out=True)
        elif most_s >= limit_s:
            yield Obstacle(f"may need {format_time(most_s)} for start-up and `duration`, {remedy}")

    def too_short(self) -> Iterator[Obstacle]:
        epoch_s, duration_s = self._first_epoch_s, self.point.option("duration")
        ending = f"too short to time, since a prediction needs {LEAST_TIMED_S} s."
        if duration_s < LEAST_TIMED_S:
            yield Obstacle(
                f"stops after {duration_s} s, {ending} Raise `duration`.", self._is_costly
            )
        elif epoch_s is not None and epoch_s < LEAST_TIMED_S:
            grow = ", or let it grow with files_per_node" if self.point.dataset.is_synthetic else ""
            cause = (
                f"has an epoch of {counted(self._steps, 'step')} in about {epoch_s:.2g} s, "
                f"{ending} Use a larger dataset{grow}."
            )
            yield Obstacle(cause, self._is_costly, self.awaits_smaller)

    def too_little_room(self) -> Iterator[Obstacle]:
        point, size, room = self.point, self.size, self.outlook.room_bytes
        if not size or point.source == "shared":
            return
        if point.source == "copy":
            if room is not None and size.bytes > room:
                cause = (
                    f"copies {format_size(size.bytes)} to each node, but a node had room for "
                    f"{format_size(room)}. Choose a larger local tier, or leave `copy` out."
                )
                yield Obstacle(cause, self._is_costly)
            return
        if room is not None and point.capacity and min(point.capacity, size.bytes) > room:
            yield Obstacle(
                f"has a capacity of {format_size(point.capacity)}, but a node had room for "
                f"{format_size(room)}. Lower scaling.capacity."
            )
        needed = size.bytes if point.source == "cache" else size.stored_bytes or size.bytes
        each = min((limit for limit in (room, point.capacity) if limit is not None), default=needed)
        if each * point.hosts < needed:
            yield Obstacle(
                f"has room for {format_size(each * point.hosts)} of {format_size(needed)} on "
                f"{counted(point.hosts, 'node')}, and reads the rest from the shared tier."
            )

    @property
    def _is_costly(self) -> bool:
        return self.point.hosts > MOST_CHEAP_NODES

    @property
    def _guesses_samples(self) -> bool:
        return self.point.command is not None and self.outlook.files_per_sample is None

    @property
    def _samples(self) -> float | None:
        size, smaller = self.size, self.smaller
        if not size:
            return None
        if sample_bytes := self.point.option("sample-bytes"):
            return size.bytes / sample_bytes
        if not self._guesses_samples:
            return size.files / (self.outlook.files_per_sample or 1)
        seen = (smaller.samples_per_s or 0) * (smaller.timed_s or 0) if smaller else 0
        has_shards = size.bytes >= _SHARD_BYTES * size.files or seen > 1.5 * size.files
        return None if has_shards else size.files

    @property
    def _step_samples(self) -> int:
        return self.point.ranks * self.point.option("batch")

    @property
    def _steps(self) -> int:
        return math.floor((self._samples or 0) / self._step_samples)

    @property
    def _compute_epoch_s(self) -> float:
        """An epoch without waits for input, or 0 if that is not known."""
        smaller, step_s = self.smaller, self.point.emulated_step_s
        if not step_s and smaller and smaller.step_ms and smaller.batch:
            step_s = smaller.step_ms / 1000 * self.point.option("batch") / smaller.batch
        return self._steps * (step_s or 0)

    @property
    def _first_epoch_s(self) -> float | None:
        smaller = self.smaller
        if not (self._steps and smaller and smaller.samples_per_s):
            return self._compute_epoch_s or None
        is_fed = (smaller.utilization or 0) >= FED_SHARE
        rate = smaller.samples_per_s * (self.point.ranks / smaller.ranks if is_fed else 1)
        return self._steps * self._step_samples / rate
