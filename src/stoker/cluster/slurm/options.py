"""Turns a site and a job's shape into options for sbatch, and for a step on each node."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from stoker.cluster.slurm import allocation, environment
from stoker.cluster.slurm.allocation import Allocation
from stoker.errors import notice
from stoker.runtime import variables

if TYPE_CHECKING:
    from stoker.config.site import JobSettings, Queue, Site

T = TypeVar("T")
# The site's `agent_srun`, one option a line, for `stoker run`, which reads no site file.
AGENT_OPTIONS = "STOKER_AGENT_SRUN"
AGENT_STEP = "stoker-agent"
# The default of `--packs`, which the site's `packs` sets.
PACKS_FOLDER = "STOKER_PACKS"


@dataclass(frozen=True)
class Shape:
    """What a job asks for."""

    nodes: int = 1
    ranks_per_node: int = 1
    cpus_per_rank: int = 1
    gpus_per_node: int = 0
    memory_bytes: int | None = None
    time_s: int = 1800
    # Whether the job stages on node-local storage, which some sites give only on request.
    uses_local: bool = False

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


def shape_of(job: JobSettings, nodes: int, uses_local: bool) -> Shape:
    return Shape(
        nodes=nodes,
        ranks_per_node=job.ranks_per_node,
        cpus_per_rank=job.cpus_per_rank,
        gpus_per_node=job.gpus_per_node,
        memory_bytes=job.memory,
        time_s=job.time,
        uses_local=uses_local,
    )


def sbatch_options(
    site: Site, shape: Shape, account: str | None, queues: Sequence[Queue] = ()
) -> list[str]:
    """Return the request for a job of this shape. The config's `queues` override the site's."""
    uses_gpus = shape.gpus_per_node > 0
    chosen = _matching_queues(site, shape, queues)

    def last(key: str, default: T) -> T:
        values = (getattr(queue, key) for queue in reversed(chosen))
        return next((value for value in values if value is not None), default)

    gpus = (site.gpu_option or site.gpu_gres).replace("{gpus}", str(shape.gpus_per_node))
    gres = [gpus if uses_gpus and not site.gpu_option else None]
    features = [last("constraint", site.constraint)]
    if shape.uses_local:
        gres.append(site.local_gres)
        features.append(site.local_constraint)
    named = {
        "account": last("account", account),
        "partition": last("partition", (uses_gpus and site.gpu_partition) or site.partition),
        "qos": last("qos", site.qos),
        "time": -(-shape.time_s // 60),
        "mem": shape.memory_bytes and f"{-(-shape.memory_bytes // 2**20)}M",
        # Slurm keeps only the last --gres or --constraint, so each is given once.
        "gres": ",".join(filter(None, gres)),
        "constraint": _all_of([feature for feature in features if feature]),
    }
    return [
        f"--nodes={shape.nodes}",
        f"--ntasks={shape.ranks}",
        f"--ntasks-per-node={shape.ranks_per_node}",
        f"--cpus-per-task={shape.cpus_per_rank}",
        *(f"--{name}={value}" for name, value in named.items() if value),
        *([gpus] if uses_gpus and site.gpu_option else []),
        *(["--exclusive"] if last("exclusive", site.exclusive) else []),
        *(option for request in (site, *chosen) for option in request.sbatch),
    ]


def max_time_s(site: Site, shape: Shape, queues: Sequence[Queue] = ()) -> int | None:
    """Return the longest time limit that a job of this shape may ask for, if a queue sets one."""
    limits = [queue.max_time for queue in _matching_queues(site, shape, queues) if queue.max_time]
    return limits[-1] if limits else None


def _matching_queues(site: Site, shape: Shape, queues: Sequence[Queue]) -> list[Queue]:
    return [q for q in (*site.queues, *queues) if q.applies_to(shape.nodes, shape.gpus_per_node)]


def stoker_run(site: Site, local: str | None) -> tuple[list[str], dict[str, str]]:
    """Return `stoker run` with the options that the site decides, and the variables to add."""
    interface = [f"--interface={site.interface}"] if site.interface else []
    agents = os.environ.get(AGENT_OPTIONS, "\n".join(site.agent_srun))
    added = {AGENT_OPTIONS: agents, PACKS_FOLDER: packs_folder(site)}
    return ["stoker", "run", f"--local={local or site.local}", *interface], added


def packs_folder(site: Site) -> str:
    """Return the folder for `--packs`. It is empty for none, as a user may choose by the variable."""
    try:
        return (
            os.environ[PACKS_FOLDER]
            if PACKS_FOLDER in os.environ
            else variables.expand(site.packs or "")
        )
    except variables.UnsetVariable as error:
        notice(f"warning: the site's `packs` needs ${error.name}, so this job keeps no packs.")
        return ""


def on_each_node(
    argv: Sequence[str], job: Allocation | None, name: str = "stoker"
) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run `argv` once on each node of `job`, or else here.

    The step goes beside the job's others, without their GPUs or memory.
    """
    if not job:
        return list(argv), dict(os.environ)
    step = [
        "srun",
        f"--job-name={name}",
        f"--nodes={job.node_count}",
        f"--ntasks={job.node_count}",
        "--ntasks-per-node=1",
        f"--nodelist={job.node_list}",
    ]
    words, env = _beside_others(step)
    return [*words, *argv], env | {allocation.JOB_MEMORY: str(allocation.memory_bytes() or "")}


def in_running_job(argv: Sequence[str], job: str, host: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run `argv` on one node of a job, from outside it."""
    where = [f"--jobid={job}", "--nodes=1", "--ntasks=1", f"--nodelist={host}", "--chdir=/"]
    words, env = _beside_others(["srun", "--job-name=stoker-status", *where])
    return [*words, *argv], environment.for_client(env)


def _beside_others(srun: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    step = [
        *srun,
        "--overlap",
        "--whole",
        "--cpu-bind=none",
        "--gres=none",
        "--mem=0",
        "--mpi=none",
        "--export=ALL",
        "--kill-on-bad-exit=0",
        "--wait=0",
        "--quiet",
        *os.environ.get(AGENT_OPTIONS, "").splitlines(),
    ]
    env = environment.without(
        environment.for_step(os.environ),
        *environment.TASK_COUNT,
        *environment.TASK_RESOURCES,
        *environment.JOB_RESOURCES,
        *environment.STANDARD_STREAMS,
    )
    return step, env


def _all_of(features: Sequence[str]) -> str:
    return "&".join(f"({text})" if "|" in text and len(features) > 1 else text for text in features)
