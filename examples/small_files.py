"""small_files.py FOLDER: one epoch over a folder of small files. `make demo` runs this job.

Two worker processes read ahead, as those of a PyTorch DataLoader do. The reads are real, and a sleep
stands in for the GPU. It prints a checksum of all that it read.
"""

import multiprocessing
import os
import random
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterator

from stoker import steps

BATCH, STEP_S = 256, 0.002
WORKERS, BATCHES_AHEAD = 2, 8


def read_batch(paths: list[str]) -> int:
    checksum = 0
    for path in paths:
        file = os.open(path, os.O_RDONLY)
        checksum += zlib.crc32(os.read(file, 1 << 16))
        os.close(file)
    return checksum


def load(folder: str) -> Iterator[int]:
    paths = sorted(f"{at}/{name}" for at, _, names in os.walk(folder) for name in names)
    random.Random(0).shuffle(paths)
    with multiprocessing.get_context("fork").Pool(WORKERS) as workers:
        asked = deque()
        for start in range(0, len(paths), BATCH):
            asked.append(workers.apply_async(read_batch, [paths[start : start + BATCH]]))
            if len(asked) > BATCHES_AHEAD:
                yield asked.popleft().get()
        yield from (batch.get() for batch in asked)


if __name__ == "__main__":
    total = 0
    for batch in steps.timed(load(sys.argv[1]), samples=BATCH):
        time.sleep(STEP_S)
        total += batch
    print(total)
