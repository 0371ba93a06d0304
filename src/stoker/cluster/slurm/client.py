"""Submits, queries and cancels jobs through Slurm's commands, whatever the caller's environment.

Only `account` asks sacct, which some clusters lack.
"""

import os
import re
import subprocess
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stoker.cluster.slurm import environment
from stoker.errors import StokerError

COMPLETED, CANCELLED, PENDING = "COMPLETED", "CANCELLED", "PENDING"
FAILED_STATES = {
    *["BOOT_FAIL", CANCELLED, "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"],
    *["PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT"],
}
ENDED_STATES = {COMPLETED, *FAILED_STATES}
# Slurm forgets a job 5 minutes after its end, so after a longer silence its fate is unknown.
OUTAGE_LIMIT_S = 300
_RETRIES = 2
# sacct waits long for a database that is down.
_SACCT_LIMIT_S = 10

_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
# A job's name and script may hold any printable character.
_SEPARATOR = "\x1f"
_SQUEUE_FIELDS = ("%i", "%T", "%j", "%k", "%o")


class SlurmError(StokerError):
    """One of Slurm's commands failed."""


@dataclass(frozen=True)
class QueueEntry:
    """A job as squeue lists it."""

    job_id: str
    state: str
    name: str
    comment: str
    script: str


def run(*argv: str) -> str:
    """Run one of Slurm's commands in a clean environment, and return its output."""
    try:
        done = subprocess.run(
            argv,
            env=environment.for_client(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise SlurmError(f"{argv[0]} is not on the PATH. Run this on a Slurm cluster.") from None
    if done.returncode:
        # A site's wrapper around sbatch may give its reason on stdout.
        raise SlurmError(f"{argv[0]} failed: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout


def run_patiently(*argv: str) -> str:
    """Run a command that is safe to repeat, and try again if a busy controller fails it."""
    for _ in range(_RETRIES):
        try:
            return run(*argv)
        except SlurmError:
            time.sleep(2)
    return run(*argv)


def submit(arguments: Sequence[str]) -> str:
    """Run sbatch with these options and script, and return the job's id."""
    return parse_job_id(run("sbatch", "--parsable", "--export=ALL", *arguments))


def parse_job_id(output: str) -> str:
    """Find the job's id in sbatch's output, around which a site may print a banner."""
    if not (found := _JOB_ID.findall(output)):
        said = " ".join(output.split())[-200:]
        raise SlurmError(f'sbatch printed no job id, only "{said}". Check `squeue --me`.')
    return str(found[-1])


def query(job_ids: Collection[str]) -> dict[str, QueueEntry]:
    """Look jobs up by id, ended ones too. One that Slurm has forgotten is left out."""
    try:
        entries = _squeue("--states=all", f"--jobs={','.join(job_ids)}") if job_ids else []
    except SlurmError as error:
        if "Invalid job id" not in str(error):
            raise
        return {}
    return {entry.job_id: entry for entry in entries}


def live_jobs() -> list[QueueEntry]:
    """List this user's jobs that are queued or running."""
    return [entry for entry in _squeue("--me") if entry.state != "COMPLETING"]


def account(job_id: str) -> dict[str, float]:
    """Return a job's `queue_s` and `billed_hours`, as far as sacct knows them."""
    argv = [
        "sacct",
        "--noheader",
        "--parsable2",
        "--noconvert",
        "--allocations",
        f"--jobs={job_id}",
    ]
    argv += ["--format=Submit,Start,ElapsedRaw,AllocTRES"]
    try:
        said = run("env", "SLURM_TIME_FORMAT=%s", "timeout", str(_SACCT_LIMIT_S), *argv)
    except SlurmError:
        return {}
    return parse_account(said)


def parse_account(output: str) -> dict[str, float]:
    if not (found := re.findall(r"^(\d+)\|(\d+)\|(\d+)\|(.*)", output, re.MULTILINE)):
        return {}
    submitted, started, elapsed_s, resources = found[-1]
    figures = {"queue_s": float(int(started) - int(submitted))}
    if billing := re.search(r"\bbilling=(\d+)", resources):
        figures["billed_hours"] = int(billing[1]) * int(elapsed_s) / 3600
    return figures


def cancel(job_ids: Collection[str]) -> None:
    if job_ids:
        run("scancel", *job_ids)


class Poller:
    """Queries jobs again and again, and bears with a controller that is busy or restarting."""

    def __init__(self, outage_limit_s: float = OUTAGE_LIMIT_S) -> None:
        self._outage_limit_s = outage_limit_s
        self._failing_since: float | None = None

    def query(self, job_ids: Collection[str]) -> dict[str, QueueEntry] | None:
        """Return None while squeue fails, and raise SlurmError once it has failed for too long."""
        try:
            entries = query(job_ids)
        except SlurmError as error:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
            if time.monotonic() - self._failing_since < self._outage_limit_s:
                return None
            raise SlurmError(
                f"{str(error).rstrip('.')}. It has failed for {self._outage_limit_s:.0f} s, so the "
                "jobs' states are unknown. Run this again when Slurm answers."
            ) from None
        self._failing_since = None
        return entries


def _squeue(*selection: str) -> list[QueueEntry]:
    # Without --all, squeue leaves out the jobs of hidden partitions.
    columns = f"--format={_SEPARATOR.join(_SQUEUE_FIELDS)}"
    listing = run("squeue", "--noheader", "--all", columns, *selection)
    rows = (line.split(_SEPARATOR) for line in listing.split("\n"))
    return [QueueEntry(*row) for row in rows if len(row) == len(_SQUEUE_FIELDS)]
