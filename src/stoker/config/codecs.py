"""The `compressors` section of config.yaml, and the codecs that it may name."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Distinct,
    Line,
    Name,
    OptionalValues,
    Several,
)
from stoker.config.loader import suggestion
from stoker.config.studies import Reference, StudySettings

# As native/format/src/codec.rs accepts them.
LEVELS = {
    "lz4": range(1, 65),
    "lz4hc": range(1, 13),
    "zstd": range(1, 23),
    "brotli": range(12),
    "xz": range(10),
}


def _codec(text: str) -> str:
    name, colon, level = (part.strip() for part in text.partition(":"))
    if name not in LEVELS:
        raise ValueError(f'there is no codec "{name}". {suggestion(name, LEVELS)}')
    if colon and level not in map(str, levels := LEVELS[name]):
        raise ValueError(f"{name} has no level {level}. Use {levels[0]} to {levels[-1]}.")
    return name + colon + level


Codecs = Annotated[OptionalValues[Annotated[Line, AfterValidator(_codec), AnyCase]], Distinct]


class CompressorsSettings(StudySettings):
    datasets: Several[Name] = []
    """The datasets to try. By default, all."""
    codecs: Codecs = list(LEVELS)
    """The codecs to try. One without a level stands for all of its levels."""
    max_files: Count = 2000
    """How many files' sizes are looked at. The sample has files from each doubling of size, and a
    piece of each large one.
    """
    max_bytes: Bytes = 8 << 20
    """How much each codec compresses."""

    def references(self) -> Iterator[Reference]:
        yield "datasets", self.datasets, "datasets"
