"""Describes the node that a job measures on, for the report."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import psutil

from stoker.cluster.slurm import allocation
from stoker.quantities import counted, format_size


def describe() -> str | None:
    """Return None where this process is not on one of the job's nodes, as under salloc."""
    if (job := allocation.current()) and not job.is_on_node:
        return None
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus, memory = counted(psutil.cpu_count() or 1, "CPU"), psutil.virtual_memory().total
    return f"{model[1] if model else platform.machine()}, {cpus}, {format_size(memory)} of memory"
