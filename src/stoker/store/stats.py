"""What a run staged and read, from its agents' reports, as figures and in words."""

from collections.abc import Iterable, Sequence
from typing import Any

from stoker.quantities import counted, format_size
from stoker.store.messages import BufferStatistics, Hello, NodeStatistics, Shortfall

FORMAT_VERSION = 1
READ_KINDS = ("local", "remote", "shared")

Fields = dict[str, Any]


def coldest_claim(states: Iterable[str | None]) -> str:
    """A job's cache is cold only if every node's is."""
    found = set(states)
    return "warm" if "warm" in found else "cold" if found == {"cold"} else "unverified"


def reads(node: NodeStatistics) -> int:
    return node["local_reads"] + node["remote_reads"] + node["shared_reads"]


def is_used(node: NodeStatistics) -> bool:
    return bool(
        reads(node) or node["submissions"] or ("buffer" in node and node["buffer"]["changes"])
    )


def combine(
    nodes: Sequence[NodeStatistics], lost_hosts: Iterable[str], launch_s: float, start_s: float
) -> Fields:
    """Make the contents of `--stats`. Each node's `stage_s` began `launch_s` into the run."""
    lost = sorted(lost_hosts)
    buffers = [node["buffer"] for node in nodes if "buffer" in node]
    return {
        "format_version": FORMAT_VERSION,
        "cache": coldest_claim([*(node["cache"] for node in nodes), *(None for _ in lost)]),
        "start_s": start_s,
        "stage_s": launch_s + max((node["stage_s"] for node in nodes), default=0),
        "complete": not lost and all(node["complete"] for node in nodes),
        "reads": sum(map(reads, nodes)),
        "nodes": sorted(nodes, key=lambda node: (len(node["host"]), node["host"])),
        "lost_hosts": lost,
    } | ({"buffer": _buffer_totals(buffers)} if buffers else {})


def _buffer_totals(nodes: Sequence[BufferStatistics]) -> Fields:
    """The nodes drain side by side, so the slowest gives the stall that the job would have had."""
    return {
        "buffered_files": sum(node["buffered_files"] for node in nodes),
        "buffered_bytes": sum(node["buffered_bytes"] for node in nodes),
        "straight_bytes": sum(node["straight_bytes"] for node in nodes),
        "changes": sum(node["changes"] for node in nodes),
        "avoided_stall_s": max(
            0, max(it["drain_s"] for it in nodes) - max(it["waited_s"] for it in nodes)
        ),
    }


def summary(totals: Fields) -> str:
    def total(key: str) -> int:
        return sum(node[key] for node in totals["nodes"])

    reused = f" ({format_size(total('reused_bytes'))} reused)" if total("reused_bytes") else ""
    shares = (f"{total(f'{kind}_reads') / totals['reads']:.0%} {kind}" for kind in READ_KINDS)
    waited = f" {total('waited_reads'):,} waited for staging." if total("waited_reads") else ""
    return (
        f"staged {format_size(total('staged_bytes'))}{reused} on "
        f"{counted(len(totals['nodes']), 'node')} in {totals['stage_s']:.2f} s; "
        f"{counted(totals['reads'], 'read')}"
        + (f": {', '.join(shares)}.{waited}" if totals["reads"] else ".")
    )


def headroom(hellos: Sequence[Hello]) -> str:
    least = min(hellos, key=lambda hello: hello["room_bytes"])
    return f"staging may use {format_size(least['room_bytes'])} a node, {least['room_rule']}."


def shortfall(hellos: Sequence[Hello], account: Shortfall) -> str:
    offered = format_size(sum(hello["room_bytes"] for hello in hellos))
    count = account["nodes_needed"]
    remedy = f"Use {count:,} nodes" if count else "Give staging more room"
    return (
        f"warning: staging needs {format_size(account['needed_bytes'])}, but has {offered} on "
        f"{counted(len(hellos), 'node')}. {format_size(account['unplaced_bytes'])} will be read "
        f"from the shared file system. {remedy} to avoid that."
    )
