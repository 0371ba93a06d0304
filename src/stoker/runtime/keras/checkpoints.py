"""Checkpoints `model.fit` through the burst buffer, and resumes it."""

from __future__ import annotations

import os
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.files import read_versioned, write_versioned
from stoker.runtime.checkpoint import job
from stoker.runtime.checkpoint.checkpoints import Checkpoints
from stoker.runtime.keras import fits, weights
from stoker.runtime.keras.library import IS_KERAS_3, keras

FORMAT_VERSION = 2
_PROGRESS = "progress.json"
# As `stop_training`, it ends the epoch, and can be told from another callback's True.
_END_OF_EPOCH = object()


@dataclass
class Progress:
    step: int = 0
    # Where the training goes on.
    epoch: int = 0
    batch: int = 0
    best: float | None = None
    # The `epochs` of a fit that ended before them, as by EarlyStopping.
    ended_short_of: int = 0

    def maybe_load_initial_counters_from_ckpt(self, _: Any, first_epoch: int, mode: Any) -> Any:
        """Keras 2's `fit` asks this of `model._training_state`, as for BackupAndRestore."""
        return max((self.epoch, self.batch), (first_epoch, 0))


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """Restores the model, the optimizer and the step when `fit` begins, and saves as it runs.

    It saves every `every_steps`, or else after each epoch. The epoch with the best `monitor` is
    pinned as "best". When the job is ending it saves, drains and exits with status 75. With
    Horovod, give it to every rank. Other options are those of `stoker.checkpoint.Checkpoints`.

    A script's fits in one folder are numbered, and each resumes only its own checkpoints.

    Each fit has its own `keep` checkpoints and its own best, which `mode` says is the "min" or the
    "max". One that had ended gets its last weights back and trains no more, so its history is
    empty. The input's position, random state, running metrics and other callbacks are not restored.
    Keras 3 needs a model that is already built, and cannot resume a checkpoint of Keras 2.
    """

    def __init__(
        self,
        shared: str | os.PathLike[str] | None = None,
        local: str | os.PathLike[str] | None = None,
        *,
        every_steps: int | None = None,
        monitor: str | None = None,
        mode: str = "min",
        **options: Any,
    ) -> None:
        super().__init__()
        if every_steps is not None and every_steps < 1:
            raise StokerError(f"every_steps is {every_steps}. Give 1 or more.")
        if mode not in ("min", "max"):
            raise StokerError(f'mode is {mode!r}. Give "min" or "max".')
        horovod = sys.modules.get("horovod.tensorflow")
        if horovod and horovod.is_initialized() and horovod.size() > 1:
            options.setdefault("allgather", horovod.allgather_object)
        self.checkpoints = Checkpoints(shared, local, **options)
        self.progress = Progress()
        self._allgather = options.get("allgather")
        self._every_steps, self._monitor = every_steps, monitor
        self._sign = 1 if mode == "min" else -1
        self._fit: fits.Fit | None = None
        self._is_restored = False
        self._first_batch = self._skipped_batches = 0
        self._saved = Progress()

    def restore(self, model: Any) -> int:
        """Return the steps done. Call it before `fit` if the input must skip that many batches."""
        self._restore(model)
        return self.progress.step

    def _restore(self, model: Any) -> fits.Fit:
        is_same_model = self._fit is not None and self._fit.model() is model
        if self._fit and self._is_restored and is_same_model:
            return self._fit
        # A further stage of one model goes on counting its steps, and must beat its best.
        before = self.progress if is_same_model else Progress()
        self.progress = Progress(step=before.step, best=before.best)
        self._fit = fit = fits.begin(self.checkpoints.shared, model)
        if found := self.checkpoints.begin_fit(fit.number):
            self.progress = _read_progress(found.folder / _PROGRESS)
            weights.load(model, found.folder)
            if self.checkpoints.saves_here:
                which = f" of fit {fit.number}" if fit.number > 1 else ""
                job.log(f"resuming from step {found.step}{which}.")
        self._saved, self._is_restored = replace(self.progress), True
        return fit

    def on_train_begin(self, logs: Any = None) -> None:
        fit, self._is_restored = self._restore(self.model), False
        epochs = self.params.get("epochs") or 0
        if self.progress.ended_short_of >= epochs and self.checkpoints.last_fit() > fit.number:
            # The script went on from here, so this fit has no more to do.
            self.progress.epoch, self.progress.batch = epochs, 0
            self._saved = replace(self.progress)
        if self.progress.epoch >= epochs > 0 and self.checkpoints.saves_here:
            job.log(
                f"fit {fit.number} had already ended, so it trains no more. To train a new model, "
                f"give another folder than {self.checkpoints.shared}."
            )
        # Also in a fit with nothing to do, so that SIGTERM waits for a later one's save.
        self._between_steps(is_due=False)
        if IS_KERAS_3:
            # It can start at an epoch but not at a batch, so the first epoch is ended early.
            self.model._initial_epoch = self.progress.epoch
        else:
            self.model._training_state = self.progress

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        is_resumed = IS_KERAS_3 and epoch == self.progress.epoch
        self._skipped_batches = self.progress.batch if is_resumed else 0
        self.progress.epoch, self.progress.ended_short_of = epoch, 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_batch = batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.progress.step += batch - self._first_batch + 1
        self.progress.batch = self._skipped_batches + batch + 1
        # After an epoch's last batch come its validation and other callbacks, which must not be lost.
        if self.progress.batch < (self.params.get("steps") or sys.maxsize):
            self._between_steps(self._is_due())
        elif self._skipped_batches:
            self.model.stop_training = self.model.stop_training or _END_OF_EPOCH

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.model.stop_training is _END_OF_EPOCH:
            self.model.stop_training = False
        self.progress.epoch, self.progress.batch = epoch + 1, 0
        if self._is_best(logs or {}):
            self._save(pin="best")
        is_last = epoch + 1 == self.params.get("epochs")
        if not is_last:
            self._between_steps(self._every_steps is None or self._is_due())

    def on_train_end(self, logs: Any = None) -> None:
        setattr(self.model, "_initial_epoch" if IS_KERAS_3 else "_training_state", None)
        if self.progress.epoch < (epochs := self.params.get("epochs") or 0):
            self.progress.ended_short_of = epochs
        self._save()
        self.checkpoints.wait()
        if self._fit:
            self._fit.has_ended = True

    def _is_due(self) -> bool:
        every = self._every_steps
        return every is not None and self.progress.step // every > self._saved.step // every

    def _is_best(self, logs: dict[str, Any]) -> bool:
        if self._monitor is None:
            return False
        values = [float(logs[self._monitor]) if self._monitor in logs else None]
        # Rank 0 decides, so that all save the same checkpoints.
        value = (self._allgather(values[0]) if self._allgather else values)[0]
        if value is None:
            job.log(f"warning: this epoch has no {self._monitor}, only: {', '.join(logs)}.")
            return False
        best = self._sign * float("inf") if self.progress.best is None else self.progress.best
        if is_best := self._sign * value < self._sign * best:
            self.progress.best = value
        return bool(is_best)

    def _between_steps(self, is_due: bool) -> None:
        must_stop = self.checkpoints.should_stop()
        if is_due or must_stop:
            self._save()
        if must_stop:
            self.checkpoints.close()
            if self._fit:
                self._fit.was_stopped = True
            if self._allgather:
                # srun kills every rank once one has exited with such a status.
                self._allgather(None)
            sys.exit(job.STOPPED_EARLY)

    def _save(self, pin: str | None = None) -> None:
        if self.progress == self._saved:
            return
        if self.checkpoints.saves_here:
            with self.checkpoints.save(self.progress.step, pin=pin) as folder:
                weights.save(self.model, folder)
                write_versioned(folder / _PROGRESS, FORMAT_VERSION, asdict(self.progress))
        self._saved = replace(self.progress)


def _read_progress(path: Path) -> Progress:
    if not path.exists():
        raise StokerError(f"this callback did not save {path.parent}. Give it another folder.")
    return read_versioned(path, FORMAT_VERSION, Progress, "Move its checkpoint away.")
