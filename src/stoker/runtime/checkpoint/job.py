"""Passes events between a training and the batch script around it, as files in one folder."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from stoker.errors import notice
from stoker.runtime.checkpoint import trees

SHARED_VARIABLE = "STOKER_CHECKPOINTS"
FOLDER_VARIABLE = "STOKER_JOB_FOLDER"
LEAD_VARIABLE = "STOKER_LEAD_S"

# From the batch script: the job is about to end.
STOP = "stop"
# From the training: it stopped early, made a durable checkpoint, or could not drain.
STOPPED, DURABLE, FAILED = "stopped", "durable", "failed"
# From the buffer, after STOP: a save is now durable before it returns.
WRITING_THROUGH = "writing-through"
# From the batch script, and the buffer's answer once the training is between two saves.
PAUSE_WANTED, PAUSED = "pause-wanted", "paused"

# The exit status of a training that has more to do: EX_TEMPFAIL.
STOPPED_EARLY = 75


def post_event(event: str) -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        with contextlib.suppress(OSError):
            Path(folder, event).touch()


def events() -> list[str]:
    with contextlib.suppress(OSError):
        if folder := os.environ.get(FOLDER_VARIABLE):
            return trees.names_in(Path(folder))
    return []


def log(message: str) -> None:
    """Print a notice if possible: a drain goes on when the job's log is gone or its disk full."""
    with contextlib.suppress(OSError):
        notice(message)


def warn_if_over_lead(seconds: float) -> bool:
    """Warn if a last checkpoint that took this long would not be durable in time."""
    lead_s = float(os.environ.get(LEAD_VARIABLE) or "inf")
    if seconds > lead_s:
        log(
            f"warning: saving and draining took {seconds:.1f} s, but Slurm's signal comes "
            f"{lead_s:g} s before the time limit. Use --signal=B:USR1@{int(2 * seconds) + 30}."
        )
    return seconds > lead_s
