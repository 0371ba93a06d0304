"""Turns a rule's resources into sbatch options and a cost."""

import shlex
from collections.abc import Mapping
from typing import Any

from stoker.cluster.slurm.options import Shape
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.studies.engine.planning import Planner

# The profile sets this resource, which tells a Snakefile that its jobs go to Slurm.
SBATCH = "sbatch"
_NAMED = {"slurm_account": "account", "slurm_partition": "partition", "constraint": "constraint"}


def shape_of_rule(resources: Mapping[str, Any], threads: int, site: Site) -> Shape:
    """Read Snakemake's standard resources. A rule without `runtime` gets the site's `time`."""

    def count(*names: str) -> int:
        name = next((name for name in names if resources.get(name)), names[0])
        if not isinstance(value := resources.get(name) or 0, int) or value < 0:
            raise StokerError(f'the resource {name} is "{value}". Give it a whole number.')
        return value

    nodes = count("nodes") or 1
    ranks_per_node = count("tasks_per_node") or -(-count("tasks") // nodes) or 1
    cpus = count("cpus_per_task") or threads
    memory_mb = count("mem_mb")
    return Shape(
        nodes=nodes,
        ranks_per_node=ranks_per_node,
        cpus_per_rank=cpus,
        gpus_per_node=count("gpu", "gpus"),
        memory_bytes=(memory_mb or count("mem_mb_per_cpu") * cpus * ranks_per_node) * 10**6 or None,
        time_s=60 * count("runtime") or site.time,
    )


def sbatch_options(planner: Planner, resources: Mapping[str, Any], threads: int) -> list[str]:
    """Return any rule's options, with the site's account and queues.

    The resource `sbatch` gives all the options, and the others are those of Snakemake's own
    slurm executor.
    """
    given, account = str(resources.get(SBATCH) or ""), planner.settings.account
    if given:
        options = _split(resources, SBATCH)
        has_account = any(option.startswith(("--account", "-A")) for option in options)
        return [f"--account={account}", *options] if account and not has_account else options
    return [
        *planner.sbatch_options(shape_of_rule(resources, threads, planner.site)),
        *(f"--{option}={resources[key]}" for key, option in _NAMED.items() if resources.get(key)),
        *_split(resources, "slurm_extra"),
    ]


def _split(resources: Mapping[str, Any], name: str) -> list[str]:
    try:
        return shlex.split(str(resources.get(name) or ""))
    except ValueError:
        raise StokerError(f"the resource {name} has an unclosed quote. Close it.") from None
