"""results/tune*.csv, and what the jobs of `tune` pass to each other."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar, Literal

from stoker.studies.engine.rows import Cache, Kind, Row

# For the plan, the overlay and the job script.
FOLDER = Path("results/tune")


class TuningStage(Row, frozen=True):
    """The workload before tuning, as predicted, or after it."""

    has_status: ClassVar[bool] = True

    workload: str
    stage: Literal["before", "predicted", "after"]
    nodes: int
    samples_per_s: float
    """In the first epoch."""
    later_samples_per_s: float
    later_kind: Kind
    """`predicted` if the run ended within its first epoch."""
    first_epoch_s: float
    later_epoch_s: float
    pack_s: float
    stage_s: float
    epochs: int
    total_s: float
    """The whole job from its launch, with staging and without packing."""
    gain: float
    """The `total_s` before, over this one."""
    break_even_epochs: float | None
    """With packing and staging. Empty if they never pay."""
    shared_reads: int | None = None
    """Of the files that the store served, those that no node had staged."""
    synthetic: bool
    cache: Cache
    kind: Kind
    gain_low: float | None = None
    gain_high: float | None = None
    """The interval of `after`'s gain. Single runs have none."""
    runs: int | None = None
    wait_s: float | None = None
    """The part of `total_s` spent waiting for input, if the training reports its steps."""
    timed_share: float | None = None
    """Under 1 if `duration` cut the runs, and the rest of `total_s` is extrapolated."""


class Note(Row, frozen=True):
    """What `tune` found and decided, in words."""

    part: ClassVar[str] = "_notes"

    topic: str
    text: str


class CodecSpeed(Row, frozen=True):
    """The training's speed from a sample that is packed with one codec."""

    part: ClassVar[str] = "_codecs"

    codec: str
    verdict: str
    """`baseline`, `chosen`, `planned` (but replaced), `rejected` or `other`."""
    ratio: float
    """Of the sample's pack."""
    samples_per_s: float
    samples_per_s_min: float
    samples_per_s_max: float
    relative: float
    """To uncompressed local data."""
    runs: int
    cache: Cache
    kind: Kind
    relative_low: float | None = None
    relative_high: float | None = None


class Probed(Row, frozen=True):
    """What `tune_probe` passes on to the later jobs."""

    part: ClassVar[str] = "_probed"

    samples_per_s: float
    later_samples_per_s: float | None
    cache: Cache
    kind: Kind
    readers: int
    """Which of the settings tried was fastest from RAM."""
    ram_samples_per_s: float
    files_per_sample: float
    dataset_files: int
    dataset_bytes: int
    threads: int
    """On each node."""
    is_sync: bool
    room_bytes: int
    memory_bytes: int


class Decided(Row, frozen=True):
    """What `tune_choose` passes on to the later jobs."""

    part: ClassVar[str] = "_decided"

    codec: str
    partition_bytes: int
    stage_s: float
    samples_per_s: float
    later_samples_per_s: float
    """These three are predicted."""
    fits_page_cache: bool
