"""`stoker status`."""

import re
from dataclasses import asdict

import click

from stoker.cli.options import json_option, print_result
from stoker.errors import StokerError
from stoker.store import status as runs


@click.command()
@click.argument("job", required=False)
@json_option
def status(job: str | None, as_json: bool) -> None:
    """Show what `stoker run` is doing in one of your running jobs.

    Without JOB, it shows the job that you are in, or else all of your runs.

    A task of an array is 1234_5. Only a job's owner gets an answer. Each question starts one short
    step in the job, so ask every few minutes at most from a script. A run under salloc, or outside
    Slurm, answers only on the host where you started it.

    With --json, each of runs has job, phase, node_count, elapsed_s, folders, staged_bytes,
    complete, served_share, served_bytes, read_bytes, shared_bytes, backlog_bytes, room_bytes,
    trouble, and nodes with the statistics of `stoker run --stats`. The figures add up the nodes
    that answered in time, and leave out mappings.
    """
    if job is not None and not re.fullmatch(r"\d+([_+]\d+)?", job, re.ASCII):
        raise StokerError(f"{job!r} is not a job's id. Give one from `squeue --me`, such as 1234.")
    found = [runs.overview(run) for run in runs.find(job)]
    text = "\n\n".join(map(runs.describe, found)) or "You have no `stoker run` under way."
    print_result({"runs": [asdict(run) for run in found]}, text, as_json)
