"""The `ingest` and `miniapp` sections of config.yaml."""

from typing import Annotated, Literal

from stoker.config.fields import (
    AnyCase,
    Count,
    Name,
    OptionalValues,
    Seconds,
    Values,
    Whole,
)
from stoker.config.studies import Runs, SampledSettings

Sources = Values[Annotated[Literal["files", "store"], AnyCase]]


class PipelineSettings(SampledSettings):
    runs: Runs = 6
    """How often each test runs. The median leaves out the first run."""
    duration: Seconds = 10
    """Each run stops after this long."""
    threads: Values[Count] = [1, 2, 4, 8]
    """The numbers of reading threads to try. TensorFlow's own prefetching and tuning are off."""
    batch: Count = 64
    """The batch size."""
    sources: Sources = ["files", "store"]
    """Whether to read plain files, a pack, or both."""
    time: Seconds = 3600


class IngestSettings(PipelineSettings):
    dataset: Name = "synthetic-imagenet"


class MiniappSettings(PipelineSettings):
    dataset: Name = "synthetic-caltech"
    sources: Sources = ["files"]
    max_files: Count = 1024
    prefetch: Values[Whole] = [0, 1]
    """The numbers of batches to read ahead."""
    batches: OptionalValues[Count] = [16, 32, 128]
    """Further batch sizes, tried with the most threads."""
    small: bool | None = None
    """Whether to use a narrow AlexNet. By default it is used where the site has no GPU."""
