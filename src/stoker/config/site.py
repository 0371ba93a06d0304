"""A cluster, as data."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import model_validator

from stoker.config import loader
from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Line,
    Record,
    Seconds,
    Several,
    Text,
    Whole,
    expand_path,
)
from stoker.config.slurm_options import SbatchOptions, SrunOptions
from stoker.config.template import TEMPLATE
from stoker.errors import StokerError
from stoker.runtime import variables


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
    """A point stops this long after its first sample."""
    startup: Seconds = 900
    """A point fails if its first sample takes longer than this from the launch."""
    setup: Several[Text] = []
    """Shell lines that each rank runs first, such as `module load`."""
    python: Line = ".envs/train/bin/python"
    """The interpreter that has TensorFlow and Horovod."""

    @property
    def interpreter(self) -> str:
        """A bare name is left for the PATH, which `setup` may change."""
        try:
            return str(Path(variables.expand(self.python)))
        except variables.UnsetVariable:
            return self.python


class Request(Record):
    """What a job asks of Slurm, apart from its shape."""

    partition: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    exclusive: bool | None = None
    """Whether the job keeps others off its nodes."""
    sbatch: SbatchOptions = []
    """More options."""


class Queue(Request):
    """A request for some jobs only. Where several apply, the last to set a key wins."""

    min_nodes: Count = 1
    max_nodes: Count | None = None
    gpus: bool | None = None
    """True for jobs that need GPUs, and false for those that need none."""
    max_gpus: Count | None = None
    """On each node."""
    account: Line | None = None
    max_time: Seconds | None = None
    """The longest time limit that Slurm accepts for these jobs."""

    @model_validator(mode="after")
    def _can_apply(self) -> Self:
        if self.max_nodes and self.max_nodes < self.min_nodes:
            raise ValueError("max_nodes is below min_nodes, so no job fits. Swap them.")
        return self

    def applies_to(self, nodes: int, gpus_per_node: int) -> bool:
        fits = self.min_nodes <= nodes <= (self.max_nodes or nodes)
        has_room = gpus_per_node <= (self.max_gpus or gpus_per_node)
        return fits and has_room and self.gpus in (None, gpus_per_node > 0)


class Site(JobSettings, Request):
    local: Line = "${TMPDIR:-/tmp}"
    """Node-local storage, or `auto` to find a disk. Variables expand on each node."""
    packs: Line | None = None
    """A shared folder for `--packs`, unless $STOKER_PACKS is set. Variables expand in the job."""
    interface: Line | None = None
    """The network interface for reads between nodes. By default, the fastest."""
    gpu_partition: Line | None = None
    queues: Several[Queue] = []
    gpu_gres: Line = "gpu:{gpus}"
    """How to ask for GPUs. Empty where a job gets whole nodes and may not ask."""
    gpu_option: Line | None = None
    """An sbatch option in place of `gpu_gres`, such as `--gpus-per-node={gpus}`."""
    local_gres: Line | None = None
    local_constraint: Line | None = None
    """What a job must request to get node-local storage."""
    mpi: Line | None = None
    """For srun's --mpi."""
    launcher: Annotated[Literal["srun", "ibrun"], AnyCase] = "srun"
    """What starts the ranks."""
    srun: SrunOptions = []
    """More options for the launcher."""
    gpu_srun: SrunOptions = []
    """More again, where each task has a GPU of its own, such as `--gpus-per-task=1`."""
    gpu_setup: Several[str] = []
    """Shell lines that a rank with GPUs runs after `setup`, and that no workload overrides."""
    agent_srun: SrunOptions = []
    """For the step that stages beside the ranks, such as `--network=no_vni`."""
    max_shared_nodes: Count = 64
    """A sweep reads plain shared files on no more nodes than this, since that slows others too."""
    pack_cpus: Count = 2
    pack_time: Seconds = 4 * 3600


def find(name: str, project: Path) -> Path:
    """Return the file of a site: `name` is a path, or a stem in the project's or Stoker's slurm/sites/."""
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
