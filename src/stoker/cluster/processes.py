"""Runs the programs that a job needs, and turns the failure of one into an error with its cause.

Stoker's own programs leave their cause in a file, on whichever node they run. Of any other program
only the exit status is known, and the error quotes a line of its output.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stoker.cluster.slurm.submission import for_command
from stoker.cluster.supervisor import Child
from stoker.errors import FAILURE_FOLDER, FAILURE_SUFFIX, StokerError
from stoker.redaction import Redactor

Environment = Mapping[str, object] | None

_KEPT_LINES = 2000
_LONGEST_LINE_BYTES = 1 << 16
_LONGEST_QUOTE = 200
# A daemon that the program started may hold its stderr open for ever.
_RELAY_LIMIT_S = 2
# Only the choice of the line to quote depends on these.
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill|out of memory|OOM when allocating", re.IGNORECASE)
_ERROR = re.compile(r"\w(Error|Exception): |not found$|No such file|error: ")
_LAUNCHERS = ("srun: ", "slurmstepd", "stoker: ")


class Program(Child):
    """A program that is spoken to in lines. Its stderr goes on to ours, without any secret."""

    def __init__(
        self, argv: Sequence[object], environment: Environment, folder: Path, captures: bool
    ) -> None:
        added = {name: str(value) for name, value in (environment or {}).items()}
        super().__init__(
            argv,
            for_command(os.environ | added | {FAILURE_FOLDER: str(folder)}),
            stdin=subprocess.PIPE if captures else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if captures else subprocess.STDOUT,
        )
        self.folder = folder
        """For files that the program leaves for its caller. In a job, every node sees it."""
        self._captures, self._redactor = captures, Redactor(os.environ | added)
        self._diagnostics: deque[str] = deque(maxlen=_KEPT_LINES)
        self._relay = threading.Thread(target=self._relay_diagnostics, daemon=True)
        self._relay.start()

    def lines(self) -> Iterator[str]:
        assert self.process.stdout
        return (line.decode(errors="replace") for line in self.process.stdout)

    def tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{line}\n".encode())
            self.process.stdin.flush()

    def finish(self) -> str:
        """Wait for the end, and return the rest of stdout. A failure raises its cause."""
        output = ""
        if self._captures:
            assert self.process.stdin
            with suppress(BrokenPipeError):
                self.process.stdin.close()
            output = "".join(self.lines())
        status = self.wait()
        self._relay.join(_RELAY_LIMIT_S)
        if not status:
            return output
        # The first failure is the cause of the later ones.
        if first := min(self.folder.glob(f"*{FAILURE_SUFFIX}"), default=None):
            raise StokerError(first.read_text(errors="replace"))
        raise StokerError(describe_exit(status, list(self._diagnostics)))

    def _relay_diagnostics(self) -> None:
        stream = self.process.stderr or self.process.stdout
        assert stream
        while line := stream.readline(_LONGEST_LINE_BYTES):
            line = os.fsencode(self._redactor.text(os.fsdecode(line)))
            self._diagnostics.append(line.decode(errors="replace"))
            with suppress(OSError):
                os.write(2, line)


@contextmanager
def started(
    argv: Sequence[object], environment: Environment = None, captures: bool = True
) -> Iterator[Program]:
    """Start a program, which ends with the block at the latest. `environment` adds to ours."""
    parent = os.environ.get(FAILURE_FOLDER)
    with (
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder,
        Program(argv, environment, Path(folder), captures) as program,
    ):
        yield program


def output(argv: Sequence[object], environment: Environment = None) -> str:
    """Run a program to its end, and return its stdout."""
    with started(argv, environment) as program:
        return program.finish()


def run(argv: Sequence[object], environment: Environment = None) -> None:
    """Run a program to its end, with all of its output going to the log."""
    with started(argv, environment, captures=False) as program:
        program.finish()


def attempt(
    argv: Sequence[object], environment: Environment = None
) -> subprocess.CompletedProcess[str]:
    """Run a program quietly, for a caller that judges its status and its output itself."""
    added = {name: str(value) for name, value in (environment or {}).items()}
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Child(argv, os.environ | added, errors="replace", **pipes) as child:
        stdout, stderr = child.process.communicate()
        return subprocess.CompletedProcess(list(map(str, argv)), child.wait(), stdout, stderr)


def describe_exit(status: int, lines: Sequence[str]) -> str:
    """Say in one line how a program ended that left no cause, quoting from its output."""
    if status == 128 + signal.SIGKILL:
        return "killed, probably because it ran out of memory. Raise `memory`, or lower `batch`."
    lines = [line.strip() for line in lines if line.strip()]
    own = [line for line in lines if not line.startswith(_LAUNCHERS)]
    quotes = [*filter(_OUT_OF_MEMORY.search, lines), *filter(_ERROR.search, own), *own[-1:]]
    quotes += filter(_ERROR.search, lines)
    return f"exited with status {status}" + (f": {quotes[0][:_LONGEST_QUOTE]}" if quotes else "")
