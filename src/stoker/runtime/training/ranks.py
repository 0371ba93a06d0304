"""What the built-in drivers share, whatever joins their ranks."""

from __future__ import annotations

import argparse
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime import steps
from stoker.runtime.training import READER_THREADS

PROBE_FLOATS = 1 << 20
_PROBES = 3


def make_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch", type=int, default=32, help="on each rank")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--duration", type=float, default=math.inf, help="in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=READER_THREADS, help="that read files")
    parser.add_argument("--prefetch", type=int, help="in batches; 0 reads between the steps")
    return parser


def check_world(joined: int) -> None:
    """Fail unless every launched rank joined, since lone ranks would give a perfect plot."""
    launched = int(os.environ.get("WORLD_SIZE", joined))
    if joined != launched:
        raise StokerError(steps.lone_ranks_message(joined, launched))


def check_gpus(asked_per_node: int, ranks_with_gpu: int, ranks: int) -> None:
    if asked_per_node and ranks_with_gpu < ranks:
        raise StokerError(
            f"only {ranks_with_gpu} of {ranks} ranks have their GPU. Set `python` to an "
            "environment like envs/train-gpu.yaml, or correct `gpus_per_node`."
        )


def wait_for_drain(folder: Path) -> None:
    """Return once a folder under `stoker run --buffer` is durable. Setting its mode waits so long."""
    folder.chmod(folder.stat().st_mode & 0o7777)


def note_collective(library: str, ranks: int, allreduce: Callable[[], object]) -> None:
    """Note the collective library, and the speed of `allreduce` on PROBE_FLOATS numbers."""
    steps.note(collective=" ".join(library.splitlines()[0].split())[:60])
    if ranks > 1:
        allreduce()
        start = time.perf_counter()
        for _ in range(_PROBES):
            allreduce()
        megabytes = _PROBES * PROBE_FLOATS * 4 / 1e6
        steps.note(allreduce_mb_per_s=megabytes / (time.perf_counter() - start))
