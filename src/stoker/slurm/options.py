"""Turns a site and a job's shape into sbatch and srun options, for rules and templates alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.config.site import JobSettings, Site

# What a job's own request leaves in the environment would contradict a step of one task a node.
_TASK_VARIABLES = (
    "SLURM_GPUS",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_TRES_",
    "SLURM_MEM_PER_",
    "SLURM_CPUS_PER_",
    "SRUN_CPUS_PER_",
    "SLURM_DISTRIBUTION",
    "SLURM_LABELIO",
)


@dataclass(frozen=True)
class Shape:
    nodes: int = 1
    ranks_per_node: int = 1
    cpus_per_rank: int = 1
    gpus_per_node: int = 0
    memory_bytes: int | None = None
    time_s: int = 1800
    # Whether the job stages on node-local storage, which some sites give only on request.
    uses_local: bool = False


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


def sbatch_options(site: Site, shape: Shape, account: str | None) -> list[str]:
    uses_gpus = shape.gpus_per_node > 0
    gres = [site.gpu_gres.replace("{gpus}", str(shape.gpus_per_node))] if uses_gpus else []
    named = {
        "account": account,
        "partition": (site.gpu_partition if uses_gpus else None) or site.partition,
        "time": -(-shape.time_s // 60),
        "mem": shape.memory_bytes and f"{-(-shape.memory_bytes // 2**20)}M",
        # Slurm keeps only the last --gres, so all resources go in one.
        "gres": ",".join(filter(None, [*gres, site.local_gres if shape.uses_local else None])),
        "constraint": site.local_constraint if shape.uses_local else None,
    }
    given = [f"--{name}={value}" for name, value in named.items() if value]
    return [*_tasks(shape), *given, *site.sbatch]


def srun_options(site: Site, shape: Shape, node_list: str | None = None) -> list[str]:
    """For the ranks of a training."""
    chosen = [f"--nodelist={node_list}"] if node_list else []
    mpi = [f"--mpi={site.mpi}"] if site.mpi else []
    return [*_tasks(shape), *chosen, *mpi, "--export=ALL", "--kill-on-bad-exit=1", *site.srun]


def each_node_step(nodes: int, node_list: str) -> list[str]:
    """One task on each node, beside the job's other steps and without their GPUs or memory."""
    return [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        f"--nodelist={node_list}",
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
    ]


def each_node_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if not k.startswith(_TASK_VARIABLES)}


def _tasks(shape: Shape) -> list[str]:
    return [
        f"--nodes={shape.nodes}",
        f"--ntasks={shape.nodes * shape.ranks_per_node}",
        f"--ntasks-per-node={shape.ranks_per_node}",
        f"--cpus-per-task={shape.cpus_per_rank}",
    ]
