"""Checks of the programs and environments on this machine."""

import importlib.util
import json
import os
import shutil
from typing import Any

from stoker.analysis.recorder import site_darshan
from stoker.checks import Check
from stoker.config.baseline import BaselineSettings
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.project.doctor import probe
from stoker.project.doctor.cluster import Cluster
from stoker.project.doctor.programs import output_of
from stoker.store import native
from stoker.studies.baseline import programs

Facts = dict[str, Any]
# The srun plugins that can start each MPI, best first. Cray's MPICH must match before the others.
_PLUGINS = {
    "cray": ("cray_shasta", "pmi2"),
    "open mpi": ("pmix",),
    "mpich": ("pmi2",),
    "intel": ("pmi2",),
}


def answers(output: str) -> list[Facts]:
    lines = (line.partition(probe.MARK)[2] for line in output.splitlines())
    return [json.loads(line) for line in lines if line]


def probe_argv(python: str) -> list[str]:
    return [python, probe.__file__]


def training(site: Site) -> tuple[Check, Facts | None]:
    """Ask the site's `python`, after its `setup`."""
    remedy = "Run `make setup` in a project, or set the site's `python` and `setup`."
    script = "\n".join(["set -e", *site.setup, 'exec "$@"'])
    try:
        (facts,) = answers(
            output_of("bash", "-c", script, "setup", *probe_argv(site.interpreter), timeout_s=120)
        )
    except (StokerError, ValueError) as error:
        return Check(
            "training", "warning", f"{site.interpreter} does not run: {error}", remedy
        ), None
    packages = facts["packages"]
    found = ", ".join([f"Python {facts['python']}", *(f"{n} {v}" for n, v in packages.items())])
    needed = ("tensorflow", "horovod", "mpi4py")
    if missing := [name for name in needed if not any(p.startswith(name) for p in packages)]:
        detail = f"{found}. The built-in models also need {' and '.join(missing)}."
        return Check("training", "warning", detail, remedy), facts
    return Check("training", "ok", f"{site.interpreter}: {found}"), facts


def plugin_for(facts: Facts | None, cluster: Cluster) -> str | None:
    """Choose srun's plugin for the training's MPI, or else for the one of `make setup`."""
    library = (facts or {}).get("mpi", "mpich").lower()
    wanted = next((names for word, names in _PLUGINS.items() if word in library), ("pmix", "pmi2"))
    return next((name for name in wanted if name in cluster.mpi_plugins), None)


def mpi(facts: Facts | None, site: Site, cluster: Cluster | None) -> Check:
    if cluster and site.mpi and site.mpi.partition("_v")[0] not in cluster.mpi_plugins:
        remedy = f"Set the site's `mpi` to one of {', '.join(cluster.mpi_plugins)}."
        return Check("mpi", "failed", f"srun has no plugin {site.mpi}.", remedy)
    if not facts or "mpi" not in facts:
        remedy = "Run `make setup`, or install mpi4py. The store and PyTorch's DDP need no MPI."
        return Check("mpi", "warning", "the training's Python has no mpi4py.", remedy)
    if not cluster or site.launcher != "srun":
        return Check("mpi", "ok", facts["mpi"])
    used, best = site.mpi or cluster.default_mpi, plugin_for(facts, cluster)
    detail = f"{facts['mpi']}, started with --mpi={used}"
    if best and used.startswith(best):
        return Check("mpi", "ok", detail)
    remedy = f"Set `mpi: {best}` in the site file." if best else "Use the site's own MPI."
    return Check("mpi", "warning", f"{detail}, may start as lone ranks.", remedy)


def gpus(site: Site, cluster: Cluster | None) -> Check:
    kinds = [kind for kind in cluster.nodes if kind.gpus] if cluster else []
    most = max((kind.gpus for kind in kinds), default=0 if cluster else probe.gpus())
    listed = dict.fromkeys(
        f"{k.gpus} {k.gpu_model or 'GPUs'} a node in {k.partition}" for k in kinds
    )
    detail = "; ".join(listed) or f"{most or 'none'} {'known to Slurm' if cluster else 'here'}"
    is_requested = site.gpu_option or site.gpu_gres
    if site.gpus_per_node > most and is_requested:
        detail += f", but the site asks for {site.gpus_per_node} a node."
        return Check("gpus", "failed", detail, f"Set the site's gpus_per_node to {most}.")
    if most and not site.gpus_per_node:
        remedy = "Set the site's gpus_per_node and ranks_per_node, and use envs/train-gpu."
        return Check("gpus", "warning", f"{detail}, but the site asks for none.", remedy)
    return Check("gpus", "ok", detail)


def workflow() -> Check:
    if not (native.TOOL.exists() and native.LIBRARY.exists()):
        return Check("workflow", "failed", "the native parts are missing.", "Reinstall Stoker.")
    modules = ("snakemake", "matplotlib")
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        remedy = "Run `make setup` in a project, or install stoker[workflow]."
        return Check("workflow", "warning", f"{', '.join(missing)}: not installed.", remedy)
    return Check("workflow", "ok", "Snakemake, its executor and the native parts are installed.")


def ior(baseline: BaselineSettings) -> Check:
    """Look for the program that the baseline would run, after its `setup`."""
    try:
        path = programs.environment_after(baseline.setup).get("PATH")
    except StokerError as error:
        return Check("ior", "warning", str(error), "The baseline cannot run until it succeeds.")
    remedy = "Load the site's IOR in baseline.setup: see `module spider ior`."
    if baseline.tool != "fio" and (found := shutil.which("ior", path=path)):
        return Check("ior", "ok", found)
    if baseline.tool == "ior" or baseline.ior_options:
        return Check("ior", "warning", "the baseline asks for IOR, which is missing.", remedy)
    if found := shutil.which("fio", path=path):
        if baseline.tool == "fio":
            return Check("ior", "ok", f"not asked for, so the baseline uses {found}.")
        return Check("ior", "ok", f"not on the PATH, so the baseline uses {found}.", remedy)
    lacking = "fio is not" if baseline.tool == "fio" else "neither IOR nor fio is"
    detail = f"{lacking} on the PATH, so the baseline cannot run."
    return Check("ior", "warning", detail, "Load one in baseline.setup, or run `make setup`.")


def darshan() -> Check:
    if library := site_darshan.find(os.environ):
        return Check("darshan", "ok", f"`stoker profile --darshan` would use {library}.")
    detail = "no runtime found, so `stoker profile` uses its own recorder."
    return Check("darshan", "ok", detail, "For the site's, see `module spider darshan`.")
