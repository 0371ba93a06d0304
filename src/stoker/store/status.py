"""Finds a user's running `stoker run` commands, and says how each is doing."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from stoker.cluster.slurm import client, options
from stoker.errors import StokerError, notice
from stoker.quantities import counted, format_size, format_time
from stoker.store import native
from stoker.store.messages import NodeStatus, RunStatus

_ASKING_LIMIT_S = 60
_MOST_JOBS = _MOST_TROUBLES_SHOWN = 20


class Trouble(TypedDict):
    host: str
    cause: str


@dataclass(frozen=True)
class Overview:
    """A run's figures, added up over the nodes that answered."""

    job: str | None
    folders: list[str]
    phase: str
    elapsed_s: float
    node_count: int
    staged_bytes: int
    room_bytes: int
    complete: bool
    read_bytes: int
    served_bytes: int
    served_share: float | None
    shared_bytes: int
    backlog_bytes: int
    trouble: list[Trouble]
    nodes: list[NodeStatus]


def find(job: str | None) -> list[RunStatus]:
    """Return the runs of `job`. Without one, those of the enclosing job, or else all of the user's."""
    job = job or os.environ.get("SLURM_JOB_ID")
    if runs := _here(job) if job else []:
        return runs
    if job:
        if not (runs := _in_jobs(_running(job))):
            raise StokerError(
                f"job {job} has no `stoker run` under way. It may not have started yet. Under "
                "salloc, ask on the host where you ran it."
            )
        return runs
    runs = _here(None)
    seen = {run["label"]["job"] for run in runs}
    try:
        places = _listed("--me", "--states=RUNNING") if shutil.which("squeue") else []
    except client.SlurmError as error:
        notice(f"warning: only this host's runs are shown, since {error}")
        places = []
    return runs + _in_jobs([place for place in places if place.job not in seen])


@dataclass(frozen=True)
class _JobPlace:
    job: str
    state: str
    uid: str
    batch_host: str


def _here(job: str | None) -> list[RunStatus]:
    runs: list[RunStatus] = native.call("status", job=job)["runs"]
    return runs


def _listed(*selection: str) -> list[_JobPlace]:
    """%A is the id that each task of an array has for itself."""
    listing = client.run("squeue", "--noheader", "--all", "--format=%A %T %U %B", *selection)
    return [_JobPlace(*line.split()) for line in listing.splitlines() if len(line.split()) == 4]


def _running(job: str) -> list[_JobPlace]:
    try:
        places = _listed("--states=all", f"--jobs={job}")
    except client.SlurmError as error:
        if "Invalid job id" not in str(error):
            raise
        places = []
    if not places:
        raise StokerError(f"there is no job {job}. Give an id from `squeue --me`.")
    if any(place.uid != str(os.geteuid()) for place in places):
        raise StokerError(f"job {job} is another user's. Only its owner can watch it.")
    if not (running := [place for place in places if place.state == "RUNNING"]):
        state = places[0].state.lower()
        raise StokerError(f"job {job} is {state}. Only a running job can be watched.")
    return running


def _in_jobs(places: Sequence[_JobPlace]) -> list[RunStatus]:
    if len(places) > _MOST_JOBS:
        raise StokerError(
            f"that is {len(places):,} running jobs, and each would get a step. Name one of them."
        )
    runs = []
    for place in places:
        try:
            runs += _in_job(place)
        except StokerError as error:
            if len(places) == 1:
                raise
            notice(f"warning: {error}")
    return runs


def _in_job(place: _JobPlace) -> list[RunStatus]:
    """Under salloc, the leader is on the login node. In a batch job, Slurm takes the question there."""
    if (runs := _here(place.job)) or place.batch_host == socket.gethostname():
        return runs
    command = native.command_line("status", job=place.job)
    argv, environment = options.in_running_job(command, place.job, place.batch_host)
    try:
        done = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ASKING_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise StokerError(f"{place.batch_host} does not answer. Check it with sinfo.") from None
    # A site's task prolog may print too.
    for answer in (json.loads(line) for line in done.stdout.splitlines() if line[:2] == b'{"'):
        if "error" in answer:
            raise StokerError(answer["error"])
        return list(answer["runs"])
    cause = " ".join(os.fsdecode(done.stderr).split()).rstrip(".")
    raise StokerError(f"cannot ask job {place.job}: {cause}. It may be ending; try again.")


def overview(run: RunStatus) -> Overview:
    figures = [node["statistics"] for node in run["nodes"] if node["statistics"]]
    served_bytes = sum(node["served_bytes"] for node in figures)
    read_bytes = served_bytes + sum(node["unserved_bytes"] for node in figures)
    return Overview(
        job=run["label"]["job_name"],
        folders=run["label"]["folders"],
        phase=run["phase"],
        elapsed_s=run["elapsed_s"],
        node_count=run["node_count"],
        staged_bytes=sum(node["staged_bytes"] for node in figures),
        room_bytes=sum(node["room_bytes"] for node in figures),
        complete=len(figures) >= run["node_count"] and all(node["complete"] for node in figures),
        read_bytes=read_bytes,
        served_bytes=served_bytes,
        served_share=served_bytes / read_bytes if read_bytes else None,
        shared_bytes=sum(node["shared_bytes"] for node in figures),
        backlog_bytes=sum(node["backlog_bytes"] for node in figures),
        trouble=[
            {"host": node["host"], "cause": cause}
            for node in run["nodes"]
            for cause in _troubles(node, run)
        ],
        nodes=run["nodes"],
    )


def _troubles(node: NodeStatus, run: RunStatus) -> Iterator[str]:
    if node["is_lost"]:
        yield "its agent has died."
    elif not node["statistics"]:
        yield f"its agent has been silent for {format_time(node['silent_s'])}."
    else:
        peers = (peer["statistics"] for peer in run["nodes"] if peer["statistics"])
        if count := sum(node["host"] in peer["unreachable"] for peer in peers):
            yield f"it is too slow for {counted(count, 'other node')}, or out of their reach."
        yield from node["warnings"]


def describe(run: Overview) -> str:
    name = f"Job {run.job}" if run.job else "A run on this host"
    staged = format_size(run.staged_bytes) + ("" if run.complete else ", and more to come")
    left = format_size(max(0, run.room_bytes - run.staged_bytes))
    room = f"{left} left of {format_size(run.room_bytes)}"
    if not run.room_bytes:
        staged, room = "nothing", "none. Staging needs --local, and a disk of the node's own."
    served = "nothing has been read"
    if run.served_share is not None:
        served = f"{int(100 * run.served_share)}% of the {format_size(run.read_bytes)} read"
    troubles = [f"{one['host']}: {one['cause']}" for one in run.trouble[:_MOST_TROUBLES_SHOWN]]
    if more := len(run.trouble) - len(troubles):
        troubles.append(f"and {more:,} more, which --json lists")
    rows = {
        "with": " ".join(run.folders),
        "staged": staged,
        "served": served,
        "traffic": f"{format_size(run.shared_bytes)} from the shared file system",
        "backlog": f"{format_size(run.backlog_bytes)} still to drain",
        "room": room,
        "trouble": f"\n{'':11}".join(troubles) or "none",
    }
    head = f"{name}: {run.phase} on {counted(run.node_count, 'node')}, {format_time(run.elapsed_s)} after its start"
    return "\n".join([head, *(f"  {label:9}{text}" for label, text in rows.items())])
