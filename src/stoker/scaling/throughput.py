"""Turns what the ranks reported through `stoker.steps` into a point's figures."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.errors import StokerError

Event = dict[str, Any]


@dataclass(frozen=True)
class Span:
    samples: int = 0
    elapsed_s: float = 0.0
    wait_s: float = 0.0


def read(folder: Path, ranks: int) -> dict[str, Any]:
    paths = [folder / f"rank-{rank}.jsonl" for rank in range(ranks)]
    logs = [path.read_bytes().splitlines() for path in paths if path.exists()]
    if len(logs) < ranks:
        raise StokerError(f"only {len(logs)} of {ranks} ranks reported steps")
    return summarise([[json.loads(line) for line in log] for log in logs])


def summarise(ranks: Sequence[Sequence[Event]]) -> dict[str, Any]:
    first, later = zip(*map(_spans, ranks), strict=True)
    if not all(span.elapsed_s for span in first):
        raise StokerError("a rank made fewer than two steps in its first epoch")
    waiting = sum(span.wait_s for span in first) / sum(span.elapsed_s for span in first)
    notes = [{k: v for event in rank for k, v in event.get("notes", {}).items()} for rank in ranks]
    return {
        "samples_per_s": _rate(first),
        "later_samples_per_s": _rate(later),
        "utilization": 1 - waiting,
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
        )

    return span(True), span(False)


def _rate(spans: Sequence[Span]) -> float | None:
    slowest_s = max(span.elapsed_s for span in spans)
    return sum(span.samples for span in spans) / slowest_s if slowest_s else None
