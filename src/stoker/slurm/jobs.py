"""Submits and watches the workflow's jobs, for Snakemake's cluster-generic executor."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from stoker.errors import StokerError
from stoker.slurm.allocation import slurm

LOGS = Path("logs/slurm")
FAILED_STATES = {
    *["BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"],
    *["PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT"],
}
_PROPERTIES = "# properties = "


def submit(script: Path) -> str:
    """Return the job's id. The rule's `sbatch` resource holds its options."""
    line = next(line for line in script.read_text().splitlines() if line.startswith(_PROPERTIES))
    job = json.loads(line.removeprefix(_PROPERTIES))
    LOGS.mkdir(parents=True, exist_ok=True)
    naming = [f"--job-name=stoker-{job['rule']}", f"--output={LOGS}/%x-%j.log"]
    options = shlex.split(job["resources"]["sbatch"])
    words = ["sbatch", "--parsable", "--export=ALL", "--no-requeue", *naming, *options, str(script)]
    return slurm(*words).split()[-1].split(";")[0]


def status(job_id: str) -> str:
    """Return `running`, `success` or `failed`, without sacct, which some clusters lack."""
    try:
        state = slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}")
    except StokerError as error:
        # A job that Slurm has forgotten is over, and Snakemake goes on to check its outputs.
        return "success" if "Invalid job id" in str(error) else "running"
    if state.strip() in FAILED_STATES:
        return "failed"
    return "success" if state.strip() in ("COMPLETED", "") else "running"
