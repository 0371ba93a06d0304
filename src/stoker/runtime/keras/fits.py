"""Numbers a script's calls of `fit`, so that after a restart each finds its own checkpoints."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Fit:
    number: int
    # Weak, so that the model of a finished fold can be freed.
    model: Callable[[], Any]
    optimizer_id: int
    has_ended: bool = False
    # By the end of the job.
    was_stopped: bool = False

    def goes_on_with(self, model: Any) -> bool:
        """After an exception, another model is the next trial, and the same one is a retry."""
        is_same = self.model() is model and self.optimizer_id == _optimizer_id(model)
        return self.was_stopped or (is_same and not self.has_ended)


_last_in_folder: dict[Path, Fit] = {}


def begin(shared: Path, model: Any) -> Fit:
    last = _last_in_folder.get(folder := shared.resolve())
    number = last.number + (not last.goes_on_with(model)) if last else 1
    _last_in_folder[folder] = Fit(number, weakref.ref(model), _optimizer_id(model))
    return _last_in_folder[folder]


def _optimizer_id(model: Any) -> int:
    return id(getattr(model, "optimizer", None))
