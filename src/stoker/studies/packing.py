"""The jobs of the `pack` target, which write the built-in datasets and pack every dataset.

Snakemake deletes a rule's outputs before a rerun, so a pack is never one. Its record stands for it.
"""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.cluster.slurm.options import Shape
from stoker.errors import StokerError, notice
from stoker.store import packs
from stoker.studies.datasets import layout, sizes
from stoker.studies.datasets.layout import Packing
from stoker.studies.datasets.recipes import FileList
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine import progress
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.jobs import PlannedJob, record_path
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.records import JobRecord
from stoker.studies.engine.spec import DiskSpace, JobSpec


class DatasetJob(JobSpec, frozen=True):
    """A job that makes data, which comes out the same on any machine."""

    # Under salloc it stays where it was started.
    launches_steps: ClassVar[bool] = True
    failure_stops_run: ClassVar[bool] = True
    time_key: ClassVar[str] = "the site's `pack_time`"

    packing: Packing


class WriteDataset(DatasetJob, frozen=True):
    """Lays out a built-in, synthetic or listed dataset as files."""

    rule: Literal["write_dataset"] = "write_dataset"
    record_path: ClassVar[str] = "datasets/{dataset}"

    def measure(self, job: JobContext) -> None:
        # Its image libraries are slow to import, and only this job needs them.
        from stoker.studies.datasets import writing

        progress.log(f"writing {self.packing.source}")
        writing.write(self.packing)

    def settings(self) -> dict[str, Any]:
        kept = {"packing": {"source", "recipe"}}
        return self.model_dump(mode="json", include=kept, exclude_defaults=True)

    def disk_space(self) -> DiskSpace:
        is_links = isinstance(self.packing.recipe, FileList)
        return DiskSpace(shared=0 if is_links else dataset_bytes(self.packing), is_kept=True)

    def is_intact(self, record: JobRecord) -> bool:
        """A file list's folder holds links, which lead nowhere once the listed files have moved."""
        source, recipe = self.packing.source, self.packing.recipe
        if not source or not source.exists():
            return False
        marker = source.with_name(f".{source.name}.recipe")
        is_listed = isinstance(recipe, FileList) and marker.exists()
        return not is_listed or FileList.model_validate_json(marker.read_bytes()) == recipe


class PackDataset(DatasetJob, frozen=True):
    """Packs a dataset, or checks a pack that the user made."""

    rule: Literal["pack_dataset"] = "pack_dataset"
    record_path: ClassVar[str] = "packs/{dataset}"

    allow_loss: bool = False

    def measure(self, job: JobContext) -> None:
        packing = self.packing
        layout.check_present(packing)
        if packing.has_source():
            progress.log(f"packing {packing.source} into {packing.pack}")
            confirm = shlex.quote(f"allow_loss={json.dumps([packing.name])}")
            remedy = (
                f"Restore them, or give the dataset only its `pack`, or add --config {confirm}."
            )
            info: packs.PackInfo = layout.write_pack(packing, None if self.allow_loss else remedy)
        else:
            info = packs.info(packing.pack)
        job.figures |= {"dataset": packing.name, "pack": asdict(info)}

    def settings(self) -> dict[str, Any]:
        """Taking `allow_loss` back must not repack."""
        return self.model_dump(mode="json", include={"packing"}, exclude_defaults=True)

    def disk_space(self) -> DiskSpace:
        return DiskSpace(
            shared=dataset_bytes(self.packing) if self.packing.source else 0, is_kept=True
        )

    def is_intact(self, record: JobRecord) -> bool:
        return has_pack(self.packing.pack, record)


def has_pack(pack: Path, record: JobRecord) -> bool:
    """Say whether `pack` is still the one that the record describes."""
    try:
        return packs.pack_id(pack) == record.identity
    except StokerError:
        return False


def review(packing: Packing) -> None:
    """Refuse a dataset that is missing, and say so if only its pack is left."""
    if not packing.is_builtin:
        layout.check_present(packing)
    if _is_packed(packing) and not packing.has_source():
        notice(f"{packing.source} is gone. Only {packing.pack} has its files now.")


def staleness(packing: Packing) -> str | None:
    """Say how a dataset has changed since it was packed. This looks at each of its files."""
    if not (packing.source and _is_packed(packing) and packing.has_source()):
        return None
    found = packs.differences(packing.pack, packing.source, is_quick=True)
    summary = found and packs.describe_differences(found)
    return f"{packing.source} differs from its pack: {summary}." if found else None


def _is_packed(packing: Packing) -> bool:
    record = JobRecord.find(pack_record(packing.name))
    return bool(packing.source and record and has_pack(packing.pack, record))


def pack_record(dataset: str) -> Path:
    return record_path(PackDataset, "", {"dataset": dataset})


def written_files(packing: Packing) -> list[Path]:
    """List the record of the job that writes a dataset's files, if Stoker writes them."""
    return [record_path(WriteDataset, "", {"dataset": packing.name})] if packing.is_builtin else []


def sampled_packs(*samplings: Sampling) -> list[Path]:
    """List the records of the packs that samples are taken from, for want of plain files."""
    only_packs = (s for s in samplings if s.pack and not (s.path or s.recipe or s.is_builtin))
    return sorted({pack_record(sampling.dataset) for sampling in only_packs})


def dataset_size(packing: Packing) -> sizes.DatasetSize | None:
    """Return None for the user's own files before they are packed, as only a walk could tell."""
    return sizes.of(packing, JobRecord.find(pack_record(packing.name)))


def dataset_bytes(packing: Packing, key: str = "bytes") -> int | None:
    """With the key `stored_bytes`, those of its pack, or at most those if that is not made yet."""
    size = dataset_size(packing)
    return getattr(size, key) or size.bytes if size else None


def pack_shape(planner: Planner) -> Shape:
    return Shape(cpus_per_rank=planner.site.pack_cpus, time_s=planner.site.pack_time)


def plan(planner: Planner) -> JobPlan:
    shape = pack_shape(planner)
    machine = planner.machine(shape)
    for name, packing in planner.packings.items():
        about: dict[str, Any] = {"shape": shape, "wildcards": {"dataset": name}}
        if packing.is_builtin:
            writing = WriteDataset(machine=machine, packing=packing)
            yield PlannedJob(spec=writing, **about, on_demand=True)
        allow_loss = name in planner.settings.allow_loss
        spec = PackDataset(machine=machine, packing=packing, allow_loss=allow_loss)
        yield PlannedJob(spec=spec, **about, after=written_files(packing))


STUDY = Study(plan)
