"""Gives Slurm's warning signal to the ranks that handle it. It would end any other."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

from stoker.cluster.slurm import options
from stoker.cluster.slurm.allocation import Allocation
from stoker.runtime.checkpoint import job

WARNED = "warned"
# A rank's prologue sets this, so its launchers lack it.
_RANK_VARIABLE = "LOCAL_WORLD_SIZE"


def warn_ranks(allocation: Allocation | None) -> bool:
    """Return whether any rank on any node has a handler."""
    is_here = not allocation or (allocation.node_count == 1 and allocation.is_on_node)
    if is_here:
        return warn_ranks_here()
    step, environment = options.on_each_node(["stoker", "internal", "warn-ranks"], allocation)
    done = subprocess.run(step, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    return WARNED in done.stdout.split()


def warn_ranks_here() -> bool:
    """A data loader's workers inherit their parent's handler, so they are left out."""
    handling = {process for process in psutil.process_iter() if _is_handling_rank(process)}
    for process in handling:
        with contextlib.suppress(psutil.NoSuchProcess):
            if handling.isdisjoint(process.parents()):
                process.send_signal(signal.SIGUSR1)
    return bool(handling)


def _is_handling_rank(process: psutil.Process) -> bool:
    try:
        variables = process.environ()
        status = Path(f"/proc/{process.pid}/status").read_bytes()
    except (psutil.Error, OSError):
        return False
    names = (job.FOLDER_VARIABLE, "SLURMD_NODENAME")
    if _RANK_VARIABLE not in variables or any(variables.get(n) != os.environ.get(n) for n in names):
        return False
    caught = int(re.findall(rb"^SigCgt:\s*(\w+)", status, re.MULTILINE)[0], 16) << 1
    # A shell with a trap on EXIT catches every signal that would end it, and then ends.
    return bool(caught >> signal.SIGUSR1 & 1 and not caught >> signal.SIGVTALRM & 1)
