"""The Keras that the training uses: Keras 3 with any backend, or TensorFlow's Keras 2."""

import importlib
import os
from typing import Any


def _load() -> Any:
    is_legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    return (
        importlib.import_module("tensorflow").keras
        if is_legacy
        else importlib.import_module("keras")
    )


keras = _load()
IS_KERAS_3 = hasattr(keras, "ops")
