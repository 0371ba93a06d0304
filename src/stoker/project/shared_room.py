"""Whether the datasets and packs that a run writes fit in the free space and the quota."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from stoker.cluster.tiers import free_space
from stoker.quantities import format_size
from stoker.studies import packing
from stoker.studies.engine.spec import JobSpec
from stoker.studies.tune.repack import Repack

_REMEDY = "Free some, or give the config another shared tier."


class _Write(NamedTuple):
    path: Path
    bytes: int
    files: int


def shortages(specs: Iterable[JobSpec]) -> Iterator[str]:
    """Describe each file system on which they do not. A pack is counted uncompressed."""
    by_device = defaultdict(list)
    for write in filter(None, map(_write_of, specs)):
        by_device[free_space.nearest(write.path).stat().st_dev].append(write)
    for writes in by_device.values():
        folder = free_space.nearest(writes[0].path)
        left = free_space.left(folder, spared_share=0)
        if (size := sum(write.bytes for write in writes)) > left.bytes:
            yield (
                f"the data and packs need up to {format_size(size)} on the file system of {folder}, but "
                f"{left.bytes_rule} leaves room for {format_size(left.bytes)}. {_REMEDY}"
            )
        if left.files is not None and (files := sum(write.files for write in writes)) > left.files:
            yield (
                f"the data needs {files:,} files in {folder}, but there is room for "
                f"{left.files:,}. {_REMEDY}"
            )


def _write_of(spec: JobSpec) -> _Write | None:
    if not isinstance(spec, packing.DatasetJob | Repack) or not (size := spec.disk_space().shared):
        return None
    dataset, known = spec.packing, packing.dataset_size(spec.packing)
    if isinstance(spec, packing.WriteDataset) and dataset.source and known:
        return _Write(dataset.source, size, known.files)
    # A repack keeps what has not changed, so only what the dataset has grown by is sure to be new.
    is_repack = known and known.stored_bytes is not None and dataset.pack.exists()
    return None if is_repack else _Write(dataset.pack, size, 0)
