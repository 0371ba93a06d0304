"""A site file from what Slurm tells of a cluster."""

import json
import re
from pathlib import Path

from stoker.errors import StokerError
from stoker.project.doctor.cluster import Cluster, NodeGroup
from stoker.quantities import parse_time

_SPECIAL = re.compile("debug|test|dev|interactive|preempt|login|xfer|mig", re.IGNORECASE)
_DISK = re.compile("nvme|ssd|scratch|disk|tmp", re.IGNORECASE)
_MOST_CPUS, _MOST_PACK_CPUS, _PACK_S = 32, 16, 4 * 3600


def compose(cluster: Cluster, mpi: str | None) -> str:
    if not cluster.nodes:
        raise StokerError("Slurm lists no partition that is up. Check `sinfo`, and try again.")
    gpu = _best([kind for kind in cluster.nodes if kind.gpus])
    cpu = _best([kind for kind in cluster.nodes if not kind.gpus]) or gpu
    assert cpu
    trains = gpu or cpu
    ranks = trains.gpus or 1
    lines = [
        f"# Drafted by `stoker doctor` on {cluster.name}. Slurm does not tell a site's policies, so",
        "# compare it with the site's manual, then try it with `stoker doctor --launch`.",
        _line("partition", cpu.partition, _describe(cpu)),
    ]
    if gpu:
        lines += [_line("gpu_partition", gpu.partition, _describe(gpu))]
        lines += [_line("gpus_per_node", gpu.gpus)]
        if gpu.gpu_model:
            lines += [_line("gpu_gres", f"gpu:{gpu.gpu_model}:{{gpus}}")]
    lines += [
        _line("ranks_per_node", ranks),
        _line("cpus_per_rank", max(min(trains.cpus // ranks, _MOST_CPUS), 1)),
        _line("pack_cpus", max(min(cpu.cpus, _MOST_PACK_CPUS), 1)),
    ]
    if cluster.counts_memory:
        # One setting serves both partitions.
        memory_mib = max(min(cpu.memory_mib, trains.memory_mib) * 9 // 10, 1)
        lines += [_line("memory", f"{memory_mib}M", "for each node")]
    if cpu.time_limit[:1].isdigit() and 0 < parse_time(cpu.time_limit) < _PACK_S:
        lines += [_line("pack_time", cpu.time_limit, "the partition's limit")]
    if cluster.has_ibrun:
        lines += [_line("launcher", "ibrun")]
    elif mpi:
        lines += [_line("mpi", mpi, f"srun offers {', '.join(cluster.mpi_plugins)}")]
    lines += ["local: ${SLURM_TMPDIR:-${LOCAL_SCRATCH:-${TMPDIR:-/tmp}}}   # or auto"]
    lines += [f"# local_constraint: {name}" for name in trains.features if _DISK.search(name)]
    lines += [f"# local_gres: {name}" for name in trains.other_gres if _DISK.search(name)]
    lines += ["# qos: normal", "# python: /path/to/python", "# setup: [module load tensorflow]"]
    return "\n".join(lines) + "\n"


def _best(kinds: list[NodeGroup]) -> NodeGroup | None:
    """Choose the commonest nodes of the default partition, or else of any ordinary one."""

    def merit(kind: NodeGroup) -> tuple[bool, bool, int]:
        return not _SPECIAL.search(kind.partition), kind.is_default, kind.count

    return max(kinds, key=merit, default=None)


def _describe(kind: NodeGroup) -> str:
    return f"{kind.count} nodes; jobs of {kind.job_nodes} nodes; time limit {kind.time_limit}"


def _line(key: str, value: str | int, comment: str = "") -> str:
    setting = f"{key}: {json.dumps(value)}"
    return f"{setting:<28} # {comment}" if comment else setting


def write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("x")
    except FileExistsError:
        raise StokerError(
            f"{path} exists, and doctor overwrites nothing. Name a new file."
        ) from None
    try:
        with file:
            file.write(text)
    except OSError as error:
        path.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error
