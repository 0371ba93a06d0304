"""The tables results/baseline*.csv."""

from __future__ import annotations

from typing import ClassVar

from stoker.studies.engine.rows import Cache, Kind, Row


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
