"""sweep_trainer.py ROOT BATCH STEP_S

Three epochs of a training's reads, with a sleep for its compute. Each Slurm task takes its share
of a new global shuffle in each epoch, and reads a batch ahead.
"""

import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stoker import steps

root, batch, step_s = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
paths, pool = sorted(root.glob("*/*")), ThreadPoolExecutor(batch)


def batches(own):
    ahead = pool.map(Path.read_bytes, own[:batch])
    for start in range(batch, len(own) + batch, batch):
        ready, ahead = list(ahead), pool.map(Path.read_bytes, own[start : start + batch])
        yield ready


for epoch in range(3):
    random.Random(epoch).shuffle(paths)
    for _ in steps.timed(batches(paths[rank::ranks]), samples=len):
        time.sleep(step_s)
