"""What Slurm tells any user of its cluster."""

import re
import shutil
from dataclasses import dataclass

from stoker.project.doctor.programs import output_of

# Features come last, since they may hold the separator.
_FORMAT = "%P|%a|%D|%c|%m|%l|%s|%G|%f"
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?:(\d+)")


@dataclass(frozen=True)
class NodeGroup:
    """The nodes of one kind in one partition."""

    partition: str
    is_default: bool
    count: int
    cpus: int
    memory_mib: int
    time_limit: str
    job_nodes: str
    gpus: int
    gpu_model: str
    other_gres: list[str]
    features: list[str]


@dataclass(frozen=True)
class Cluster:
    name: str
    version: str
    nodes: list[NodeGroup]
    mpi_plugins: list[str]
    default_mpi: str
    counts_memory: bool
    has_ibrun: bool

    @property
    def partitions(self) -> list[str]:
        return list(dict.fromkeys(kind.partition for kind in self.nodes))


def discover() -> Cluster | None:
    """Describe the cluster, or return None without Slurm. One that is silent raises StokerError."""
    if not shutil.which("sbatch"):
        return None
    settings = dict(
        re.findall(r"^(\w+) *= (.*)$", output_of("scontrol", "show", "config"), re.MULTILINE)
    )
    return Cluster(
        name=settings.get("ClusterName", "cluster"),
        version=settings.get("SLURM_VERSION", ""),
        nodes=parse_nodes(output_of("sinfo", "--noheader", "--exact", f"--format={_FORMAT}")),
        mpi_plugins=parse_plugins(output_of("srun", "--mpi=list")),
        default_mpi=settings.get("MpiDefault", "none").replace("(null)", "none"),
        counts_memory="MEMORY" in settings.get("SelectTypeParameters", "").upper(),
        has_ibrun=bool(shutil.which("ibrun")),
    )


def parse_nodes(listing: str) -> list[NodeGroup]:
    found = []
    for line in listing.splitlines():
        fields = [field.strip().replace("(null)", "") for field in line.split("|", 8)]
        if len(fields) < 9 or fields[1] != "up" or not _number(fields[2]):
            continue
        name, _, count, cpus, memory, time_limit, job_nodes, gres, features = fields
        gres = re.sub(r"\([^)]*\)", "", gres)
        model, gpus = max(_GPUS.findall(gres), key=lambda pair: int(pair[1]), default=("", "0"))
        found.append(
            NodeGroup(
                partition=name.removesuffix("*"),
                is_default=name.endswith("*"),
                count=_number(count),
                cpus=_number(cpus),
                memory_mib=_number(memory),
                time_limit=time_limit,
                job_nodes=job_nodes,
                gpus=int(gpus),
                gpu_model=model,
                other_gres=[g for g in gres.split(",") if g and not g.startswith("gpu:")],
                features=[feature for feature in features.split(",") if feature],
            )
        )
    return found


def parse_plugins(listing: str) -> list[str]:
    """Read `srun --mpi=list`. Old versions start each line with `srun:`."""
    return re.findall(r"^(?:srun:)?\s+(\w+)\s*$", listing, re.MULTILINE)


def _number(text: str) -> int:
    """Read a count of sinfo's: `64+` for nodes that differ, and `1.5K` for many."""
    match = re.match(r"(\d+(?:\.\d+)?)(K?)", text)
    return int(float(match[1]) * (1024 if match[2] else 1)) if match else 0
