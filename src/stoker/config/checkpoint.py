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
    """How often each test runs. The median leaves out the first run. The gain leaves it out only if
    three others are left.
    """
    steps: Count = 100
    """The steps in a run."""
    every: Count = 20
    """The steps between checkpoints."""
    batch: Count | None = None
    """The batch size. By default it is 64, or 8 for the narrow AlexNet."""
    small: bool | None = None
    """Whether to use a narrow AlexNet. By default it is used where the site has no GPU. It saves 3
    MB, and the full one about 700 MB.
    """
    emulate: Annotated[ShardedModelName, AnyCase] | None = None
    """A model of MLPerf Storage, whose shards are saved instead. The four have 8, 64, 512 and 1,024
    ranks, and checkpoints of 105, 911, 5,288 and 17,997 GiB. All ranks write and sync two files
    each, wait for each other and pause. In a second, cold launch, each rank reads and checks the
    shards of a rank of the next node. The slowest rank gives each time. A run is no MLPerf result:
    it writes plain bytes, gives each rank an equal share, and cannot empty the file servers'
    caches.
    """
    nodes: OptionalValues[Nodes] = []
    """The sizes to emulate. By default they are what the model's ranks need. Each shard keeps its
    size, so fewer nodes save only a part of the checkpoint.
    """
    ranks_per_node: Annotated[Count, Field(le=1024)] = 8
    """The emulated ranks on each node. Each needs a CPU."""
    scale: Annotated[Positive, Field(le=1)] = 1
    """The share of its shard that each rank saves."""
    saves: Annotated[Count, Field(le=1000)] = SAVES
    """The saves in a run. All are then restored, so the tier needs room for all."""
    pause: Seconds = PAUSE_S
    """The time between two saves."""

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
