"""Launches a point's training once, from a cold source, and reads what it reported."""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stoker.analysis.recorder import samples
from stoker.cluster import processes
from stoker.cluster.slurm import options
from stoker.config import site
from stoker.errors import StokerError
from stoker.runtime import steps
from stoker.store import closing
from stoker.studies.engine import hardware, progress
from stoker.studies.scaling import estimated_throughput, gpus, throughput, watch
from stoker.studies.scaling.point import Point
from stoker.studies.scaling.sources import Feed

Figures = dict[str, Any]


@dataclass(frozen=True)
class Launch:
    point: Point
    feed: Feed
    work: Path
    """An empty folder for what the ranks report."""
    out: Path
    profile: Path | None = None
    share: float = 1
    """Of the dataset, that the training sees."""
    variables: Mapping[str, object] = field(default_factory=dict)

    def run(self, epoch_files: float) -> Figures:
        """Return the record's figures, with `ran_s` from launch to exit and `was_cut`."""
        state, stats = self.feed.evict(), self.work / "stats.json"
        wrapper, added = self._stoker_run(stats)
        argv = self._argv(wrapper)
        launched = time.monotonic()
        processes.run(argv, self._environment() | added)
        figures: Figures = {"ran_s": time.monotonic() - launched + self.feed.copy_s}
        figures |= {"cache": state, "stage_s": self.feed.copy_s}
        if self.feed.run_options:
            figures |= self._served(stats, state)
        seen = json.loads((self.work / watch.SUMMARY).read_bytes())
        figures |= gpus.figures(self.work, seen["first_sample_at"])
        figures |= {"startup_s": seen["startup_s"], "was_cut": seen["stopped"]}
        stopped = seen["stopped"]
        return figures | (self._from_steps(stopped) or self._from_opens(stopped, epoch_files))

    def _stoker_run(self, stats: Path) -> tuple[list[str], dict[str, str]]:
        if not self.feed.run_options:
            return [], {}
        run, added = options.stoker_run(site.load(self.point.site, Path()), self.point.local)
        return [*run, *self.feed.run_options(self.share), f"--stats={stats}", "--"], added

    def _argv(self, wrapper: list[str]) -> list[object]:
        """Each further program of Stoker's on the way would add its start to the job's time."""
        point, data, wrappers = self.point, self.feed.data, [*wrapper]
        if self.profile:
            wrappers += ["stoker", "profile", f"--out={self.profile}", "--"]
        watcher = ["stoker", "internal", "watch-point", "--", point.model_dump_json()]
        training = [*point.training_argv(out=self.out), str(data)]
        progress.log(f"training {point.name}: {shlex.join([*wrappers, *training])}")
        sampler = gpus.sampler_argv(self.work) if point.gpus_per_node else []
        return [*wrappers, *watcher, self.work, data, *sampler, *training]

    def _environment(self) -> dict[str, object]:
        return self.point.environment() | {
            "STOKER_PYTHON": self.point.python,
            "STOKER_GPUS_PER_NODE": self.point.gpus_per_node,
            # What a stopped command has printed should reach its log.
            "PYTHONUNBUFFERED": 1,
            steps.FOLDER_VARIABLE: self.work,
            **self.variables,
        }

    def _served(self, stats: Path, state: str) -> Figures:
        totals: Figures = json.loads(stats.read_bytes()) if stats.exists() else {}
        if not totals.get("reads"):
            raise StokerError("the store served no read")
        if closing.repack_pays(totals["nodes"]):
            raise StokerError(
                "the dataset has changed since it was packed, or was copied. "
                "Repack it with --forcerun pack_dataset."
            )
        # Whatever is staged after the start goes on behind the training.
        figures = {"cache": state, "stage_s": totals["start_s"], "store": totals["nodes"]}
        if self.point.source == "staged":
            figures |= {"cache": totals["cache"], "stage_s": totals["stage_s"]}
        return figures

    def _from_steps(self, stopped: bool) -> Figures | None:
        point, duration_s = self.point, self.point.option("duration")
        found: Figures | None
        if point.command is None or throughput.has_steps(self.work):
            found = throughput.read(self.work, point.ranks, stopped, hardware.hosts())
        else:
            found = throughput.read_timed(self.work, point.ranks, stopped)
            # A loader that fell silent long before the stop was not the training's.
            if not found or (stopped and found["stepping_s"] < duration_s / 2):
                return None
        notes = found["notes"][0]
        if (joined := notes.get("joined_ranks", point.ranks)) != point.ranks:
            raise StokerError(steps.lone_ranks_message(joined, point.ranks))
        # A built-in driver stops itself, at the first step after `duration`.
        was_cut = stopped or (found["stepping_s"] >= duration_s and not point.command)
        files_per_sample = notes.get("files_per_sample", point.files_per_sample)
        return found | {"was_cut": was_cut, "files_per_sample": files_per_sample}

    def _from_opens(self, stopped: bool, epoch_files: float) -> Figures:
        point = self.point
        watched_s = point.option("duration") if stopped else None
        history = samples.history(self.work / "opens")
        return estimated_throughput.read(history, point, epoch_files, watched_s)
