"""Describes the nodes that a job measures on, for its record."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

import psutil

from stoker.cluster.slurm import allocation, client
from stoker.quantities import counted, format_size


def hosts() -> list[str]:
    """Name the job's nodes as Slurm does, in the order of their ranks."""
    if not (job := allocation.current()):
        return [os.environ.get("SLURMD_NODENAME") or platform.node()]
    # One node needs no scontrol, which a container may lack.
    return job.hosts() if job.node_count > 1 else [job.node_list]


def describe() -> str | None:
    """Name the processor, and count the CPUs and the memory."""
    if (job := allocation.current()) and not job.is_on_node:
        return _ask_slurm(job.node_list)
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus, memory = counted(psutil.cpu_count() or 1, "CPU"), psutil.virtual_memory().total
    return f"{model[1] if model else platform.machine()}, {cpus}, {format_size(memory)} of memory"


def _ask_slurm(node_list: str) -> str | None:
    """Under salloc this process may be on a login node, whose own hardware would mislead."""
    try:
        said = client.run("sinfo", "--noheader", "--Node", f"--nodes={node_list}", "--format=%c %m")
        cpus, memory_mib = map(int, said.split()[:2])
    except (client.SlurmError, ValueError):
        return None
    return f"{counted(cpus, 'CPU')}, {format_size(memory_mib << 20)} of memory"
