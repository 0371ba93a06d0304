"""What users are told on stderr, and how a failure reaches the process that started this one."""

import contextlib
import os
import sys
import time
from pathlib import Path

# Names a folder in which a supervised program leaves the cause of its failure.
FAILURE_FOLDER = "STOKER_FAILURE_FOLDER"
FAILURE_SUFFIX = ".failure"


class StokerError(Exception):
    """A failure that the user can mend. Its message is one line with the cause and the remedy."""


def describe_os_error(error: OSError) -> str:
    """Put a failed system call in the form of a StokerError's message."""
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror}. Check the path, its permissions and the free space."


def notice(message: str) -> None:
    """A log on a full disk, or a closed pipe, loses the message but must not stop the job."""
    with contextlib.suppress(OSError):
        print(f"stoker: {message}", file=sys.stderr, flush=True)


def report_failure(message: str) -> None:
    """Tell the user why this process is about to fail, and its supervisor too if it has one."""
    notice(message)
    if folder := os.environ.get(FAILURE_FOLDER):
        path = Path(folder, f"{time.time_ns()}-{os.urandom(4).hex()}{FAILURE_SUFFIX}")
        with contextlib.suppress(OSError):
            path.write_bytes(message.encode(errors="backslashreplace"))
