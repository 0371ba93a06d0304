"""Turns the ranks' steps, reported through `stoker.steps` or timed by Stoker, into figures."""

from __future__ import annotations

import collections
import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.runtime.steps import TIMED_PREFIX
from stoker.studies.scaling import node_speeds

Event = dict[str, Any]


@dataclass(frozen=True)
class Span:
    samples: int = 0
    elapsed_s: float = 0.0
    wait_s: float = 0.0
    # Each step, without its wait.
    work_s: Sequence[float] = ()


def has_steps(folder: Path) -> bool:
    first = folder / "rank-0.jsonl"
    return first.exists() and b'"samples"' in first.read_bytes()


def has_any_steps(folder: Path) -> bool:
    return has_steps(folder) or any(folder.glob(f"{TIMED_PREFIX}*.jsonl"))


def read_timed(folder: Path, ranks: int, stopped: bool) -> dict[str, Any] | None:
    """Return the figures of each rank's training loader, or None unless all ranks had one."""
    paths = sorted(folder.glob(f"{TIMED_PREFIX}*.jsonl"))
    logs = [list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) for path in paths]
    chosen = dict(zip(paths, map(_of_longest_loader, logs), strict=True))
    events = {path: log for path, log in chosen.items() if any("samples" in one for one in log)}
    if len(events) != ranks:
        return None
    hosts = [path.stem.removeprefix(TIMED_PREFIX).rpartition("-")[0] for path in events]
    try:
        return _figures(list(events.values()), stopped, hosts)
    except StokerError:
        return None


def _of_longest_loader(log: Sequence[Event]) -> list[Event]:
    """Leave out the steps of other loaders, such as a validation's."""
    spent_s: dict[str, float] = collections.defaultdict(float)
    for a, b in itertools.pairwise(event for event in log if "loader" in event):
        spent_s[b["loader"]] += (b["end_s"] - a["end_s"]) * (a["epoch"] == b["epoch"])
    longest = max(spent_s, key=spent_s.__getitem__, default=None)
    return [event for event in log if event.get("loader", longest) == longest]


def read(
    folder: Path, ranks: int, stopped: bool = False, hosts: Sequence[str] = ("",)
) -> dict[str, Any]:
    """Return the figures of the steps that the ranks reported. They fill `hosts` one by one."""
    paths = [folder / f"rank-{rank}.jsonl" for rank in range(ranks)]
    # A rank that was stopped may have written part of a line.
    logs = [path.read_bytes().split(b"\n")[:-1] for path in paths if path.exists()]
    if len(logs) < ranks:
        raise StokerError(f"only {len(logs)} of {ranks} ranks reported steps")
    try:
        events = [[json.loads(line) for line in log] for log in logs]
    except ValueError:
        raise StokerError("two processes reported steps as one rank. Give each its RANK.") from None
    return _figures(events, stopped, [hosts[rank * len(hosts) // ranks] for rank in range(ranks)])


def _figures(
    ranks: Sequence[Sequence[Event]], stopped: bool, hosts: Sequence[str]
) -> dict[str, Any]:
    ranks = _common_steps(ranks) if stopped else ranks
    figures = summarise(ranks)
    for notes in figures["notes"]:
        notes.pop(node_speeds.READS_NOTE, None)
    return figures | {"node_speeds": node_speeds.from_steps(ranks, hosts)}


def _common_steps(ranks: Sequence[Sequence[Event]]) -> list[list[Event]]:
    """Stopped ranks lose different numbers of steps, which would understate their speed."""
    steps = [[event for event in rank if "samples" in event] for rank in ranks]
    count = min(map(len, steps))
    notes = [[event for event in rank if "notes" in event] for rank in ranks]
    return [own[:count] + noted for own, noted in zip(steps, notes, strict=True)]


def summarise(ranks: Sequence[Sequence[Event]]) -> dict[str, Any]:
    first, later = zip(*map(_spans, ranks), strict=True)
    if not all(span.elapsed_s for span in first):
        raise StokerError("a rank made fewer than two steps in its first epoch. Raise `duration`.")
    steps = [[event for event in rank if "samples" in event] for rank in ranks]
    notes = [{k: v for event in rank for k, v in event.get("notes", {}).items()} for rank in ranks]
    samples = sum(step["samples"] for own in steps for step in own)
    in_first = (
        step["samples"] for own in steps for step in own if step["epoch"] == own[0]["epoch"]
    )
    # Only the start of a later epoch shows that the first was whole.
    whole: dict[str, Any] = {}
    if all(span.samples for span in later):
        whole = {"epoch_samples": sum(in_first)}
    return whole | {
        "throughput": "steps",
        "samples_per_s": _rate(first),
        "later_samples_per_s": _rate(later),
        "utilization": _utilization(first),
        "later_utilization": _utilization(later),
        "timed_s": max(span.elapsed_s for span in first),
        "stepping_s": max(own[-1]["end_s"] - own[0]["end_s"] for own in steps),
        "later_timed_s": max(span.elapsed_s for span in later),
        "samples": samples,
        "step_samples": samples / max(map(len, steps)),
        "wait_s": sum(step["wait_s"] for own in steps for step in own) / len(steps),
        "step_ms": 1000 * statistics.median(s for span in first + later for s in span.work_s),
        "notes": notes,
    }


def _spans(events: Sequence[Event]) -> tuple[Span, Span]:
    """The first epoch and the rest. An epoch's first step pays for start-up, and is left out."""
    steps = [event for event in events if "samples" in event]
    pairs = [(a, b) for a, b in itertools.pairwise(steps) if a["epoch"] == b["epoch"]]

    def span(is_first: bool) -> Span:
        chosen = [(a, b) for a, b in pairs if (b["epoch"] == steps[0]["epoch"]) == is_first]
        return Span(
            samples=sum(b["samples"] for _, b in chosen),
            elapsed_s=sum(b["end_s"] - a["end_s"] for a, b in chosen),
            wait_s=sum(b["wait_s"] for _, b in chosen),
            work_s=[b["end_s"] - a["end_s"] - b["wait_s"] for a, b in chosen],
        )

    return span(True), span(False)


def _utilization(spans: Sequence[Span]) -> float | None:
    elapsed_s = sum(span.elapsed_s for span in spans)
    return 1 - sum(span.wait_s for span in spans) / elapsed_s if elapsed_s else None


def _rate(spans: Sequence[Span]) -> float | None:
    slowest_s = max(span.elapsed_s for span in spans)
    return sum(span.samples for span in spans) / slowest_s if slowest_s else None
