"""Runs a workload as a sweep's point, inside a study's job."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from stoker.store import packs
from stoker.studies.datasets.samples import Sample, Sampling
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.rows import Row
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import NamedTier
from stoker.studies.scaling import measuring
from stoker.studies.scaling.point import Point, TrainingJob
from stoker.studies.scaling.records import PointRecord
from stoker.studies.tune.rows import Probed, TuningStage


class TuningJob(TrainingJob, frozen=True):
    """A job of `tune` that trains. Its `point` is the workload as it is, from the shared files."""

    row_type: ClassVar[type[Row] | None] = TuningStage

    readers: list[dict[str, int]]
    """The `threads` and `prefetch` to try. The first changes nothing."""

    def labels(self) -> dict[str, Any]:
        return {"workload": self.point.workload, "stage": self.rule, "nodes": self.point.hosts}

    def tuned_point(self, probed: Probed, pack: Path, capacity: int | None) -> Point:
        """The point as the job script of `tune` runs it: from the pack, at once."""
        point = from_pack(self.point.with_options(**self.readers[probed.readers]), pack, capacity)
        return point.model_copy(update={"source": "store"})


def from_pack(point: Point, pack: Path, capacity: int | None = None) -> Point:
    dataset = point.dataset.model_copy(update={"pack": pack})
    return point.model_copy(update={"source": "staged", "dataset": dataset, "capacity": capacity})


def profile_folder(job: JobContext) -> Path:
    return job.work / "profile"


def run(job: JobContext, point: Point) -> PointRecord:
    """Measure a point as a sweep would, and keep none of its files."""
    figures = measuring.measure(point, job.work / "point", job.work / "out", profile_folder(job))
    return PointRecord(**point.labels(), **figures)


@contextmanager
def shared_sample(
    sampling: Sampling, tier: NamedTier, nodes: int, packs_made: int
) -> Iterator[Sample]:
    node_bytes = (1 + packs_made) * sampling.max_bytes // nodes
    with scratch(tier, node_bytes, sampling.max_files // nodes) as folder:
        yield sampling.write(folder / "files")


def pack_sample(sample: Sample, codec: str) -> tuple[Path, float]:
    """Return the pack and its ratio."""
    pack = sample.folder.with_name(f"{codec.replace(':', '-')}.pack")
    made = packs.pack([sample.folder], pack, codec=codec, loss_remedy=None)
    return pack, made.bytes / made.stored_bytes
