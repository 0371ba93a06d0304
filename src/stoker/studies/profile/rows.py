"""The tables of the `profile` target."""

from typing import ClassVar

from stoker.studies.engine.rows import Cache, Kind, Row


class _Run(Row, frozen=True):
    tier: str
    dataset: str
    synthetic: bool
    batch: int
    threads: int
    cache: Cache
    kind: Kind = "measured"


class CaseRun(_Run, frozen=True):
    has_status: ClassVar[bool] = True

    case: str
    """`images`, `malware` or `checkpoint`."""
    variant: str
    """`one-thread`, `threads`, `staged` or `saves`."""
    model: str
    steps: int
    elapsed_s: float
    wait_share: float
    """Of the time, spent waiting for input."""
    read_mb_per_s: float
    """The samples' bytes, over `elapsed_s`."""
    files: int
    opens: int
    reads: int
    zero_length_reads: int
    stdio_writes: int
    stdio_bytes_written: int
    staged_file_share: float | None = None
    staged_byte_share: float | None = None
    staged_in_place: bool = False
    """Whether the local tier is on the same file system, so that staging can gain nothing."""
    logs: str
    """The folder of the Darshan logs and their digest, within results/."""


class Window(_Run, frozen=True):
    part: ClassVar[str] = "_windows"

    case: str
    """Which dataset STREAM read: `images` or `malware`."""
    start_s: float
    end_s: float
    """Since the run started."""
    read_mb_per_s: float
    monitor_mb_per_s: float
    """What the node's disks read, or its network received, in the same time."""


class Overhead(_Run, frozen=True):
    part: ClassVar[str] = "_overhead"

    case: str
    """`images`, `malware`, `stream-images` or `stream-malware`."""
    recording: str
    """`counters` or `trace`."""
    runs: int
    plain_s: float
    recorded_s: float
    overhead: float
    """The median, over pairs of runs, of the share of time added."""
    overhead_min: float
    overhead_max: float
    slowdown: float | None = None
    slowdown_low: float | None = None
    slowdown_high: float | None = None
    """A recorded step's time over a plain one's, with its interval. Single runs have none."""


def run_name(tier: str, case: str, variant: str) -> str:
    """Names a run in the activity table, and its digest."""
    return f"{tier}, {case}, {variant}"
