"""The `checkpoint` section of config.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stoker.config.fields import AnyCase, Count, Name, OptionalValues, Positive, Seconds
from stoker.config.presets import PAUSE_S, SAVES, ShardedModelName
from stoker.config.studies import Runs, SampledSettings
from stoker.config.workloads import Nodes

_ALEXNET_KEYS = {"dataset", "max_files", "max_bytes", "steps", "every", "batch", "small"}
_SHARDED_KEYS = {"nodes", "ranks_per_node", "scale", "saves", "pause"}


class CheckpointSettings(SampledSettings):
    dataset: Name = "synthetic-caltech"
    max_files: Count = 1024
    time: Seconds = 3600
    runs: Runs = 3
    steps: Count = 100
    every: Count = 20
    """Steps between checkpoints."""
    batch: Count | None = None
    """By default 64, or 8 for the narrow AlexNet."""
    small: bool | None = None
    """A narrow AlexNet. By default, where the site has no GPU."""
    emulate: Annotated[ShardedModelName, AnyCase] | None = None
    """One of MLPerf Storage's models, whose sharded checkpoints take the place of AlexNet's."""
    nodes: OptionalValues[Nodes] = []
    """By default, as many as the model's ranks need."""
    ranks_per_node: Annotated[Count, Field(le=1024)] = 8
    scale: Annotated[Positive, Field(le=1)] = 1
    """The share of its real shard that each rank saves."""
    saves: Annotated[Count, Field(le=1000)] = SAVES
    """In each run. All of them are then restored."""
    pause: Seconds = PAUSE_S
    """The emulated training between two saves."""

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if idle := self.model_fields_set & (_ALEXNET_KEYS if self.emulate else _SHARDED_KEYS):
            remedy = "with emulate. Remove it" if self.emulate else "on AlexNet. Add emulate"
            raise ValueError(f"{min(idle)} has no effect {remedy}.")
        return self

    @model_validator(mode="after")
    def _saves_at_all(self) -> Self:
        if self.every > self.steps:
            raise ValueError(f"every is more than steps, so nothing is saved. Try {self.steps}.")
        return self
