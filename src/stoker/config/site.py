"""A cluster, as data."""

from pathlib import Path

from stoker.config import loader
from stoker.config.fields import Bytes, Count, Line, Record, Seconds, Several, Whole, expand_path
from stoker.errors import StokerError
from stoker.project.template import TEMPLATE


class JobSettings(Record):
    """What a site sets for every workload, and a workload may override."""

    ranks_per_node: Count = 1
    cpus_per_rank: Count = 1
    gpus_per_node: Whole = 0
    memory: Bytes | None = None
    """For each node."""
    time: Seconds = 1800
    """The time limit of one point's job."""
    duration: Seconds = 180
    """A point stops training after this long."""
    setup: Several[str] = []
    """Shell lines that each rank runs first, such as `module load`."""
    python: Line = ".envs/train/bin/python"
    """The interpreter that has TensorFlow and Horovod."""


class Site(JobSettings):
    local: Line = "${TMPDIR:-/tmp}"
    """Node-local storage. Variables expand on each node."""
    interface: Line | None = None
    """The network interface for reads between nodes. By default, the fastest."""
    partition: Line | None = None
    gpu_partition: Line | None = None
    gpu_gres: Line = "gpu:{gpus}"
    """How to ask for GPUs. Empty where a job gets whole nodes and may not ask."""
    local_gres: Line | None = None
    local_constraint: Line | None = None
    """What a job must request to get node-local storage."""
    mpi: Line | None = None
    """For srun's --mpi."""
    sbatch: Several[Line] = []
    srun: Several[Line] = []
    pack_cpus: Count = 2
    pack_time: Seconds = 4 * 3600


def find(name: str, project: Path) -> Path:
    """`name` is a path, or the stem of a file in the project's or Stoker's slurm/sites/."""
    if "/" in name or name.lower().endswith((".yaml", ".yml")):
        try:
            return expand_path(name)
        except ValueError as error:
            raise StokerError(f"site: {error}") from None
    roots = (TEMPLATE, project)
    known = {p.stem.lower(): p for root in roots for p in sorted(root.glob("slurm/sites/*.yaml"))}
    if name.lower() not in known:
        raise StokerError(f'site "{name}" is not in slurm/sites/. {loader.suggestion(name, known)}')
    return known[name.lower()]


def load(name: str, project: Path) -> Site:
    return loader.load(Site, find(name, project))
