"""The `checkpoint` target: what checkpoints cost AlexNet (the paper's Figures 9 and 10)."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from stoker.config.checkpoint import CheckpointSettings
from stoker.runtime.checkpoint import trees
from stoker.studies import comparing, packing
from stoker.studies.datasets.samples import Sample, Sampling
from stoker.studies.engine import monitor, progress
from stoker.studies.engine.cache import coldest, evict_here
from stoker.studies.engine.context import JobContext, Trial
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.monitor import Activity
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.rows import Cache, Kind, Row, spread
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import DiskSpace, JobSpec, NamedTier

# Weights and Adam's two moments, rounded up, for the full AlexNet and the narrow one.
_CHECKPOINT_BYTES = {False: 760_000_000, True: 5_000_000}
# Those that are kept, and the one that replaces the oldest.
_MOST_AT_ONCE = 6


class Case(NamedTuple):
    # "none", "direct" or "buffer".
    method: str
    tier: str = ""
    buffer: str = ""

    @property
    def label(self) -> str:
        through = f" through {self.buffer}" if self.buffer else ""
        return f"to {self.tier}{through}" if self.tier else "no checkpoints"


class CheckpointTime(Row, frozen=True):
    has_status: ClassVar[bool] = True

    method: str
    tier: str
    """Where the checkpoints end up."""
    buffer: str
    model: str
    dataset: str
    synthetic: bool
    batch: int
    steps: int
    checkpoints: int
    checkpoint_bytes: int
    runs: int
    run_s: float
    run_s_min: float
    run_s_max: float
    stall_s: float
    """The median time for which one checkpoint stops the training."""
    stall_s_min: float
    stall_s_max: float
    last_drain_s: float
    """From the last step until all is durable."""
    cache: Cache
    """Of the images."""
    kind: Kind = "measured"
    job_s: float | None = None
    """From the first step until all is durable."""
    stalled_s: float | None = None
    """The part of `job_s` for which checkpoints stopped the training."""
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    """For a buffer: `job_s` straight to the same tier over this one, with its interval."""


def cases(tiers: Sequence[NamedTier]) -> list[Case]:
    direct = [Case("direct", tier.name) for tier in tiers]
    pairs = [(slow, fast) for slow in tiers for fast in tiers if fast.local and not slow.local]
    return [Case("none"), *direct, *(Case("buffer", slow.name, fast.name) for slow, fast in pairs)]


class Checkpointing(JobSpec, frozen=True):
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
        answers: dict[Case, list[dict[str, Any]]] = {case: [] for case in cases(self.tiers)}
        with ExitStack() as stack:
            limits = self.sampling.max_bytes, self.sampling.max_files
            images = stack.enter_context(scratch(self.images_tier, *limits))
            sample = self.sampling.write(images / "files")
            folders = {
                t.name: stack.enter_context(scratch(t, self._saved_bytes)) for t in self.tiers
            }
            ask = stack.enter_context(job.trials("checkpoint_app"))
            for run in range(1, self.runs + 1):
                for case, so_far in answers.items():
                    progress.log(f"{run_name(case, run)} of {self.runs}")
                    with monitor.watching(run_name(case, run), time.time()) as activity:
                        so_far.append(answer := self._run(ask, case, sample, folders))
                    job.add_activity(activity, answer["started_at"], answer["drained_at"])
        for case, runs in answers.items():
            job.add(self._row(case, runs).model_copy(update=_whole_job(case, answers)))

    def _run(
        self, ask: Trial, case: Case, sample: Sample, folders: dict[str, Path]
    ) -> dict[str, Any]:
        cache = evict_here(sample.folder)
        folder = folders[case.tier] / "checkpoints" if case.tier else None
        answer = ask(
            paths=[str(sample.folder / path) for path in sample.sizes],
            threads=self.machine.cpus,
            folder=folder and str(folder),
            buffer=str(folders[case.buffer]) if case.buffer else None,
            **self.model_dump(include={"small", "batch", "steps", "every"}),
        )
        if folder:
            trees.remove(folder)
        return answer | {"cache": cache}

    def _row(self, case: Case, runs: list[dict[str, Any]]) -> CheckpointTime:
        stalls = [statistics.median(run["stalls_s"] or [0]) for run in runs]
        drains = [run["drained_at"] - run["ended_at"] for run in runs[1:]]
        return CheckpointTime(
            **case._asdict(),
            **self.model_dump(include={"batch", "steps", "runs"}),
            **spread("run_s", [run["ended_at"] - run["started_at"] for run in runs]),
            **spread("stall_s", stalls),
            **self.labels(),
            synthetic=self.sampling.is_synthetic,
            checkpoints=len(runs[0]["stalls_s"]),
            checkpoint_bytes=runs[0]["size_bytes"],
            last_drain_s=statistics.median(drains) if case.buffer else 0,
            cache=coldest(run["cache"] for run in runs),
        )


def _whole_job(case: Case, answers: dict[Case, list[dict[str, Any]]]) -> dict[str, float | None]:
    def times_s(of: Case) -> list[float]:
        return [run["drained_at"] - run["started_at"] for run in comparing.settled(answers[of])]

    stalls_s = [sum(run["stalls_s"]) for run in comparing.settled(answers[case])]
    means = {"job_s": statistics.fmean(times_s(case)), "stalled_s": statistics.fmean(stalls_s)}
    if not case.buffer:
        return {**means}
    among = sum(bool(other.buffer) for other in answers)
    gain = comparing.ratio(times_s(Case("direct", case.tier)), times_s(case), among)
    return {**means, **gain.cells("gain")}


def run_name(case: Case, run: int) -> str:
    return f"{case.label}, run {run}"


def plan(planner: Planner) -> JobPlan:
    section = planner.settings.checkpoint or CheckpointSettings()
    tiers, fast = planner.tiers(section), planner.fast_tier()
    if not any(tier.local or tier.name == fast.name for tier in tiers):
        tiers.append(fast)
    shape = planner.shape(section.time, uses_local=True, trains=True)
    small = not shape.gpus_per_node if section.small is None else section.small
    spec = Checkpointing(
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


STUDY = Study(plan, [CheckpointTime, Activity])
