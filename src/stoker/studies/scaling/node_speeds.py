"""The speed at which each node of a point could have trained, had it not waited for the others.

Ranks that exchange gradients all step at the pace of the slowest, so their own steps show nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from stoker.analysis.recorder.samples import Mark

Event = dict[str, Any]
# The first epoch is cut into so many parts, which are compared as runs are.
_PARTS = 5
# Ranks whose times differ by less than this share wait for each other.
_LOCKSTEP = 0.05
# The emulator notes how long each batch took to read.
READS_NOTE = "reads_s"


def from_steps(ranks: Sequence[Sequence[Event]], hosts: Sequence[str]) -> dict[str, list[float]]:
    """Return each node's samples a second, in each part. `hosts` names each rank's node."""
    firsts = [_first_epoch(events) for events in ranks]
    totals_s = [sum(step["took_s"] for step in steps) for steps in firsts]
    is_lockstep = min(totals_s) >= (1 - _LOCKSTEP) * max(totals_s)
    parts = _parts(min(map(len, firsts)))
    speeds = {host: [0.0] * len(parts) for host in hosts}
    for at, part in enumerate(parts):
        sums = [{k: sum(step[k] for step in steps[part]) for k in steps[0]} for steps in firsts]
        # The rank that the others wait for spends the least time outside its wait for input.
        compute_s = min(own["took_s"] - own["wait_s"] for own in sums)
        for host, own in zip(hosts, sums, strict=True):
            alone_s = compute_s + own["wait_s"] if is_lockstep else own["took_s"]
            if "read_s" in own:
                alone_s = max(compute_s, own["read_s"])
            speeds[host][at] += own["samples"] / alone_s if alone_s > 0 else 0
    return speeds


def from_opens(
    nodes: Mapping[str, Sequence[Mark]], end_s: float, files_per_sample: float
) -> dict[str, list[float]]:
    """The same from the files that each node opened until `end_s`, for a script without steps."""
    kept = {node: [m for m in marks if m.time_s <= end_s] for node, marks in nodes.items()}
    if min(map(len, kept.values()), default=0) <= _PARTS:
        return {}
    return {
        node: [
            (marks[part.stop].opens - marks[part.start].opens)
            / (marks[part.stop].time_s - marks[part.start].time_s)
            / files_per_sample
            for part in _parts(len(marks) - 1)
        ]
        for node, marks in kept.items()
    }


def _parts(count: int) -> list[slice]:
    cuts = sorted({count * number // _PARTS for number in range(_PARTS + 1)})
    return [slice(*ends) for ends in itertools.pairwise(cuts)]


def _first_epoch(events: Sequence[Event]) -> list[dict[str, float]]:
    """List its steps after the first, which pays for the start."""
    steps = [event for event in events if "samples" in event]
    steps = [step for step in steps if step["epoch"] == steps[0]["epoch"]]
    noted = " ".join(str(event.get("notes", {}).get(READS_NOTE, "")) for event in events).split()
    return [
        {"took_s": step["end_s"] - before["end_s"]}
        | {key: step[key] for key in ("wait_s", "samples")}
        | ({"read_s": float(noted[number])} if len(noted) == len(steps) else {})
        for number, (before, step) in enumerate(itertools.pairwise(steps), 1)
    ]
