"""sharded_saves.py FOLDER BYTES: each task saves four shards at once, and the first then rewrites
`latest`. It prints how long all stood still."""

import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

folder, shard = Path(sys.argv[1]), os.urandom(1000) * (int(sys.argv[2]) // 1000 + 1)
rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
address = ("n1", 20_000 + int(os.environ["SLURM_STEP_ID"]))
peers = []
if rank == 0:
    server = socket.create_server(("", address[1]), backlog=ranks)
    peers = [server.accept()[0] for _ in range(ranks - 1)]
while not peers:
    try:
        peers = [socket.create_connection(address)]
    except OSError:
        time.sleep(0.2)


def barrier():
    for sends in (rank != 0, rank == 0):
        for peer in peers:
            peer.send(b".") if sends else peer.recv(1)


def save(part):
    path = folder / f"step-1/{rank}-{part}.tmp"
    path.write_bytes(memoryview(shard)[: int(sys.argv[2])])
    path.replace(path.with_suffix(".pt"))


with (folder / f"rank-{rank}.log").open("w", buffering=1) as log, ThreadPoolExecutor(4) as writers:
    barrier()
    start = time.perf_counter()
    (folder / "step-1").mkdir(exist_ok=True)
    list(writers.map(save, range(4)))
    barrier()
    if rank == 0:
        (folder / "latest").write_text("1")
        print(time.perf_counter() - start)
    barrier()
    print("saved", file=log)
