"""What a run staged and read, from its agents' reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

FORMAT_VERSION = 1
READ_KINDS = ("local_reads", "remote_reads", "shared_reads")


def coldest_claim(states: Iterable[str | None]) -> str:
    """A job's cache is cold only if every node's is."""
    found = set(states)
    return "warm" if "warm" in found else "cold" if found == {"cold"} else "unverified"


def reads(node: dict[str, Any]) -> int:
    return sum(node[kind] for kind in READ_KINDS)


def combine(nodes: Sequence[dict[str, Any]], expected: int) -> dict[str, Any]:
    silent = [None] * (expected - len(nodes))
    return {
        "format_version": FORMAT_VERSION,
        "cache": coldest_claim([*(node["cache"] for node in nodes), *silent]),
        "stage_s": max((node["stage_s"] for node in nodes), default=0.0),
        "reads": sum(map(reads, nodes)),
        "nodes": sorted(nodes, key=lambda node: (len(node["host"]), node["host"])),
    }
