"""Turns on the timing of unchanged PyTorch and Keras scripts, wherever the recorder is loaded."""

from stoker.store.mounts import IN_PROCESS_PACKAGE


def variables(is_on: bool) -> dict[str, str]:
    """native/recorder/libc/start.c reads the result."""
    return {"STOKER_SITECUSTOMIZE": str(IN_PROCESS_PACKAGE / "python-startup") if is_on else ""}
