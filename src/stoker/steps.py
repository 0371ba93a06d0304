"""Reports a training's steps and input waits, from inside the training process.

    from stoker import steps

    for epoch in range(epochs):
        for batch in steps.timed(loader, samples=64):
            train(batch)

Outside a measured point nothing is written. Needs only Python 3.9's standard library.
"""

from __future__ import annotations

import atexit
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

FOLDER_VARIABLE = "STOKER_STEPS"
_FLUSH_EVERY_S = 5.0

Batch = TypeVar("Batch")


def timed(batches: Iterable[Batch], samples: int | Callable[[Batch], int]) -> Iterator[Batch]:
    """Yield one epoch's batches, and report a step for each. `samples` is this rank's share."""
    asked = time.perf_counter()
    try:
        for batch in batches:
            wait_s = time.perf_counter() - asked
            yield batch
            step(samples(batch) if callable(samples) else samples, wait_s)
            asked = time.perf_counter()
    finally:
        end_epoch()


def step(samples: int, wait_s: float = 0.0) -> None:
    """Report a step that has just ended, and how long it waited for its input."""
    now = time.perf_counter()
    _log.add({"epoch": _log.epoch, "end_s": now, "samples": int(samples), "wait_s": float(wait_s)})


def end_epoch() -> None:
    _log.epoch += 1


def note(**figures: float | str) -> None:
    """Add figures, such as an accuracy, to the point's record."""
    _log.add({"notes": figures})


class _Log:
    """One JSON object a line. Writes are rare, since the folder is on the shared file system."""

    def __init__(self) -> None:
        self.epoch = 0
        self.pending: list[dict[str, Any]] = []
        self.flushed = time.monotonic()

    def add(self, event: dict[str, Any]) -> None:
        self.pending.append(event)
        if time.monotonic() - self.flushed > _FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        events, self.pending, self.flushed = self.pending, [], time.monotonic()
        if events and (folder := os.environ.get(FOLDER_VARIABLE)):
            with Path(folder, f"rank-{os.environ.get('RANK', '0')}.jsonl").open("a") as file:
                file.writelines(json.dumps(event, default=float) + "\n" for event in events)


_log = _Log()
atexit.register(_log.flush)
os.register_at_fork(after_in_child=lambda: _log.pending.clear())
