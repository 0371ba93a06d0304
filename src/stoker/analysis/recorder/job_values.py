"""What in a command holds for one job alone, such as its id and hosts, and how a shell gets it."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from stoker.cluster.slurm.allocation import Allocation
from stoker.errors import StokerError

JOB_ID, ARRAY_ID = "$SLURM_JOB_ID", "$SLURM_ARRAY_JOB_ID"
_JOBS_FOLDERS = ("SLURM_TMPDIR", "LOCAL_SCRATCH", "TMPDIR")
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+")


def host(number: int) -> str:
    """Return the expression for a job's node. They count from 1."""
    return f'$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n {number}p)'


def find(words: Sequence[str], job: Allocation | None) -> dict[str, str]:
    """Return this job's values, each with the shell's expression for it in a later job."""
    if not job:
        return {}
    text, env, here = "\0".join(words), os.environ, os.uname().nodename
    # Of two expressions for one value, the later is kept.
    names = {job.node_list: "$SLURM_JOB_NODELIST", here.partition(".")[0]: "$(hostname -s)"}
    names[here] = "$(hostname)"
    with suppress(StokerError, OSError):
        names |= {name: host(number) for number, name in enumerate(job.hosts(), 1)}
    if _ADDRESS.search(text):
        for number, address in enumerate(_addresses(), 1):
            names[address] = f"$(hostname -I | cut -d' ' -f{number})"
    found = {value: expression for value, expression in names.items() if value in text}
    for name in ("SLURM_ARRAY_JOB_ID", "SLURM_JOB_ID"):
        found |= {env[name]: f"${name}"} if env.get(name) else {}
    for name in reversed(_JOBS_FOLDERS):
        folder = env.get(name, "").rstrip("/")
        found |= {folder: f"${name}"} if folder.count("/") > 1 else {}
    return found


def _addresses() -> list[str]:
    with suppress(OSError):
        said = subprocess.run(["hostname", "-I"], capture_output=True, text=True, check=False)
        return said.stdout.split()
    return []
