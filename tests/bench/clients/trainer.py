"""trainer.py ROOT EPOCHS FILES_PER_S [warm]

A training's reads, with a sleep for its compute. Each Slurm task lists ROOT, takes its share of a
new global shuffle in each epoch, and reads two batches ahead on four threads. It consumes at most
FILES_PER_S. Unless `warm` is given, each file is dropped from the page cache once read, as in a
dataset larger than memory.
Prints one JSON object. Over all tasks, the checksums add up to the same number from any source."""

import json
import os
import random
import sys
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor

BATCH, AHEAD, THREADS = 32, 2, 4
ADVICE = os.POSIX_FADV_NORMAL if sys.argv[4:] else os.POSIX_FADV_DONTNEED


def read(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        data = file.read()
        os.posix_fadvise(file.fileno(), 0, 0, ADVICE)
    return zlib.crc32(data)


def main(root: str, epochs: int, files_per_s: float) -> None:
    rank, ranks = int(os.environ.get("SLURM_PROCID", 0)), int(os.environ.get("SLURM_NTASKS", 1))
    paths = sorted(os.path.join(at, name) for at, _, names in os.walk(root) for name in names)
    order: list[str] = []
    for epoch in range(epochs):
        random.Random(epoch).shuffle(paths)
        order += paths[rank::ranks]
    batches = (order[at : at + BATCH] for at in range(0, len(order), BATCH))
    checksum, first_batch_at = 0, None
    with ThreadPoolExecutor(THREADS) as pool:
        started = (pool.map(read, batch) for batch in batches)
        queue = deque(batch for _, batch in zip(range(AHEAD), started))
        while queue:
            sums = list(queue.popleft())
            first_batch_at = first_batch_at or time.time()
            queue.extend(batch for _, batch in zip(range(1), started))
            checksum += sum(sums)
            time.sleep(len(sums) / files_per_s)
    print(json.dumps({"files": len(order), "checksum": checksum, "first_batch_at": first_batch_at}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
