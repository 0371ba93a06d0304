"""Leaves the import of a rival's library out of the race.

A real job imports PyTorch whichever way it reads, and the plain scripts do not. So the ranks wait for
each other after their imports, and the race takes off the time from `importing_at` to `imported_at`.
"""

import importlib
import os
import time
from pathlib import Path

RANK, RANKS = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])


def load(name):
    """Returns the module, and the two times."""
    importing_at, module = time.time(), importlib.import_module(name)
    step = Path(os.environ["CLUSTER_STATE"], "{SLURM_JOB_ID}.{SLURM_STEP_ID}".format(**os.environ))
    step.mkdir(exist_ok=True)
    (step / str(RANK)).touch()
    while len(list(step.iterdir())) < RANKS:
        time.sleep(0.01)
    return module, {"importing_at": importing_at, "imported_at": time.time()}
