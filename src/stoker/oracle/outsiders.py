"""The other client of the file system, which changes the files of a job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stoker.cluster.slurm import allocation, options
from stoker.cluster.tiers import mounts
from stoker.errors import StokerError
from stoker.oracle.workspace import Workspace


@dataclass(frozen=True)
class Outsider:
    # None if there is no other client, and a process of this host stands in.
    name: str | None
    # The workspace as it sees it, and how to start a program as it.
    folder: Path
    environment: Mapping[str, str]
    launcher: Sequence[str] = ()
    # For the job, so that it has no agent on the outsider's node.
    job_variables: Mapping[str, str] = field(default_factory=dict)


def find(space: Workspace, second_mount: Path | None) -> Outsider:
    if second_mount:
        there = second_mount.absolute() / space.folder.name
        if not there.is_dir():
            raise StokerError(
                f"{second_mount} does not show the files of {space.folder.parent}. "
                "Give --second-mount that same folder, as another mount shows it."
            )
        # All clients of one Lustre have the same device number.
        is_other = there.stat().st_dev != space.folder.stat().st_dev or (
            mounts.file_system(there) == "lustre" and there.resolve() != space.folder.resolve()
        )
        return Outsider(str(second_mount) if is_other else None, there, space.environment)
    job = allocation.current()
    hosts = job.hosts() if job else []
    here = os.environ.get("SLURMD_NODENAME")
    if not job or len(hosts) < 2:
        return Outsider(None, space.folder, space.environment)
    other = next(host for host in reversed(hosts) if host != here)
    alone = replace(job, node_count=1, node_list=other)
    launcher, environment = options.on_each_node([], alone, name="stoker-check")
    rest = {allocation.CHOSEN_NODES: ",".join(host for host in hosts if host != other)}
    return Outsider(other, space.folder, environment, launcher, rest)
