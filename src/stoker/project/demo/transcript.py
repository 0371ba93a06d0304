"""Runs the demo's commands as a user would type them, and keeps their output in a log."""

from __future__ import annotations

import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.store import automatic_packs

LOG = Path("logs/demo.log")


@dataclass(frozen=True)
class Finished:
    output: str
    elapsed_s: float


def begin() -> None:
    LOG.parent.mkdir(exist_ok=True)
    LOG.write_text("")


def run(*words: object, may_fail: bool = False) -> Finished:
    """Run a command to its end. It and all that it prints go to the log."""
    argv = list(map(str, words))
    # The user's own packs would serve the runs that are meant to be cold.
    environment = os.environ | {automatic_packs.FOLDER_VARIABLE: ""}
    with LOG.open("a") as log:
        print(f"\n$ {shlex.join(argv)}", file=log, flush=True)
        start = time.perf_counter()
        done = subprocess.run(
            argv, stdout=subprocess.PIPE, stderr=log, text=True, check=False, env=environment
        )
        elapsed_s = time.perf_counter() - start
        print(f"{done.stdout}# {elapsed_s:.2f} s", file=log)
    if done.returncode and not may_fail:
        raise StokerError(f"`{shlex.join(argv)}` failed. The end of {LOG} says why.")
    return Finished(done.stdout, elapsed_s)
