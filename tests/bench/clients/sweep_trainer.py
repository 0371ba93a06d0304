"""sweep_trainer.py ROOT BATCH STEP_S

Three epochs of a training's reads, with a sleep for its compute. Each Slurm task takes its share
of a new global shuffle in each epoch, and reads a batch ahead. As in data-parallel training, no rank
begins an epoch before all have ended the last.
"""

import os
import random
import re
import socket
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


def join():
    """Return the links between the first rank and the others."""
    port = 20_000 + int(os.environ["SLURM_JOB_ID"])
    if rank == 0:
        server = socket.create_server(("", port))
        return [server.accept()[0] for _ in range(1, ranks)]
    first = "n" + re.search(r"\d+", os.environ["SLURM_STEP_NODELIST"])[0]
    while True:
        try:
            return [socket.create_connection((first, port))]
        except ConnectionRefusedError:
            time.sleep(0.02)


def barrier(links):
    turns = [lambda link: link.recv(1), lambda link: link.send(b".")]
    for turn in turns if rank == 0 else reversed(turns):
        for link in links:
            turn(link)


links = join()
for epoch in range(3):
    barrier(links)
    random.Random(epoch).shuffle(paths)
    for _ in steps.timed(batches(paths[rank::ranks]), samples=len):
        time.sleep(step_s)
