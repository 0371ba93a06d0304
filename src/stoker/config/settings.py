"""config.yaml."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Line,
    Name,
    Place,
    Positive,
    Record,
    Several,
    Whole,
    expand_path,
)
from stoker.config.loader import suggestion
from stoker.config.site import JobSettings
from stoker.slurm.allocation import MAX_NODES

MAX_JOBS = 10_000

Source = Annotated[Literal["shared", "copy", "store"], AnyCase]
Distinct = AfterValidator(lambda items: list(dict.fromkeys(items)))


class Tier(Record):
    path: Line
    local: bool = False
    """Each node has its own. Variables in the path then expand on that node."""

    @model_validator(mode="after")
    def _expands(self) -> Self:
        if not self.local:
            expand_path(self.path)
        return self


class Dataset(Record):
    path: Place | None = None
    pack: Place | None = None
    """An existing pack, or with `path`, where to put it."""
    builtin: Annotated[Literal["mnist"], AnyCase] | None = None
    broadcast: Several[Line] = []
    """Subfolders that every node stages."""
    codec: Line = "auto"
    partition_size: Bytes = 256 << 20

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not (self.path or self.pack or self.builtin):
            raise ValueError("it names no data. Give path, pack or builtin.")
        return self


class Workload(JobSettings):
    dataset: Name
    batch: Count
    """Samples a step, on each rank."""
    model: Annotated[Line, AnyCase] | None = None
    command: str | None = None
    launch: Annotated[Literal["per-rank", "per-node"], AnyCase] = "per-rank"
    epochs: Count = 3
    seed: Whole = 0

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.model is None) == (self.command is None):
            raise ValueError("give either model or command.")
        return self


class Scaling(Record):
    workloads: Annotated[Several[Name], Field(min_length=1), Distinct]
    nodes: Annotated[Several[Annotated[Count, Field(le=MAX_NODES)]], Field(min_length=1), Distinct]
    sources: Annotated[Several[Source], Field(min_length=1), Distinct] = ["shared", "store"]
    repeats: Count = 1
    capacity: Bytes | None = None
    """The most that the store stages on a node."""

    @model_validator(mode="after")
    def _fits_one_run(self) -> Self:
        jobs = len(self.workloads) * len(self.nodes) * len(self.sources) * self.repeats
        if jobs > MAX_JOBS:
            raise ValueError(f"{jobs:,} jobs are past the limit of {MAX_JOBS:,}. Split the sweep.")
        return self


class Settings(Record):
    site: Line = "local"
    """A file in slurm/sites/, or a path to one's own."""
    account: Line | None = None
    max_node_hours: Positive | None = None
    """A run that could cost more is refused."""
    tiers: dict[Name, Tier] = {}
    datasets: dict[Name, Dataset] = {}
    workloads: dict[Name, Workload] = {}
    scaling: Scaling | None = None
    allow_loss: Several[Name] = []
    """Datasets that may be repacked although they have lost files."""

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        for name, workload in self.workloads.items():
            _check_defined(f"workloads.{name}.dataset", [workload.dataset], self.datasets)
        swept = self.scaling.workloads if self.scaling else []
        _check_defined("scaling.workloads", swept, self.workloads)
        _check_defined("allow_loss", self.allow_loss, self.datasets)
        return self


def _check_defined(key: str, names: Iterable[str], defined: Iterable[str]) -> None:
    for name in names:
        if name not in defined:
            hint = suggestion(name, defined)
            raise ValueError(f'{key} names "{name}", which is not defined. {hint}')
