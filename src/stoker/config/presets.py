"""MLPerf Storage's workloads: the trainings on an emulated accelerator, and the checkpoints."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

PresetName = Literal["resnet50", "unet3d", "cosmoflow", "retinanet"]
Accelerator = Literal["a100", "h100", "b200", "mi355"]
ShardedModelName = Literal["llama3-8b", "llama3-70b", "llama3-405b", "llama3-1t"]

ROUND = "v3.0"
ROUND_ACCELERATORS = ("b200", "mi355")
# How often that round saves a checkpoint, and how long it computes between two saves.
SAVES, PAUSE_S = 10, 5


class Step(NamedTuple):
    batch: int
    ms: float


@dataclass(frozen=True)
class Preset:
    sample_bytes: int
    steps: dict[Accelerator, Step]
    """The first is the default."""
    passing_utilization: float
    epochs: int = 5
    samples_per_file: int = 1

    @property
    def accelerator(self) -> Accelerator:
        return next(iter(self.steps))


PRESETS = {
    "resnet50": Preset(
        114_660, {"h100": Step(400, 224), "a100": Step(400, 435)}, 0.9, samples_per_file=1251
    ),
    "unet3d": Preset(
        146_600_628, {"h100": Step(7, 323), "a100": Step(7, 636), "b200": Step(7, 162)}, 0.9
    ),
    "cosmoflow": Preset(2_828_486, {"h100": Step(1, 3.50), "a100": Step(1, 5.51)}, 0.7),
    "retinanet": Preset(
        322_957, {"b200": Step(24, 47.55), "mi355": Step(32, 63.4)}, 0.85, epochs=8
    ),
}


class ShardedModel(NamedTuple):
    ranks: int
    weights_gib: int
    optimizer_gib: int

    @property
    def shard_bytes(self) -> tuple[float, float]:
        """One rank's share of the weights, and of the optimizer's state."""
        return (self.weights_gib << 30) / self.ranks, (self.optimizer_gib << 30) / self.ranks


SHARDED_MODELS = {
    "llama3-8b": ShardedModel(8, 15, 90),
    "llama3-70b": ShardedModel(64, 130, 781),
    "llama3-405b": ShardedModel(512, 755, 4533),
    "llama3-1t": ShardedModel(1024, 2571, 15426),
}
