"""The `checkpoint` target's jobs that emulate MLPerf Storage's sharded saves and restores."""

from __future__ import annotations

import json
import math
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.cluster import processes
from stoker.config.checkpoint import CheckpointSettings
from stoker.config.presets import SHARDED_MODELS
from stoker.errors import StokerError
from stoker.runtime.checkpoint import trees
from stoker.runtime.training import PAGE_BYTES, trials
from stoker.studies.checkpoint_cases import (
    RUN_BUFFER,
    Answers,
    Case,
    CheckpointTime,
    cases,
    run_name,
    timings,
)
from stoker.studies.engine import progress
from stoker.studies.engine.cache import evict
from stoker.studies.engine.context import JobContext, launch_argv
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.planning import JobPlan, Planner
from stoker.studies.engine.rows import Row, spread
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import DiskSpace, JobSpec, NamedTier


class ShardedSaves(JobSpec, frozen=True):
    """Times saves by all ranks to each shared tier, and restores by the ranks of the next node."""

    rule: Literal["measure_shards"] = "measure_shards"
    record_path: ClassVar[str] = "checkpoint/{launcher}/{model}+{nodes}"
    row_type: ClassVar[type[Row] | None] = CheckpointTime
    launches_steps: ClassVar[bool] = True
    needs_interpreter: ClassVar[bool] = True

    tiers: list[NamedTier]
    model: str
    ranks_per_node: int
    scale: float
    runs: int
    saves: int
    pause_s: int

    @property
    def _file_bytes(self) -> list[int]:
        sizes = SHARDED_MODELS[self.model].shard_bytes
        return [math.ceil(size * self.scale / PAGE_BYTES) * PAGE_BYTES for size in sizes]

    @property
    def _node_bytes(self) -> int:
        """Of one checkpoint."""
        return self.ranks_per_node * sum(self._file_bytes)

    def labels(self) -> dict[str, Any]:
        size = {"nodes": self.machine.nodes, "ranks": self.machine.nodes * self.ranks_per_node}
        return self.model_dump(include={"model", "scale", "pause_s"}) | size | {"kind": "emulated"}

    def disk_space(self) -> DiskSpace:
        return DiskSpace(self.saves * self._node_bytes * self.machine.nodes, self._node_bytes)

    def measure(self, job: JobContext) -> None:
        """The cases take turns, so that a change in the machine's speed hits all alike."""
        shared = [tier.name for tier in self.tiers if not tier.local]
        answers: Answers = {
            case: []
            for case in cases(self.tiers)
            if case.tier in shared and case.method in ("direct", RUN_BUFFER)
        }
        with ExitStack() as stack:
            # A buffer that is too small is a finding, so it needs no room.
            folders = {
                t.name: stack.enter_context(
                    scratch(t, 0 if t.local else self.saves * self._node_bytes)
                )
                for t in self.tiers
            }
            for run in range(1, self.runs + 1):
                for case, so_far in answers.items():
                    progress.log(f"{run_name(case, run)} of {self.runs}")
                    so_far.append(self._run(job, folders[case.tier], folders.get(case.buffer)))
        for case in answers:
            job.add(self._row(case, answers))

    def _run(self, job: JobContext, tier: Path, local: Path | None) -> dict[str, Any]:
        """Save, and then restore in a second launch, as a training does after a failure."""
        # A name that is used once cannot be stale in any node's cache.
        folder, stats = Path(tempfile.mkdtemp(dir=tier)), job.work / "stats.json"
        buffer = [f"--local={local}", "--", f"--buffer={folder}", f"--stats={stats}", "--"]
        wrapper = ["stoker", "internal", "stage", *buffer] if local else []
        driver = [job.python, "-m", "stoker.runtime.training.shards", folder, *self._file_bytes]

        def launch(option: str) -> dict[str, Any]:
            argv = [*wrapper, *launch_argv(*driver, f"--saves={self.saves}", option)]
            said = processes.output(argv, {"STOKER_RANKS_PER_NODE": self.ranks_per_node})
            return dict(json.loads(said.rpartition(trials.ANSWER)[2].splitlines()[0]))

        saved = launch(f"--pause-s={self.pause_s}")
        totals = json.loads(stats.read_bytes()) if local else {}
        saved["buffered_bytes"] = totals.get("buffer", {}).get("buffered_bytes", 0)
        saved["cache"] = evict(folder)
        restored = launch(f"--restore={self.ranks_per_node}")
        trees.remove(folder)
        return saved | {"restore_s": statistics.median(restored["stalls_s"])}

    def _row(self, case: Case, answers: Answers) -> CheckpointTime:
        runs, size = answers[case], self._node_bytes * self.machine.nodes
        times = timings(case, answers) | spread("restore_s", [run["restore_s"] for run in runs])
        buffered = statistics.fmean(run["buffered_bytes"] for run in runs)
        return CheckpointTime(
            **times,
            **self.labels(),
            dataset="",
            synthetic=False,
            checkpoint_bytes=size,
            save_gb_per_s=size / 1e9 / times["stall_s"],
            restore_gb_per_s=size / 1e9 / times["restore_s"],
            buffered_share=buffered / size / self.saves if case.buffer else None,
        )


def jobs(planner: Planner, section: CheckpointSettings, tiers: Sequence[NamedTier]) -> JobPlan:
    assert section.emulate
    if all(tier.local for tier in tiers):
        raise StokerError(
            "checkpoint.emulate restores on other nodes, so it needs a tier that is not local. "
            "Add one to checkpoint.tiers."
        )
    ranks, smaller = section.ranks_per_node, None
    full = math.ceil(SHARDED_MODELS[section.emulate].ranks / ranks)
    for nodes in planner.node_counts(section.nodes or [full]):
        shape = planner.shape(section.time, nodes, uses_local=True, trains=False)
        shape = replace(
            shape, ranks_per_node=ranks, cpus_per_rank=shape.cpus_per_rank // ranks or 1
        )
        spec = ShardedSaves(
            machine=planner.machine(shape),
            tiers=list(tiers),
            model=section.emulate,
            pause_s=section.pause,
            **section.model_dump(include={"ranks_per_node", "scale", "runs", "saves"}),
        )
        wildcards: dict[str, str | int] = {"model": section.emulate, "nodes": nodes}
        job = PlannedJob(spec=spec, shape=shape, wildcards=wildcards, follows=smaller)
        smaller = job.record
        yield job
