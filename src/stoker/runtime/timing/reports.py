"""Reports a training's imports, waits and saves to the recorder, and its steps to a sweep."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from stoker.errors import notice
from stoker.runtime import steps
from stoker.runtime.profile import library
from stoker.runtime.profile.phases import Phase

Function = TypeVar("Function", bound=Callable[..., Any])
NO_BATCH = object()

_numbers = itertools.count()
_log = steps.Log(lambda: f"{steps.TIMED_PREFIX}{os.uname().nodename}-{os.getpid()}.jsonl")


class _State:
    has_failed = False
    # A loader inside another, as PyTorch's is inside Keras's, must not count twice.
    is_waiting = False


def guarded(function: Function) -> Function:
    """Make a function of Stoker's return None if it fails, and end all timing with one warning."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if _State.has_failed:
            return None
        try:
            return function(*arguments)
        except Exception as error:  # noqa: BLE001 - the training must go on
            _State.has_failed = True
            notice(f"warning: steps are no longer timed: {error!r}. The job goes on.")
            return None

    return cast(Function, call)


def is_watched() -> bool:
    """Whether a wait here would hold the training up, and is not being timed already."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and not (_State.is_waiting or _State.has_failed)


class Pass:
    """One pass over a loader, such as an epoch or a validation.

    `loader` is the same text for each pass over the same data.
    """

    def __init__(
        self, loader: str, is_training: bool, workers: int = 0, batch_size: int | None = None
    ) -> None:
        self._loader, self._workers, self._batch_size = loader, workers, batch_size
        self._is_training, self._number = is_training, next(_numbers)
        self._batches = 0
        self._shows_samples = True
        self._first_step: dict[str, Any] = {}

    def timed(self, fetch: Callable[[], Any], *, is_batch: bool = True) -> Any:
        """Return what `fetch` does, and report the wait for it."""
        if not is_watched():
            return fetch()
        batch, asked_ns, _State.is_waiting = NO_BATCH, time.time_ns(), True
        try:
            batch = fetch()
            return batch
        finally:
            _State.is_waiting = False
            self._fetched(asked_ns, batch if is_batch else NO_BATCH)

    @guarded
    def _fetched(self, asked_ns: int, batch: object) -> None:
        self.waited(asked_ns, 0 if batch is NO_BATCH else self._samples(batch))

    def _samples(self, batch: object) -> int:
        """Count by the batch's own length, unless the first one shows that to be something else."""
        length = batch_length(batch)
        if not self._batches and self._batch_size:
            self._shows_samples = length == self._batch_size
        return (length if self._shows_samples else None) or self._batch_size or 1

    @guarded
    def waited(self, asked_ns: int, samples: int) -> None:
        """Report a wait that ends now. With no samples, it was for the pass to start or end."""
        now_ns = time.time_ns()
        kind = Phase.TRAINING_INPUT if self._is_training else Phase.EVALUATION_INPUT
        library.note_phase(kind, asked_ns, now_ns, self._number, samples, self._workers)
        self._batches += samples > 0
        if self._is_training and os.environ.get(steps.FOLDER_VARIABLE):
            self._log_step(samples, (now_ns - asked_ns) / 1e9)

    def _log_step(self, samples: int, wait_s: float) -> None:
        """A pass of one batch only looks at the data, so the first step waits for the second."""
        step: dict[str, Any] = {"loader": self._loader, "epoch": self._number}
        step |= {"end_s": time.perf_counter(), "samples": samples, "wait_s": wait_s}
        if not samples:
            # A forked rank ends without running its exit handlers.
            _log.flush()
        elif self._batches == 1:
            self._first_step = step
        else:
            if self._batches == 2:
                _log.add_step(self._first_step)
            _log.add_step(step)


def batch_length(batch: object) -> int | None:
    """Return the length of the first array in a batch, however that is nested."""
    if (shape := getattr(batch, "shape", None)) is not None:
        return int(shape[0]) if len(shape) and shape[0] is not None else None
    parts = batch.values() if isinstance(batch, Mapping) else batch
    if not isinstance(batch, (Mapping, list, tuple)):
        return None
    return next(filter(None, map(batch_length, cast("list[object]", parts))), None)


def imported(duration_ns: int) -> None:
    now_ns = time.time_ns()
    library.note_phase(Phase.IMPORT, now_ns - duration_ns, now_ns)


def timed_save(save: Function) -> Function:
    """Wrap a framework's function that saves. It also serialises, which no write call shows."""

    @functools.wraps(save)
    def call(*arguments: Any, **options: Any) -> Any:
        start_ns = time.time_ns()
        try:
            return save(*arguments, **options)
        finally:
            _saved(start_ns)

    return cast(Function, call)


@guarded
def _saved(start_ns: int) -> None:
    if is_watched():
        library.note_phase(Phase.SAVE, start_ns, time.time_ns())
