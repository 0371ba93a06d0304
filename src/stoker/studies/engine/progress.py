"""A job's log, which says what it runs and how far it is."""

from __future__ import annotations

import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from typing import TextIO

from stoker.redaction import Redactor

# When the job began. Its other processes inherit this, and with it the log as their stderr.
_STARTED_AT = "STOKER_JOB_STARTED_AT"


def log(text: str) -> None:
    """Add a line with the time since the job's start to its log. Outside a job, do nothing."""
    if started_at := os.environ.get(_STARTED_AT):
        minutes, seconds = divmod(max(0, int(time.time() - float(started_at))), 60)
        line = f"[{minutes:3}:{seconds:02}] {Redactor().text(text)}\n"
        os.write(2, line.encode(errors="backslashreplace"))


@contextmanager
def logging_to(path: Path | None) -> Iterator[None]:
    """Start a job's log. Without a path, it goes to stderr."""
    os.environ[_STARTED_AT] = str(time.time())
    try:
        with _redirected(path) if path else nullcontext():
            yield
    finally:
        del os.environ[_STARTED_AT]


@contextmanager
def _redirected(path: Path) -> Iterator[None]:
    """Send the output of all programs to a new file. Stoker's notices go to the terminal too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")
    with (
        path.open("a", errors="backslashreplace") as file,
        os.fdopen(os.dup(1), "w") as stdout,
        os.fdopen(os.dup(2), "w", errors="backslashreplace") as stderr,
        redirect_stderr(_Tee(file, stderr)),
    ):
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)


class _Tee(io.StringIO):
    def __init__(self, *files: TextIO) -> None:
        super().__init__()
        self._files = files

    def write(self, text: str) -> int:
        for file in self._files:
            print(Redactor().text(text), end="", file=file, flush=True)
        return len(text)
