"""The keys that the studies' sections of config.yaml have in common."""

from collections.abc import Iterator
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field

from stoker.config.fields import Bytes, Count, Name, Record, Seconds, Several

T = TypeVar("T")
# The first run is dropped.
Runs = Annotated[Count, Field(ge=2, le=1000)]
# A section's key, the names that it gives, and the section that must define them.
Reference = tuple[str, list[str], str]


class StudySettings(Record):
    tiers: Several[Name] = []
    """The tiers to measure. By default, all."""
    time: Seconds = 1800
    """Each job's time limit."""

    def references(self) -> Iterator[Reference]:
        yield "tiers", self.tiers, "tiers"


class SampledSettings(StudySettings):
    """For a study that puts a sample of a dataset on each tier."""

    dataset: Name
    """The dataset of which a sample is read."""
    max_files: Count = 2048
    """The most files in the sample."""
    max_bytes: Bytes = 1 << 30
    """The most bytes in the sample."""

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        yield "dataset", [self.dataset], "datasets"


def _switch(value: object) -> object:
    word = str(value).lower()
    return (
        {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value
    )


# `true` enables a study with its defaults.
Enabled = Annotated[T | None, BeforeValidator(_switch)]
