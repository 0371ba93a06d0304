"""An emulated accelerator: real reads, a sleep for each step, and a real collective."""

from __future__ import annotations

import argparse
import collections
import itertools
import math
import os
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from mpi4py import MPI

from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.runtime import steps
from stoker.runtime.timing import subset
from stoker.runtime.training import PREFETCHED_BATCHES, ranks
from stoker.runtime.training.world import World, joined

_SIZED_FILES = 200
_BUFFER_BYTES = 1 << 20
_POLLS_PER_STEP = 500


def main() -> None:
    parser = ranks.make_parser("stoker.runtime.training.emulator", __doc__)
    parser.add_argument("--step-ms", type=float, required=True)
    parser.add_argument("--sample-bytes", type=int, help="in place of --files-per-sample")
    parser.add_argument("--files-per-sample", type=float, default=1)
    parser.set_defaults(prefetch=PREFETCHED_BATCHES)
    options = parser.parse_args()
    subset.thin_listings()
    with joined(min(options.step_ms / 1000 / _POLLS_PER_STEP, 0.005)) as world:
        emulate(options, world)


def emulate(options: argparse.Namespace, world: World) -> None:
    rank, size = world.ranks.rank, world.ranks.size
    probe = np.ones(ranks.PROBE_FLOATS, np.float32)
    ranks.note_collective(MPI.Get_library_version(), size, lambda: world.allreduce(probe))
    paths, files_per_sample = list_dataset(options, world)
    per_step = options.batch * files_per_sample
    count = int(len(paths) // size / per_step)
    if count < 2:
        raise StokerError(
            f"{len(paths):,} files give {counted(size, 'rank')} under two steps of "
            f"{per_step:,.1f} files each. Use a smaller batch or a larger dataset."
        )
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    steps.note(files_per_sample=files_per_sample, host_memory_bytes=memory_bytes)
    cuts = [math.ceil(step * per_step - 1e-9) for step in range(count + 1)]
    deadline = math.inf
    for epoch in range(options.epochs):
        random.Random(options.seed * 1_000_003 + epoch).shuffle(paths)
        own = paths[rank::size]
        batches = (own[start:end] for start, end in zip(cuts, cuts[1:]))
        ended, reads_s = time.perf_counter(), []
        for read_s in read_ahead(batches, options.threads, options.prefetch):
            time.sleep(options.step_ms / 1000)
            out_of_time = world.count(time.perf_counter() > deadline)
            began, ended = ended, time.perf_counter()
            # As in MLPerf Storage, whatever is not compute counts against the utilization.
            steps.step(options.batch, ended - began - options.step_ms / 1000)
            deadline = min(deadline, ended + options.duration)
            reads_s.append(read_s)
            if out_of_time:
                break
        if epoch == 0:
            # The waits include those for other ranks, so they cannot show which node is slow.
            steps.note(reads_s=" ".join(f"{one:.4g}" for one in reads_s))
        if out_of_time:
            return
        steps.end_epoch()


def list_dataset(options: argparse.Namespace, world: World) -> tuple[list[bytes], float]:
    """Return the files, and how many make a sample. Only one rank asks the file system."""
    paths, sized_bytes = [], 0
    if world.ranks.rank == 0:
        walk = os.walk(os.fsencode(options.data), followlinks=True)
        paths = sorted(folder + b"/" + name for folder, _, names in walk for name in names)
        sized = random.Random(0).sample(paths, min(len(paths), _SIZED_FILES))
        sized_bytes = sum(map(os.path.getsize, sized)) if options.sample_bytes else 0
    listing, sized_bytes = world.broadcast(b"\0".join(paths)), world.count(sized_bytes)
    if not listing or (options.sample_bytes and not sized_bytes):
        raise StokerError(f"{options.data} holds no data. Check the dataset's path.")
    paths = listing.split(b"\0")
    if not options.sample_bytes:
        return paths, options.files_per_sample
    return paths, options.sample_bytes * min(len(paths), _SIZED_FILES) / sized_bytes


def read_ahead(batches: Iterator[Sequence[bytes]], threads: int, prefetch: int) -> Iterator[float]:
    """Yield how long each batch kept the threads busy, when it has been read."""
    pool = ThreadPoolExecutor(threads)
    # The threads share each batch, file by file, so one slow file does not hold up the rest.
    asked = (
        [pool.submit(read_files, files) for _ in range(threads)] for files in map(iter, batches)
    )
    pending: collections.deque[list[Future[float]]] = collections.deque()
    try:
        while True:
            pending.extend(itertools.islice(asked, prefetch + 1 - len(pending)))
            if not pending:
                return
            yield sum(share.result() for share in pending.popleft()) / threads
    finally:
        pool.shutdown(cancel_futures=True)


def read_files(paths: Iterator[bytes]) -> float:
    began, buffer = time.perf_counter(), np.empty(_BUFFER_BYTES, np.uint8).data
    for path in paths:
        with Path(os.fsdecode(path)).open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
