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
    """One of `datasets`."""
    batch: Count
    """The samples in a step, on each rank."""
    model: Annotated[Line, AnyCase] | None = None
    """A built-in model: `cnn`, `alexnet`, `resnet50`, `srgan` or `frnn`. They train with
    TensorFlow, Horovod and Adam, on files in train/CLASS/ and val/CLASS/, or in CLASS/. `frnn`
    reads npz files with `signals` and `disruptive`, and the others read images. `srgan` has VGG-19
    features with random weights, and does not prefetch.
    """
    small: bool = False
    """Whether to narrow the model, for tests."""
    emulate: Annotated[PresetName, AnyCase] | None = None
    """A workload of MLPerf Storage to emulate. It gives the batch, the step's time and the passing
    utilization, and reads as many whole files as hold a sample's bytes. A run is no MLPerf result.
    The report says which rules of v3.0 it met: `retinanet`, or `unet3d` on b200; the preset's batch
    and step; files of the preset's size, with `files_per_sample: 1`; 500 steps an epoch and data of
    five times the hosts' memory; five whole epochs, or eight for `retinanet`; and `repeats: 6`.
    Stoker gives the first epoch's utilization and averages all repeats, where the benchmark takes
    all epochs and drops the first run.
    """
    accelerator: Annotated[Accelerator, AnyCase] | None = None
    """The accelerator that it emulates. By default it is h100, or b200 for retinanet. A pair that
    MLPerf Storage lacks needs `step_ms`.
    """
    step_ms: Positive | None = None
    """The time of an emulated step. The emulator reads real files, sleeps this long, and runs an
    MPI allreduce. It asks for no GPU unless the workload does.
    """
    command: Text | None = None
    """Your own training, which bash runs. `{data}` is the dataset, which the source `copy` needs.
    `{out}` is an empty folder for this point alone. `{batch}`, `{nodes}`, `{ranks}` and
    `{ranks_per_node}` are the point's size. Placeholders stay text, inside quotes or not.
    """
    launch: Annotated[Literal["per-rank", "per-node"], AnyCase] = "per-rank"
    """How often the command starts. `per-node` suits a launcher such as torchrun."""
    overwrites_nothing: bool = False
    """Allows a command without `{out}`. It will be run many times, and stopped."""
    timing: bool = True
    """Whether PyTorch's and Keras's steps are timed. Of several loaders, the one that takes longest
    counts. Passes under `torch.no_grad()` and Keras's validation never do.
    """
    files_per_sample: Positive | None = None
    """The files opened for each sample. It is 0.001 for shards of 1,000 samples."""
    threads: Annotated[Count, Field(le=1024)] | None = None
    """The files that each rank reads at once. It applies to a model or the emulator, and is 4 by
    default.
    """
    prefetch: Whole | None = None
    """The batches that it reads ahead. It is 2 by default. With 0, a model or the emulator reads
    between its steps.
    """
    epochs: Count = 3
    """The epochs of the whole training. For a command, it says only how far a run that `duration`
    stopped is extrapolated.
    """
    seed: Whole = 0
    """The seed of a model or the emulator."""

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
    """The workloads to sweep."""
    nodes: Values[Nodes]
    """The numbers of nodes. On a laptop they are ranks."""
    sources: Values[Source] = ["shared", "store"]
    """Where the data comes from. A dataset that is only a pack has only `store` and `staged`. A
    point of `cache`, `store` or `staged` fails if Stoker served none of its reads.
    """
    mode: Annotated[Literal["weak", "strong"], AnyCase] = "weak"
    """`weak` keeps each rank's batch, and `strong` the global one. In strong scaling the global
    batch is that of the smallest size, it must split evenly, and a command needs `{batch}`. An
    emulated step then shrinks in proportion to its batch, which a real GPU's does not.
    """
    repeats: Count = 1
    """The runs of each point. A single run supports no verdict, so use 3 or more."""
    capacity: Bytes | None = None
    """The most that is staged on a node."""
    predict: OptionalValues[Nodes] = []
    """Larger node counts to predict. They may reach 8 times the largest size that succeeded, in
    weak scaling only.
    """
    max_shared_nodes: Count | None = None
    """Overrides the site's limit. Above it, `shared` and `copy` are skipped."""
    profile: bool = False
    """Whether each point is profiled. The report then gives advice, from results/profiles/."""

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
