"""Prepares and inspects the folder that a profile goes to."""

import hashlib
import os
from pathlib import Path

from stoker.analysis.recorder import layout
from stoker.cluster.slurm import allocation
from stoker.errors import StokerError
from stoker.files import make_private_folder
from stoker.quantities import counted
from stoker.runtime.profile.recording import COUNTERS_FOLDER

_TASK_COUNT_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE")


def prepare(out: Path) -> None:
    """Make the folder, and refuse one with a profile, since two jobs' logs would be read as one."""
    make_private_folder(out)
    if not os.access(out, os.W_OK):
        raise StokerError(f"cannot write in {out}. Give --out another folder.")
    earlier = counters_under(out / COUNTERS_FOLDER)
    # The first task to come leaves this, so that the others know the folder for their own.
    mark = out / f".launch-{launch_id(out)}"
    if any([*out.glob("*.darshan"), *earlier]) and not (is_shared_by_tasks() and mark.exists()):
        raise StokerError(f"{out} already holds a profile. Remove it, or give --out a new folder.")
    if is_shared_by_tasks():
        mark.touch(0o600)


def launch_id(out: Path) -> str | None:
    """Name the launch that started `stoker profile` for each of several ranks, if one did."""
    if not is_shared_by_tasks():
        return None
    # Under mpiexec or torchrun, each node's tasks may be in a step of their own.
    is_step = (job := allocation.current()) and job.step_tasks > 1
    names = [
        "SLURM_JOB_ID",
        "SLURM_RESTART_COUNT",
        "SLURM_STEP_ID" if is_step else "PMIX_NAMESPACE",
    ]
    place = [] if "SLURM_JOB_ID" in os.environ else [str(out)]
    values = [*place, *(os.environ.get(name, "") for name in names)]
    return hashlib.sha256(os.fsencode("\0".join(values))).hexdigest()[:16]


def is_shared_by_tasks() -> bool:
    """Whether a launcher has started `stoker profile` once for each of several ranks."""
    if (job := allocation.current()) and job.step_tasks > 1:
        return True
    return any(os.environ.get(name, "1") != "1" for name in _TASK_COUNT_VARIABLES)


def counters_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in layout.SUFFIXES)


def summary_line(logs: int, out: Path) -> str:
    if logs:
        return f"wrote {counted(logs, 'Darshan log')} in {out}."
    return (
        f"warning: no I/O was recorded. Check that every node shares {out}. "
        "Static and Go programs cannot be recorded."
    )
