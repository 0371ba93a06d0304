"""The `workloads` and `scaling` sections of config.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Line,
    Name,
    NonEmptyList,
    OptionalValues,
    Positive,
    Record,
    Text,
    Values,
    Whole,
)
from stoker.config.limits import MAX_NODES
from stoker.config.presets import PRESETS, Accelerator, PresetName, Step
from stoker.config.site import JobSettings

MAX_JOBS = 10_000
# How far a prediction may go beyond the largest measured size.
MAX_REACH = 8

Source = Annotated[Literal["shared", "cache", "copy", "store", "staged"], AnyCase]
Nodes = Annotated[Count, Field(le=MAX_NODES)]


class Workload(JobSettings):
    dataset: Name
    batch: Count
    """Samples a step, on each rank."""
    model: Annotated[Line, AnyCase] | None = None
    small: bool = False
    """The model with fewer and narrower layers."""
    emulate: Annotated[PresetName, AnyCase] | None = None
    """One of MLPerf Storage's workloads, on an emulated accelerator."""
    accelerator: Annotated[Accelerator, AnyCase] | None = None
    """By default h100, or b200 for retinanet."""
    step_ms: Positive | None = None
    """The time of a step on an emulated accelerator."""
    command: Text | None = None
    launch: Annotated[Literal["per-rank", "per-node"], AnyCase] = "per-rank"
    overwrites_nothing: bool = False
    """Confirms that a command without `{out}` may be run many times, and stopped."""
    timing: bool = True
    """Whether a command's DataLoader or Keras `fit` is timed from inside its process."""
    files_per_sample: Positive | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    """The readers of each rank, for a model or the emulator."""
    prefetch: Whole | None = None
    """In batches. With 0, a model or the emulator reads between its steps."""
    epochs: Count = 3
    seed: Whole = 0

    @property
    def is_emulated(self) -> bool:
        return self.emulate is not None or self.step_ms is not None

    @property
    def preset_step(self) -> Step | None:
        """The batch and the step that MLPerf Storage gives for this preset and accelerator."""
        preset = PRESETS[self.emulate] if self.emulate else None
        return preset.steps.get(self.accelerator or preset.accelerator) if preset else None

    @model_validator(mode="before")
    @classmethod
    def _a_preset_has_a_batch(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("emulate") is None:
            return given
        # A wrong name is reported as such, and not as a missing batch.
        names: list[Any] = [str(given.get(k)).strip().lower() for k in ("emulate", "accelerator")]
        preset = PRESETS.get(names[0], PRESETS["resnet50"])
        step = preset.steps.get(names[1], preset.steps[preset.accelerator])
        return given | {"batch": step.batch} if given.get("batch") is None else given

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.model is not None) + (self.command is not None) + self.is_emulated != 1:
            raise ValueError("give one of model, command, and emulate or step_ms.")
        is_own = self.command is not None
        applies = {
            "small": self.model is not None,
            "accelerator": self.emulate is not None,
            "files_per_sample": self.model is None,
            "timing": is_own,
            "threads": not is_own,
            "prefetch": not is_own,
        }
        if idle := [key for key in applies if key in self.model_fields_set and not applies[key]]:
            raise ValueError(f"{idle[0]} has no effect on this kind of workload. Remove it.")
        if self.emulate and not (self.preset_step or self.step_ms):
            raise ValueError(
                f"Stoker has no step time for {self.emulate} on {self.accelerator}. Give step_ms, "
                f"or choose {' or '.join(PRESETS[self.emulate].steps)}."
            )
        if self.launch == "per-node" and not is_own:
            raise ValueError("only a command can be launched per node. Remove launch.")
        return self


class Scaling(Record):
    workloads: NonEmptyList[Name]
    nodes: Values[Nodes]
    sources: Values[Source] = ["shared", "store"]
    mode: Annotated[Literal["weak", "strong"], AnyCase] = "weak"
    """`weak` keeps each rank's batch, and `strong` the global batch of the smallest size."""
    repeats: Count = 1
    """A single run supports no verdict. Use 3 or more."""
    capacity: Bytes | None = None
    """The most that `store`, `staged` or `cache` stages on a node."""
    predict: OptionalValues[Nodes] = []
    """Larger node counts to predict."""
    max_shared_nodes: Count | None = None
    """In place of the site's limit for `shared` and `copy`."""
    profile: bool = False
    """Whether each point's I/O is recorded, for the report's advice."""

    @model_validator(mode="after")
    def _fits_one_run(self) -> Self:
        jobs = len(self.workloads) * len(self.nodes) * len(self.sources) * self.repeats
        if jobs > MAX_JOBS:
            raise ValueError(f"{jobs:,} jobs are past the limit of {MAX_JOBS:,}. Split the sweep.")
        if self.predict and self.mode == "strong":
            raise ValueError("only weak scaling can be predicted. Remove predict, or mode.")
        if max(self.predict, default=0) > MAX_REACH * max(self.nodes):
            raise ValueError(
                f"predict may reach {MAX_REACH * max(self.nodes):,} nodes, {MAX_REACH} times the "
                "largest size measured. Measure a larger one, or predict less."
            )
        return self
