"""The third job of `tune`: writes the new pack, on one node."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.studies.datasets import layout
from stoker.studies.datasets.layout import Packing
from stoker.studies.engine import progress
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.records import JobRecord
from stoker.studies.engine.rows import Row
from stoker.studies.engine.spec import DiskSpace, JobSpec
from stoker.studies.packing import dataset_bytes, has_pack
from stoker.studies.tune.rows import Decided, TuningStage


class Repack(JobSpec, frozen=True):
    """Packs the dataset as `choose` decided, beside its present pack."""

    rule: Literal["tune_repack"] = "tune_repack"
    record_path: ClassVar[str] = "tune/{launcher}/repack"
    row_type: ClassVar[type[Row] | None] = TuningStage
    time_key: ClassVar[str] = "the site's `pack_time`"

    packing: Packing
    """The dataset's, with the new pack's path."""
    choice: Path

    def labels(self) -> dict[str, Any]:
        return {"stage": self.rule}

    def disk_space(self) -> DiskSpace:
        return DiskSpace(shared=dataset_bytes(self.packing), is_kept=True)

    def is_intact(self, record: JobRecord) -> bool:
        return has_pack(self.packing.pack, record)

    def measure(self, job: JobContext) -> None:
        (decided,) = Decided.of_record(self.choice)
        changes = decided.model_dump(include={"codec", "partition_bytes"})
        progress.log(f"packing {self.packing.source} into {self.packing.pack}, as {decided.codec}")
        remedy = "Restore them, or remove that pack."
        made = layout.write_pack(self.packing.model_copy(update=changes), remedy)
        job.figures["pack"] = asdict(made)
