"""The measurements from which a codec and a node count can be chosen."""

from typing import Annotated, Literal

from stoker.config.fields import AnyCase, Count, Line, Positive, Record, Several


class ReadRate(Record):
    files_per_s: Positive
    mb_per_s: Positive


class Candidate(Record):
    name: Line
    ratio: Positive
    decode_us: Positive
    """For one file."""


class Plan(Record):
    io: Annotated[Literal["sync", "async"], AnyCase] | None = None
    iteration_ms: Positive | None = None
    batch_files: Count | None = None
    batch_mb: Positive | None = None
    decode_threads: Count = 1
    read_raw: ReadRate | None = None
    read_compressed: ReadRate | None = None
    codecs: Several[Candidate] = []
    dataset_gb: Positive | None = None
    local_gb: Positive | None = None
    gpus_per_node: Count | None = None
    max_batch: Count | None = None
    min_batch_per_gpu: Count | None = None
