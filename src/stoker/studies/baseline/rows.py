"""The tables results/baseline*.csv."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any, ClassVar

from stoker.studies.engine.rows import Cache, Kind, Row

# In a shorter run, the start of the processes and the server's buffers decide the rate.
LEAST_TRUSTED_S = 0.5


def length(runs_s: Sequence[float]) -> dict[str, Any]:
    """Return the columns that say how long a test's runs took, and whether that was enough."""
    timed_s = statistics.median(runs_s[1:] or runs_s)
    return {"timed_s": timed_s, "too_short": int(timed_s < LEAST_TRUSTED_S)}


class Rate(Row, frozen=True):
    has_status: ClassVar[bool] = True

    tier: str
    local: bool
    nodes: int
    tool: str
    """`ior`, `fio`, `mdtest`, or `stoker` for Stoker's own small-file loop."""
    test: str
    """`write`, `read`, `create`, `stat`, `small-read` or `remove`."""
    rate: float
    """Over all nodes, and their ranks."""
    rate_min: float
    rate_max: float
    unit: str
    runs: int
    cache: Cache
    """Before a read. For the others, `warm` on a tier in memory and else `unverified`."""
    direct: bool
    """Whether O_DIRECT was used."""
    file_system: str
    striping: str
    kind: Kind = "measured"
    ranks_per_node: int = 1
    transfer_bytes: int | None = None
    shared_file: bool = False
    rates: str = ""
    """Of the runs that count, parted by spaces, for `stoker compare`."""
    command: str = ""
    """Of the last run. Stoker's own loop has none."""
    timed_s: float | None = None
    """The median run."""
    too_short: int | None = None
    """1 if that is too short to trust."""


class ReadRate(Row, frozen=True):
    part: ClassVar[str] = "_reads"
    has_status: ClassVar[bool] = True

    tier: str
    local: bool
    source: str
    """`files`, `store` or `squashfuse`."""
    nodes: int
    file_bytes: int
    files_per_s: float
    """Over all nodes, with one reader on each."""
    files_per_s_min: float
    files_per_s_max: float
    mb_per_s: float
    runs: int
    cache: Cache
    kind: Kind = "measured"
    timed_s: float | None = None
    too_short: int | None = None


class WorkloadRate(Row, frozen=True):
    part: ClassVar[str] = "_workloads"
    has_status: ClassVar[bool] = True

    workload: str
    nodes: int
    readers: int
    """On each node."""
    files_per_s: float
    """Over all nodes, from the dataset's plain files."""
    files_per_s_min: float
    files_per_s_max: float
    runs: int
    cache: Cache
    kind: Kind = "measured"
    timed_s: float | None = None
    too_short: int | None = None
