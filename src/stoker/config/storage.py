"""The `tiers` and `datasets` sections of config.yaml."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    ExpandedPath,
    Line,
    Positive,
    Record,
    Several,
    Whole,
    expand_path,
)

MAX_FILES = 200_000_000

ShapeName = Literal[
    "imagenet", "caltech", "malware", "em", "tokamak", "lung", "astronomy", "language"
]


class Tier(Record):
    path: Line
    local: bool = False
    """Each node has its own. Variables in the path then expand on that node."""
    stripe_count: Annotated[int, Field(ge=-1)] | None = None
    """On Lustre, for test files and packs. -1 means every server."""

    @model_validator(mode="after")
    def _expands(self) -> Self:
        if not self.local:
            expand_path(self.path)
        return self


class Dataset(Record):
    path: ExpandedPath | None = None
    pack: ExpandedPath | None = None
    """An existing pack, or with other data, where to put it."""
    builtin: Annotated[Literal["mnist"], AnyCase] | None = None
    file_list: ExpandedPath | None = None
    """One file a line, relative to `path` or else to the list."""
    synthetic: Annotated[ShapeName, AnyCase] | None = None
    files: Annotated[Count, Field(le=MAX_FILES)] = 2000
    """Of a synthetic dataset."""
    files_per_node: Annotated[Count, Field(le=MAX_FILES)] | None = None
    """In place of `files`, for a dataset that grows with the nodes of a sweep's points."""
    scale: Annotated[Positive, Field(le=100)] = 1
    """A synthetic file's size, as a multiple of the paper's."""
    seed: Whole = 0
    broadcast: Several[Line] = []
    """Subfolders that every node stages."""
    codec: Line = "auto"
    partition_size: Bytes = 256 << 20

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        made = [key for key in ("builtin", "file_list", "synthetic") if getattr(self, key)]
        if not (self.path or self.pack or made):
            raise ValueError("it names no data. Give path, pack, builtin, file_list or synthetic.")
        if len(made) > 1:
            raise ValueError(f"it has both {made[0]} and {made[1]}. Keep one.")
        given = self.model_fields_set - (
            {"files_per_node"} if self.files_per_node is None else set()
        )
        if {"files", "files_per_node"} <= given:
            raise ValueError("it has both files and files_per_node. Keep one.")
        if not self.synthetic and (keys := {"files", "files_per_node", "scale", "seed"} & given):
            raise ValueError(f"{min(keys)} applies to a synthetic dataset only. Remove it.")
        return self


# A study may name these without defining them. It makes only the sample that it needs.
SYNTHETIC = {
    f"synthetic-{name}": Dataset(synthetic=name, files=MAX_FILES) for name in get_args(ShapeName)
}
