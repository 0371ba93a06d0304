"""Reports the steps of `model.fit`."""

from __future__ import annotations

from typing import Any

from stoker.runtime import steps
from stoker.runtime.keras.library import keras


class Steps(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports each step of `model.fit`.

    `samples` is this rank's batch size. Keras reads its input inside a step, so no wait shows.
    """

    def __init__(self, samples: int) -> None:
        super().__init__()
        self._samples = samples
        self._first_batch = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_batch = batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # With steps_per_execution, one call covers several batches.
        steps.step(self._samples * (batch - self._first_batch + 1))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        steps.end_epoch()
