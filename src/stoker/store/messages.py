"""What the leader sends and is sent, as native/protocol/src/control.rs and statistics.rs declare it."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict


class Hello(TypedDict):
    host: str
    address: str
    sequencer: str | None
    stages: bool
    room_bytes: int
    room_rule: str
    datasets: list[str | None]
    environments: list[int]
    folder: list[int]
    extracted: list[int] | None


class PackTerms(TypedDict):
    folder: list[int]
    limit_bytes: int
    free_bytes: int | None


class Buffering(TypedDict):
    sequencer: str | None
    agents: int


class LaunchTerms(TypedDict):
    datasets: list[int]
    environments: list[int]
    buffering: Buffering | None
    packs: PackTerms | None


class Shortfall(TypedDict):
    needed_bytes: int
    unplaced_bytes: int
    nodes_needed: int | None


class PackStatistics(TypedDict):
    read_files: int
    read_bytes: int
    added_files: int
    added_bytes: int
    waiting_files: int


class CacheStatistics(TypedDict):
    reads: int
    bypasses: int
    read_bytes: int
    mapped_bytes: int
    overlays: int
    fetched_bytes: int
    first_hand_bytes: int
    small_files: list[tuple[int, int]]
    listings: int
    stats: int
    unpacked_reads: int
    unpacked_bytes: int
    outdated: list[int]
    packs: NotRequired[PackStatistics]


class BufferStatistics(TypedDict):
    buffered_files: int
    buffered_bytes: int
    straight_bytes: int
    changes: int
    drain_s: float
    waited_s: float


class NodeStatistics(TypedDict):
    host: str
    stage_s: float
    complete: bool
    cache: str | None
    cache_reason: str | None
    room_bytes: int
    staged_bytes: int
    reused_bytes: int
    shared_bytes: int
    served_bytes: int
    unserved_bytes: int
    bypassed_bytes: dict[str, int]
    submissions: int
    backlog_bytes: int
    local_reads: int
    remote_reads: int
    shared_reads: int
    waited_reads: int
    cold_reads: int
    unreachable: list[str]
    switches: dict[str, int]
    cached: NotRequired[CacheStatistics]
    buffer: NotRequired[BufferStatistics]


class GroupSummary(TypedDict):
    nodes: list[NodeStatistics]
    lost: list[str]


class NodeStatus(TypedDict):
    host: str
    is_lost: bool
    silent_s: float
    warnings: list[str]
    statistics: NodeStatistics | None


class RunLabel(TypedDict):
    job: str | None
    job_name: str | None
    folders: list[str]


class RunStatus(TypedDict):
    label: RunLabel
    phase: Literal["starting", "staging", "running", "ending"]
    elapsed_s: float
    node_count: int
    nodes: list[NodeStatus]
