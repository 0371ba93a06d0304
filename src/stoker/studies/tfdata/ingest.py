"""The `ingest` target: images a second against reader threads (the paper's Figures 4 and 5)."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.config.tfdata import IngestSettings
from stoker.studies import packing
from stoker.studies.baseline.bandwidth import Bandwidth
from stoker.studies.baseline.rows import Rate
from stoker.studies.baseline.tools import MIB
from stoker.studies.datasets.samples import Sample
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.monitor import Activity
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.rows import Row, spread
from stoker.studies.tfdata.runs import PipelineJob, PipelineRow, Skipped, Source, spec_fields


class IngestRate(PipelineRow, frozen=True):
    mode: str
    """`decode`, which also resizes, or `read`."""
    images_per_s: float
    images_per_s_min: float
    images_per_s_max: float
    mb_per_s: float
    baseline_share: float
    """Of the tier's sequential read rate on one node."""
    skipped: int
    """Files that failed in a run."""


class Ingest(PipelineJob, frozen=True):
    """Times tf.data alone, for each source and number of threads."""

    rule: Literal["measure_ingest"] = "measure_ingest"
    record_path: ClassVar[str] = "ingest/{launcher}/{tier}"
    row_type: ClassVar[type[Row] | None] = IngestRate

    threads: list[int]
    batch: int
    baseline: Path

    def measure(self, job: JobContext) -> None:
        good = None
        with self.sample_on_tier() as sample:
            for name in self.sources:
                with self.source(job, "ingest", sample, name) as source:
                    good = self.survey(job, sample, source) if good is None else good
                    for mode in ("decode", "read") if good else ("read",):
                        for threads in self.threads:
                            job.add(self._rate(job, sample, source, mode, threads))

    def _rate(
        self, job: JobContext, sample: Sample, source: Source, mode: str, threads: int
    ) -> IngestRate:
        label = f"{mode}, {threads} thread(s)"
        settings: dict[str, Any] = {"batch": self.batch, "threads": threads}
        runs, cache = self.cold_runs(job, source, label, decodes=mode == "decode", **settings)
        sizes = list(sample.sizes.values())
        rates = [sum(sizes[number] for number in run["read"]) / run["elapsed_s"] for run in runs]
        bytes_per_s = spread("bytes", rates)["bytes"]
        baseline = max(row.rate for row in Rate.of_record(self.baseline) if row.test == "read")
        return IngestRate(
            **self.described(sample, source),
            **settings,
            **spread("images_per_s", [len(run["read"]) / run["elapsed_s"] for run in runs]),
            mode=mode,
            cache=cache,
            mb_per_s=bytes_per_s / 1e6,
            baseline_share=bytes_per_s / MIB / baseline,
            skipped=max(run["tried"] - len(run["read"]) for run in runs),
        )


def plan(planner: Planner) -> JobPlan:
    section = planner.settings.ingest or IngestSettings()
    for tier in planner.tiers(section):
        shape = planner.shape(section.time, uses_local=tier.local, trains=False)
        baseline = planner.record(Bandwidth, tier=tier.name, nodes=1)
        spec = Ingest(
            **spec_fields(planner, section, tier, shape),
            threads=sorted(section.threads),
            batch=section.batch,
            baseline=baseline,
        )
        inputs = [baseline, *packing.sampled_packs(spec.sampling)]
        yield PlannedJob(spec=spec, shape=shape, wildcards={"tier": tier.name}, inputs=inputs)


STUDY = Study(plan, [IngestRate, Skipped, Activity])
