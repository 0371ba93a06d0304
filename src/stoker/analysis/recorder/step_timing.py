"""Turns on the timing of unchanged PyTorch and Keras scripts, wherever the recorder is loaded."""

from stoker.store.mounts import PYTHON_HOOKS


def variables(is_on: bool) -> dict[str, str]:
    return (PYTHON_HOOKS if is_on else {}) | {"STOKER_STEP_TIMING": "1" if is_on else ""}
