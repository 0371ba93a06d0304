"""The `tune` section of config.yaml."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from stoker.config.codecs import Codecs
from stoker.config.fields import Bytes, Count, Name, Seconds
from stoker.config.limits import MAX_NODES
from stoker.config.plan import Io, Share
from stoker.config.studies import Reference, StudySettings


class TuneSettings(StudySettings):
    workload: Name | None = None
    """The workload to tune. By default it is the only one. Its dataset needs its files, and not
    only a pack.
    """
    nodes: Annotated[Count, Field(le=MAX_NODES)] = 1
    """The nodes that it runs on."""
    capacity: Bytes | None = None
    """The most that is staged on a node."""
    io: Io | None = None
    """Whether the loader reads ahead (`async`). By default the workload's `prefetch` or its profile
    decides.
    """
    tolerance: Share = 0
    """How much longer a step may take, to save room."""
    max_batch: Count | None = None
    """The largest global batch that still learns well."""
    min_batch_per_gpu: Count | None = None
    """The smallest batch that keeps a GPU busy."""
    max_files: Count = 4096
    """The most files in the sample. Your script must be able to run on the sample, at the dataset's
    path.
    """
    max_bytes: Bytes = 1 << 30
    """The most bytes in the sample."""
    check: Codecs | None = None
    """Codecs to try beside the planned one. By default they are two that were rejected. `[]` tries
    none, and trusts the plan.
    """
    check_runs: Annotated[Count, Field(ge=2, le=100)] = 4
    """The short trainings with each codec."""
    runs: Annotated[Count, Field(le=100)] = 3
    """The runs before and after, in turns. A single run supports no verdict."""
    time: Seconds = 7200

    @model_validator(mode="after")
    def _has_both_batches(self) -> Self:
        if (self.max_batch is None) != (self.min_batch_per_gpu is None):
            raise ValueError("max_batch and min_batch_per_gpu go together. Give both or neither.")
        if (self.min_batch_per_gpu or 0) > (self.max_batch or 0):
            raise ValueError("min_batch_per_gpu is above max_batch. Correct one of them.")
        return self

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        yield "workload", [self.workload] if self.workload else [], "workloads"
