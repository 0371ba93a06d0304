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
    """By default, the only one."""
    nodes: Annotated[Count, Field(le=MAX_NODES)] = 1
    capacity: Bytes | None = None
    """The most that the store stages on a node."""
    io: Io | None = None
    """By default, as the workload's `prefetch` or its profile shows."""
    tolerance: Share = 0
    max_batch: Count | None = None
    min_batch_per_gpu: Count | None = None
    max_files: Count = 4096
    max_bytes: Bytes = 1 << 30
    """Of the sample that gives the step time, and checks the codecs."""
    check: Codecs | None = None
    """To train with, beside the chosen codec. By default, two that were rejected."""
    check_runs: Annotated[Count, Field(ge=2, le=100)] = 4
    runs: Annotated[Count, Field(le=100)] = 3
    """Of the workload as it is and as tuned, in turns. A single run supports no verdict."""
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
