"""Saves and loads the variables of a model and of its optimizer."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.runtime.keras.library import IS_KERAS_3

_KERAS_2_PREFIX, _KERAS_3_FILE = "variables", "variables.weights.h5"


def save(model: Any, folder: Path) -> None:
    if IS_KERAS_3:
        _built(model).save_weights(folder / _KERAS_3_FILE)
    else:
        _tracked(model).write(str(folder / _KERAS_2_PREFIX))


def load(model: Any, folder: Path) -> None:
    if (folder / _KERAS_3_FILE).exists() != IS_KERAS_3:
        raise StokerError(
            f"Keras {2 if IS_KERAS_3 else 3} saved {folder}. Resume with that, or use another folder."
        )
    if IS_KERAS_3:
        _built(model).load_weights(folder / _KERAS_3_FILE)
    else:
        # Variables that do not exist yet, such as an optimizer's, are filled as they are made.
        status = _tracked(model).read(str(folder / _KERAS_2_PREFIX))
        status.expect_partial().assert_existing_objects_matched()


def _optimizer(model: Any) -> Any:
    if getattr(model, "optimizer", None) is None:
        raise StokerError("the model has no optimizer to restore. Call model.compile first.")
    return model.optimizer


def _tracked(model: Any) -> Any:
    tf = importlib.import_module("tensorflow")
    return tf.train.Checkpoint(model=model, optimizer=_optimizer(model))


def _built(model: Any) -> Any:
    if not model.built:
        raise StokerError("the model has no variables yet. Start it with keras.Input, or call it.")
    if not _optimizer(model).built:
        model.optimizer.build(model.trainable_variables)
    return model
