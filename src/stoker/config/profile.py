"""The `profile` section of config.yaml."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args

from pydantic import Field

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Name,
    Record,
    Seconds,
    Values,
    Whole,
)
from stoker.config.studies import Reference, StudySettings

Case = Literal["stream", "images", "malware", "checkpoint", "overhead"]


class ImageCase(Record):
    dataset: Name = "synthetic-imagenet"
    """The dataset of which a sample is read."""
    max_files: Count = 2560
    """The most files in the sample."""
    max_bytes: Bytes = 1 << 30
    """The most bytes in the sample."""
    batch: Count = 32
    """The batch size."""
    threads: Count = 28
    """The threads to compare with one."""
    stream_batch: Count = 128
    """The batch of the case `stream`."""
    stream_steps: Count = 100
    """Its most steps."""
    overhead_batch: Count = 32
    """The batch of the case `overhead`."""


class MalwareCase(ImageCase):
    dataset: Name = "synthetic-malware"
    max_files: Count = 256
    batch: Count = 8
    threads: Count = 16
    stream_batch: Count = 8
    stream_steps: Count = 50
    overhead_batch: Count = 8
    stage_under: Bytes = 2_000_000
    """Smaller files move to the local tier."""


class ProfileSettings(StudySettings):
    """Without `tiers`, it runs on the first tier only."""

    cases: Values[Annotated[Case, AnyCase]] = list(get_args(Case))
    """The experiments to run. `stream` only reads, and compares the profile with the node's
    counters. `images` trains AlexNet on 1 thread and on many. `malware` does so with a small CNN,
    and also stages the small files. `checkpoint` saves after each step. `overhead` runs each
    without recording, with counters, and traced.
    """
    images: ImageCase = ImageCase()
    """The sizes of the cases on images."""
    malware: MalwareCase = MalwareCase()
    """The sizes of the cases on malware. Any files will do."""
    prefetch: Whole = 10
    """The batches to read ahead."""
    runs: Annotated[Count, Field(le=1000)] = 3
    """How often the overhead is measured."""
    duration: Seconds = 60
    """Each run stops after this long."""
    small: bool | None = None
    """Whether to use a narrow AlexNet. By default it is used where the site has no GPU."""
    time: Seconds = 3600

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        yield "images.dataset", [self.images.dataset], "datasets"
        yield "malware.dataset", [self.malware.dataset], "datasets"
