"""starved.py JOB FOLDER: a rank of a job that the shared file system starves. Steps are sleeps."""

import mmap
import os
import sys
import time
import zlib
from pathlib import Path

job, top = sys.argv[1], Path(sys.argv[2])
rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
if job == "small-files":
    names = (top / "names").read_text().splitlines()
    for epoch in range(4):
        for name in names[(rank + epoch) % ranks :: ranks]:
            (top / "data" / name).read_bytes()
elif job == "weights":
    with (top / "model/weights").open("rb") as file:
        zlib.crc32(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
elif job == "imports":
    import big  # noqa: F401
else:
    for step in range(120):
        (top / f"data/{step % 10}/{step}").read_bytes()
        time.sleep(0.05)
        if rank == 0 and step in (5, 30, 55, 80):
            (top / f"run/step-{step}").mkdir(parents=True, exist_ok=True)
            with (top / f"run/step-{step}/model").open("wb") as file:
                file.write(bytes(20 << 20))
                os.fsync(file.fileno())
