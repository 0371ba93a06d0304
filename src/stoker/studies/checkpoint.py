"""The `checkpoint` target, and its job that trains AlexNet (the paper's Figures 9 and 10)."""

from __future__ import annotations

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.config.checkpoint import CheckpointSettings
from stoker.runtime.checkpoint import trees
from stoker.studies import checkpoint_shards, packing
from stoker.studies.checkpoint_cases import (
    RUN_BUFFER,
    Answers,
    Case,
    CheckpointTime,
    cases,
    run_name,
    timings,
)
from stoker.studies.datasets.samples import Sample, Sampling
from stoker.studies.engine import monitor, progress
from stoker.studies.engine.cache import evict_here
from stoker.studies.engine.context import JobContext, Trial
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.monitor import Activity
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.rows import Row
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import DiskSpace, JobSpec, NamedTier

# Weights and Adam's two moments, rounded up, for the full AlexNet and the narrow one.
_CHECKPOINT_BYTES = {False: 760_000_000, True: 5_000_000}
# Those that are kept, and the one that replaces the oldest.
_MOST_AT_ONCE = 6


class AlexNetSaves(JobSpec, frozen=True):
    """Times AlexNet without checkpoints, saving to each tier, and through a burst buffer."""

    rule: Literal["measure_checkpoints"] = "measure_checkpoints"
    record_path: ClassVar[str] = "checkpoint/{launcher}/alexnet"
    row_type: ClassVar[type[Row] | None] = CheckpointTime
    needs_interpreter: ClassVar[bool] = True

    tiers: list[NamedTier]
    images_tier: NamedTier
    sampling: Sampling
    runs: int
    steps: int
    every: int
    batch: int
    small: bool

    @property
    def _saved_bytes(self) -> int:
        return _CHECKPOINT_BYTES[self.small] * min(self.steps // self.every, _MOST_AT_ONCE)

    def labels(self) -> dict[str, Any]:
        model = "alexnet-small" if self.small else "alexnet"
        return {"model": model, "dataset": self.sampling.dataset}

    def disk_space(self) -> DiskSpace:
        saves = ((tier, self._saved_bytes) for tier in self.tiers)
        return DiskSpace.on_tiers(1, (self.images_tier, self.sampling.max_bytes), *saves)

    def measure(self, job: JobContext) -> None:
        """The cases take turns, so that a change in the machine's speed hits all alike."""
        answers: Answers = {case: [] for case in cases(self.tiers)}
        with ExitStack() as stack:
            limits = self.sampling.max_bytes, self.sampling.max_files
            images = stack.enter_context(scratch(self.images_tier, *limits))
            sample = self.sampling.write(images / "files")
            folders = {
                t.name: stack.enter_context(scratch(t, self._saved_bytes)) for t in self.tiers
            }
            asks = dict.fromkeys(answers, stack.enter_context(job.trials("checkpoint_app")))
            for case in (case for case in answers if case.method == RUN_BUFFER):
                options = [f"--buffer={folders[case.tier]}", f"--local={folders[case.buffer]}"]
                wrapper = ["stoker", "run", *options, "--"]
                asks[case] = stack.enter_context(job.trials("checkpoint_app", wrapper))
            for run in range(1, self.runs + 1):
                for case, so_far in answers.items():
                    progress.log(f"{run_name(case, run)} of {self.runs}")
                    with monitor.watching(run_name(case, run), time.time()) as activity:
                        so_far.append(answer := self._run(asks[case], case, sample, folders))
                    job.add_activity(activity, answer["started_at"], answer["drained_at"])
        for case, runs in answers.items():
            row = CheckpointTime(
                **timings(case, answers),
                **self.model_dump(include={"batch", "steps"}),
                **self.labels(),
                synthetic=self.sampling.is_synthetic,
                checkpoint_bytes=runs[0]["size_bytes"],
            )
            job.add(row)

    def _run(
        self, ask: Trial, case: Case, sample: Sample, folders: dict[str, Path]
    ) -> dict[str, Any]:
        cache = evict_here(sample.folder)
        folder = folders[case.tier] / "checkpoints" if case.tier else None
        answer = ask(
            paths=[str(sample.folder / path) for path in sample.sizes],
            threads=self.machine.cpus,
            folder=folder and str(folder),
            buffer=str(folders[case.buffer]) if case.method == "buffer" else None,
            **self.model_dump(include={"small", "batch", "steps", "every"}),
        )
        if folder:
            trees.remove(folder)
        return answer | {"cache": cache}


def plan(planner: Planner) -> JobPlan:
    section = planner.settings.checkpoint or CheckpointSettings()
    tiers, fast = planner.tiers(section), planner.fast_tier()
    if not any(tier.local or tier.name == fast.name for tier in tiers):
        tiers.append(fast)
    if section.emulate:
        yield from checkpoint_shards.jobs(planner, section, tiers)
        return
    shape = planner.shape(section.time, uses_local=True, trains=True)
    small = not shape.gpus_per_node if section.small is None else section.small
    spec = AlexNetSaves(
        machine=planner.machine(shape),
        tiers=tiers,
        images_tier=fast,
        sampling=planner.sampling(section),
        runs=section.runs,
        steps=section.steps,
        every=section.every,
        batch=section.batch or (8 if small else 64),
        small=small,
    )
    inputs = packing.sampled_packs(spec.sampling)
    yield PlannedJob(spec=spec, shape=shape, inputs=inputs)


# The study's jobs, for the registry.
Checkpointing = AlexNetSaves | checkpoint_shards.ShardedSaves
STUDY = Study(plan, [CheckpointTime, Activity])
