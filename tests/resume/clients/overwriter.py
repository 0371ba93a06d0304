"""overwriter.py FOLDER [--handle]: an unchanged script whose ranks overwrite their checkpoints."""

import os
import signal
import sys
import time
from pathlib import Path

rank = os.environ["RANK"]


def save_and_requeue(*_):
    with Path(sys.argv[1], f"warned-{rank}").open("x") as file:
        file.write("once")
    os.system(f"scontrol requeue {os.environ['SLURM_JOB_ID']}")


if "--handle" in sys.argv:
    signal.signal(signal.SIGUSR1, save_and_requeue)
last = Path(sys.argv[1], f"last-{rank}.pt")
epoch = int(last.read_text()) if last.exists() else 0
print(f"started at {epoch}", flush=True)
last.write_text(str(epoch + 1))
if "SLURM_RESTART_COUNT" not in os.environ:
    Path(f"running-{os.environ['SLURM_JOB_ID']}.{rank}").touch()
    time.sleep(3600)
