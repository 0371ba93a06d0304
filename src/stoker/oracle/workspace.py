"""The hidden folder in which the checks work, and the programs that they run there."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.cluster.slurm import options
from stoker.errors import StokerError, notice
from stoker.oracle import traits

PREFIX = ".stoker-check-"
# -P keeps the working folder's own modules out.
_PYTHON = [sys.executable, "-P", "-m"]
# A file whose ctime is younger than this proves nothing, so no automatic pack takes it.
_SETTLING_S = 2.1
_REMOVAL_TRIES = 5


class ProgramFailed(Exception):
    """A client, or Stoker around it, has failed. That is a result, and ends only its own check."""


@dataclass(frozen=True)
class Workspace:
    folder: Path
    local: str
    lacks: traits.Lacks
    environment: Mapping[str, str]

    def under_stoker(self, *given: str) -> list[str]:
        """Return the words to put before a client. `figures` then describes that run."""
        stats = f"--stats={self.folder / 'stats.json'}"
        return stoker("run", *given, f"--local={self.local}", stats, "--")

    def figures(self) -> dict[str, Any]:
        found: dict[str, Any] = json.loads((self.folder / "stats.json").read_bytes())
        return found

    def output(self, argv: Sequence[str], given: str = "") -> str:
        with self.started(argv) as program:
            return str(program.communicate(given)[0])

    @contextmanager
    def started(self, argv: Sequence[str]) -> Iterator["subprocess.Popen[str]"]:
        """Start a program that reads lines until the block ends. Raise its cause if it fails."""
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile("w+", errors="replace") as said:
            program = subprocess.Popen(
                argv, env=self.environment, stdin=pipe, stdout=pipe, stderr=said, text=True
            )
            try:
                # A program that has ended breaks the pipe, and its status says why.
                with suppress(BrokenPipeError), program:
                    try:
                        yield program
                    except (KeyboardInterrupt, SystemExit):
                        program.terminate()
                        raise
            finally:
                program.wait()
            if program.returncode:
                said.seek(0)
                cause = " ".join(said.read().strip().splitlines()[-3:])
                raise ProgramFailed(f"a run ended with status {program.returncode}. {cause}")


def stoker(*words: str | Path) -> list[str]:
    return [*_PYTHON, "stoker", *map(str, words)]


def client(name: str, *arguments: object) -> list[str]:
    return [*_PYTHON, f"stoker.oracle.clients.{name}", *map(str, arguments)]


def let_settle() -> None:
    time.sleep(_SETTLING_S)


@contextmanager
def inside(folder: Path, local: str, environment: Mapping[str, str]) -> Iterator[Workspace]:
    """Make a workspace in `folder`, and remove it at the end of the block."""
    try:
        own = Path(tempfile.mkdtemp(prefix=PREFIX, dir=folder)).resolve()
    except OSError as error:
        cause = f"cannot write in {folder}: {error.strerror}."
        raise StokerError(f"{cause} Name a folder of yours on that file system.") from None
    try:
        # The user's own packs must not gain these files.
        cleaned = {name: it for name, it in environment.items() if name != options.PACKS_FOLDER}
        yield Workspace(own, local, traits.find(own / "traits"), cleaned)
    finally:
        _remove(own)


def _remove(folder: Path) -> None:
    """A client of NFS may take a moment to drop the hidden names of files that were open."""
    for _ in range(_REMOVAL_TRIES):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        time.sleep(1)
    notice(f"warning: {folder} could not be removed. Remove it with `rm -r`.")
