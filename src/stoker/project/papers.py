"""Runs the experiments of the target `papers`, as a project of their own in papers/.

They use the studies' own rules and tables, and would otherwise replace the user's results.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stoker.cluster.slurm import client
from stoker.cluster.supervisor import Child
from stoker.config import loader
from stoker.config.settings import DEFAULT_TIERS, Settings
from stoker.errors import StokerError
from stoker.files import PRIVATE, write_atomically
from stoker.studies.engine.planning import Planner

FOLDER = Path("papers")
_CONFIG = FOLDER / "config.yaml"
_SIZES = Path("workflow/studies/papers.yaml")
_HEADER = f"# Written anew by each run. Change {_SIZES} instead.\n"
# What papers/ has of its own. It links to all else, so that a site's relative paths hold there too.
_OWN = {_CONFIG.name, FOLDER.name, "results", "reports", "logs", "data", "packs"}
_OWN |= {".snakemake", ".git"}
# The keys that describe the machine, and not an experiment.
_INHERITED: dict[str, Any] = dict.fromkeys(("site", "account", "max_node_hours", "queues"), True)
_INHERITED["baseline"] = {"tool", "setup", "mpi"}


def run(planner: Planner) -> int:
    """Run the experiments and score those that have results. Return the worse status."""
    status = _snakemake(planner)
    if any(FOLDER.glob("results/*.csv")):
        status = max(status, _wait_for(["stoker", "internal", "papers", FOLDER / "results"]))
    return status


def forecast(planner: Planner) -> None:
    """Print what the experiments can cost."""
    _snakemake(planner, "--dry-run", "--quiet=rules")


def _snakemake(planner: Planner, *options: str) -> int:
    _lay_out(planner)
    executor = "--profile=slurm" if planner.submits_jobs else "--cores=all"
    return _wait_for(["snakemake", executor, *options], FOLDER)


def _wait_for(argv: Sequence[object], folder: Path | None = None) -> int:
    """A Snakemake cancels its jobs only if it gets the signal that ends this one."""
    with Child(argv, cwd=folder) as child:
        child.forward_signals()
        return child.wait()


def _lay_out(planner: Planner) -> None:
    is_ours = _CONFIG.exists() and _CONFIG.read_bytes().startswith(_HEADER.encode())
    if not is_ours and any(FOLDER.glob("*")):
        raise StokerError(f"the target papers needs {FOLDER}/, which holds other files. Rename it.")
    # A `setup` line may hold a secret.
    write_atomically(_CONFIG, (_HEADER + loader.dump(_config(planner))).encode(), PRIVATE)
    for entry in Path().iterdir():
        if entry.name not in _OWN and not (link := FOLDER / entry).is_symlink():
            link.symlink_to(".." / entry)


def _config(planner: Planner) -> dict[str, Any]:
    """Put the experiments on this project's machine, with no more nodes than that has."""
    own = planner.settings.model_dump(mode="json", include=_INHERITED, exclude_unset=True)
    own["baseline"] = own.get("baseline") or {}
    tiers = zip(DEFAULT_TIERS, (planner.shared_tier(), planner.fast_tier()), strict=True)
    own["tiers"] = {name: tier.model_dump(exclude={"name"}) for name, tier in tiers}
    sizes = loader.read(_SIZES)
    if (sweep := loader.validate(Settings, [sizes]).scaling) and (most := _most_nodes(planner)):
        own["scaling"] = {"nodes": sorted({min(nodes, most) for nodes in sweep.nodes})}
    whole = loader.validate(Settings, [sizes, ("config.yaml", own)])
    return whole.model_dump(mode="json", exclude_unset=True)


def _most_nodes(planner: Planner) -> int | None:
    if not planner.submits_jobs:
        return planner.max_nodes
    return len(set(client.run("sinfo", "--noheader", "--Node", "--format=%N").split()))
