"""The record that each point's job leaves in results/."""

from typing import Any, Literal

from stoker.studies.engine.records import JobRecord

# A point under this share of its speed without input waits is starved.
FED_SHARE = 0.9
# No prediction rests on a point timed for less than this.
LEAST_TIMED_S = 3


class PointRecord(JobRecord, frozen=True):
    """A job's record, with the figures of its training."""

    workload: str
    source: str
    ranks: int
    repeat: int
    kind: Literal["measured", "emulated", "predicted"] = "measured"
    cache: Literal["cold", "warm", "unverified"] = "unverified"
    samples_per_s: float | None = None
    """Over all ranks, in the first epoch without its first step."""
    later_samples_per_s: float | None = None
    """The same for the other epochs."""
    subset_share: float | None = None
    """The share of the dataset on which those were timed, if `duration` came before them."""
    epoch_samples: float | None = None
    utilization: float | None = None
    """The share of the first epoch not spent waiting for input."""
    later_utilization: float | None = None
    timed_s: float | None = None
    """The time over which `samples_per_s` was measured."""
    samples: float | None = None
    """All that the run trained on."""
    job_s: float | None = None
    """The whole training, from its launch to its exit. None if a part of it was not measured."""
    wait_s: float | None = None
    """The part of `job_s` for which a rank waited for input."""
    timed_share: float | None = None
    """Of the training. Under 1 if `duration` cut it, and the rest of `job_s` is extrapolated."""
    mode: Literal["weak", "strong"] = "weak"
    gpus: int = 0
    """Over all nodes."""
    gpu: str | None = None
    gpu_utilization: float | None = None
    """As the vendor's tool gives it, from the first sample on."""
    stage_s: float | None = None
    """How long the training's start waited for staging or copying."""
    notes: list[dict[str, Any]] = []
    """What each rank passed to `stoker.steps.note`."""
    store: list[dict[str, Any]] = []
    """Each node's figures, as from `stoker run --stats`."""
    throughput: Literal["steps", "inferred"] = "steps"
    """Whether steps were reported or timed, or the speed was inferred from opened files."""
    step_ms: float | None = None
    """The median step, without its wait for input."""
    startup_s: float | None = None
    """From the launch to the first sample."""
    batch: int | None = None
    epochs: int | None = None
    threads: int | None = None
    """The readers of each rank, where they are known."""
    files_per_sample: float | None = None
    dataset_files: int | None = None
    dataset_bytes: int | None = None
    stored_bytes: int | None = None
    """Of the dataset's pack."""
    synthetic: bool = False
    """Whether the dataset is."""
    passing_utilization: float | None = None
    """MLPerf Storage's mark, for one of its presets."""

    predicted_range: tuple[float, float] | None = None
    """The least and the most samples a second."""
    limited_by: str | None = None
    """For a prediction: `compute`, or `storage` and where its limit is known from."""
