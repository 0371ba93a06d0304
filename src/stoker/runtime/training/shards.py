"""Saves or restores a large model's checkpoints, of which every rank holds a shard."""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.runtime.training import PAGE_BYTES, ranks, trials
from stoker.runtime.training.world import World, joined

_CHUNK_BYTES = 8 << 20
_POLL_S = 0.005
_FILES = ("weights", "optimizer")


class Shards:
    """The files of all checkpoints. Every page is random, and begins with a stamp of its own.

    So no storage can compress or deduplicate them, and a restore can tell that it got the right ones.
    """

    def __init__(self, folder: Path, file_bytes: list[int], rank: int) -> None:
        self._folder, self._sizes = folder, dict(zip(_FILES, file_bytes))
        self._chunk = np.random.default_rng(rank).integers(256, size=_CHUNK_BYTES, dtype=np.uint8)

    def save(self, number: int, rank: int) -> None:
        for path, chunks in self._files(number, rank):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                for chunk, stamps, stamp in chunks:
                    stamps[:] = stamp
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())

    def restore(self, number: int, rank: int) -> None:
        for path, chunks in self._files(number, rank):
            with path.open("rb") as file:
                for chunk, stamps, stamp in chunks:
                    if file.readinto(chunk) != len(chunk) or (stamps != stamp).any():
                        raise StokerError(f"{path} is not as it was saved. Check the storage.")

    def _files(self, number: int, rank: int) -> Iterator[tuple[Path, Iterator[Any]]]:
        for kind, (name, size) in enumerate(self._sizes.items()):
            path = self._folder / f"step-{number}" / f"rank-{rank}.{name}"
            yield path, self._chunks(size, (number, rank, kind))

    def _chunks(self, size: int, key: tuple[int, ...]) -> Iterator[Any]:
        """Yield each piece of a file, a view of its pages' stamps, and the value that they take."""
        for start in range(0, size, _CHUNK_BYTES):
            chunk = self._chunk[: size - start]
            yield chunk.data, chunk.view(np.int64)[:: PAGE_BYTES // 8], hash((*key, start))


def main() -> None:
    parser = argparse.ArgumentParser("python -m stoker.runtime.training.shards", None, __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("file_bytes", type=int, nargs=len(_FILES), help="in whole pages")
    parser.add_argument("--saves", type=int, required=True)
    parser.add_argument("--pause-s", type=float, default=0)
    parser.add_argument("--restore", type=int, metavar="SHIFT", help="read rank + SHIFT's shards")
    options = parser.parse_args()
    with joined(_POLL_S) as world:
        rank = world.ranks.rank
        shards = Shards(options.folder, options.file_bytes, rank)
        act = shards.save if options.restore is None else shards.restore
        owner = (rank + (options.restore or 0)) % world.ranks.size
        answer = timed(world, lambda number: act(number, owner), options.saves, options.pause_s)
        if rank == 0:
            ranks.wait_for_drain(options.folder)
            print(trials.ANSWER + json.dumps({**answer, "drained_at": time.time()}), flush=True)
        # A rank that went on to MPI's exit would spin there, and take the drain's cores.
        world.count(1)


def timed(world: World, act: Callable[[int], None], count: int, pause_s: float) -> dict[str, Any]:
    """Have all ranks act together `count` times. The slowest rank gives each stall."""
    times_s, started_at = np.zeros((world.ranks.size, count)), time.time()
    for number in range(count):
        time.sleep(pause_s * bool(number))
        began = time.perf_counter()
        act(number)
        times_s[world.ranks.rank, number] = time.perf_counter() - began
        world.count(1)
    ended_at = time.time()
    stalls_s = world.allreduce(times_s).max(axis=0).tolist()
    return {"started_at": started_at, "ended_at": ended_at, "stalls_s": stalls_s}


if __name__ == "__main__":
    main()
