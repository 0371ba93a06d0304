"""The log of steps and input waits behind `stoker.steps`."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from stoker.runtime.profile import library

FOLDER_VARIABLE = "STOKER_STEPS"
# Starts the name of a log whose steps Stoker timed itself.
TIMED_PREFIX = "timed-"
_FLUSH_EVERY_S = 5.0
# A point that is stopped loses what was not written: at most this share of its time.
_UNWRITTEN_SHARE = 0.05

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
    library.note_step(samples, wait_s)
    figures = {"end_s": now, "samples": int(samples), "wait_s": float(wait_s)}
    _log.add_step({"epoch": _log.epoch, **figures})


def end_epoch() -> None:
    _log.epoch += 1


def note(**figures: float | str) -> None:
    """Add figures, such as an accuracy, to the point's record."""
    _log.add({"notes": figures})


def lone_ranks_message(joined: int, launched: int) -> str:
    return (
        f"MPI joined {joined} of {launched} ranks. Set the site's `mpi` to a value from "
        "`srun --mpi=list` that the training's MPI supports."
    )


def _joined_ranks() -> dict[str, int]:
    """Return the size of the job as its framework sees it, if the training has started one."""
    frameworks = (sys.modules.get(f"horovod.{name}") for name in ("tensorflow", "torch"))
    for horovod in filter(None, frameworks):
        if horovod.is_initialized():
            return {"joined_ranks": horovod.size()}
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return {"joined_ranks": torch.get_world_size()}
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        return {"joined_ranks": mpi.COMM_WORLD.size}
    return {}


class Log:
    """Logs steps as JSON lines. Writes are rare, since the folder is on the shared file system."""

    def __init__(self, file_name: Callable[[], str]) -> None:
        self.epoch = 0
        self._file_name = file_name
        self._pending: list[dict[str, Any]] = []
        self._flushed = time.monotonic()
        self._first_step: float | None = None
        atexit.register(self.flush)
        os.register_at_fork(after_in_child=lambda: self._pending.clear())

    def add_step(self, step: dict[str, Any]) -> None:
        if self._first_step is None:
            self._first_step = time.monotonic()
            if joined := _joined_ranks():
                self._pending.append({"notes": joined})
        self.add(step)

    def add(self, event: dict[str, Any]) -> None:
        self._pending.append(event)
        now = time.monotonic()
        running_s = now - (self._first_step or 0)
        if now - self._flushed > min(_FLUSH_EVERY_S, _UNWRITTEN_SHARE * running_s):
            self.flush()

    def flush(self) -> None:
        events, self._pending, self._flushed = self._pending, [], time.monotonic()
        if events and (folder := os.environ.get(FOLDER_VARIABLE)):
            with Path(folder, self._file_name()).open("a") as file:
                file.writelines(json.dumps(event, default=float) + "\n" for event in events)


_log = Log(lambda: f"rank-{os.environ.get('RANK', '0')}.jsonl")
