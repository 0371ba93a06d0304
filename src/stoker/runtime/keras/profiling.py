"""A Keras callback that records I/O over a range of batches."""

from __future__ import annotations

import importlib
import sys
import time
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.files import make_private_folder
from stoker.runtime.keras.library import keras
from stoker.runtime.profile import library, recording
from stoker.runtime.profile.windows import Window

_CLOCK_READINGS = 10


class Profile(keras.callbacks.Callback):  # type: ignore[misc]
    """Records `batches`, first and last included, counted from 1 over all epochs.

    The range is one window, or one for each `every` batches. `windows` holds their statistics.
    `tensorflow_trace` also runs TensorFlow's profiler, whose trace joins the timeline.
    """

    def __init__(
        self,
        out: Path | str | None = None,
        batches: tuple[int, int] | None = None,
        *,
        every: int | None = None,
        trace: bool = False,
        tensorflow_trace: bool = False,
        under: Path | str | None = None,
    ) -> None:
        super().__init__()
        if batches is not None and not _is_range(batches):
            raise StokerError(f"batches is {batches!r}. Give (first, last), counted from 1.")
        if every is not None and every < 1:
            raise StokerError(f"every is {every!r}. Give a number of batches, 1 or more.")
        if out is None and (trace or tensorflow_trace):
            raise StokerError("a trace needs a place. Give Profile a folder.")
        self.windows: list[Window] = []
        self._out, self._under, self._every = out, under, every
        self._first, self._last = batches or (1, sys.maxsize)
        self._trace, self._tensorflow_trace = trace, tensorflow_trace
        self._done = self._done_before_epoch = 0
        self._opened_after: int | None = None
        self._is_profiling = False
        # The callback has no use for `logs`, so Keras need not copy them from the device.
        self._supports_tf_logs = True
        recording.attach()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._done_before_epoch = self._done

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._opened_after is None and self._first <= self._done + 1 <= self._last:
            if self._tensorflow_trace and not self._is_profiling:
                self._start_profiler()
            recording.start(self._out, trace=self._trace, under=self._under)
            self._opened_after = self._done

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._done = self._done_before_epoch + batch + 1
        if self._opened_after is None:
            return
        library.note_bare_step()
        if self._done >= self._last:
            self.on_train_end()
        elif self._every and self._done - self._opened_after >= self._every:
            self._close_window()

    def on_train_end(self, logs: Any = None) -> None:
        if self._opened_after is not None:
            self._close_window()
        if self._is_profiling:
            self._is_profiling = False
            _profiler().stop()

    def _close_window(self) -> None:
        self._opened_after = None
        self.windows.append(recording.stop(step=self._done))

    def _start_profiler(self) -> None:
        """Its trace counts time from its own start, so its first events hold the clock's time."""
        folder = Path(self._out or "").expanduser() / "tensorflow" / recording.process_name()
        make_private_folder(folder.parents[1])
        make_private_folder(folder.parent)
        _profiler().start(str(folder))
        self._is_profiling = True
        for _ in range(_CLOCK_READINGS):
            with _profiler().Trace(f"{recording.CLOCK_EVENT}{time.time_ns()}"):
                pass


def _profiler() -> Any:
    return importlib.import_module("tensorflow").profiler.experimental


def _is_range(batches: object) -> bool:
    is_pair = isinstance(batches, (tuple, list)) and [type(n) for n in batches] == [int, int]
    return is_pair and 1 <= batches[0] <= batches[1]  # type: ignore[index]
