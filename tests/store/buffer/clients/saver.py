"""saver.py FOLDER RECORD: two ranks save sharded checkpoints without end, and keep two.

Before each call that changes FOLDER, its rank adds that call to RECORD.
"""

import json
import os
import sys
from pathlib import Path

from lockstep import RANK, RANKS, barrier

folder, record = Path(sys.argv[1]), os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def do(rank, verb, name, argument=None):
    if rank % RANKS == RANK:
        os.write(record, json.dumps([verb, name, argument]).encode() + b"\n")
        path = folder / name
        if verb == "write":
            path.write_text(argument[0] * argument[1])
        elif verb == "rename":
            path.rename(folder / argument)
        else:
            getattr(path, verb)()
    barrier()


for step in range(1, 10_000):
    do(0, "mkdir", f"tmp-{step}")
    for rank in (1, 0):
        do(
            rank,
            "write",
            f"tmp-{step}/shard-{rank}",
            [f"{step}.{rank} ", 1_100_000 if rank or step % 2 else 9],
        )
    do(0, "write", f"tmp-{step}/marker", [str(step), 1])
    do(1, "rename", f"tmp-{step}", f"step-{step}")
    do(0, "write", "latest", [str(step), 1])
    if step > 2:
        for name in ("marker", "shard-0", "shard-1"):
            do(1, "unlink", f"step-{step - 2}/{name}")
        do(0, "rmdir", f"step-{step - 2}")
