"""Checks of the tiers and datasets, as this machine sees them."""

import os
import shlex
from pathlib import Path

from stoker.checks import Check
from stoker.cluster.slurm import environment
from stoker.cluster.tiers import free_space, mounts
from stoker.config.fields import expand_path
from stoker.config.settings import DEFAULT_TIERS, Settings
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.oracle import suite
from stoker.quantities import format_size
from stoker.runtime import local_storage

_ON_NODES = "`stoker doctor --launch` checks it on the compute nodes."
_SHORT_CHECKS, _SHORT_CALLS = ("cache", "buffer"), 100


def tiers(settings: Settings, site: Site, has_slurm: bool) -> list[Check]:
    shared = {name: expand_path(t.path) for name, t in settings.tiers.items() if not t.local}
    local = {name: tier.path for name, tier in settings.tiers.items() if tier.local}
    shared = shared or {DEFAULT_TIERS[0]: Path.cwd()}
    return [
        *(check for name, path in shared.items() for check in _shared(name, path)),
        *(
            _local(name, text, has_slurm)
            for name, text in (local or {DEFAULT_TIERS[1]: site.local}).items()
        ),
    ]


def _shared(name: str, path: Path) -> list[Check]:
    """Describe a shared tier, and run a short form of `stoker check` there, on this host alone."""
    folder = _folder(name, path)
    if folder.status != "ok":
        return [folder]
    there, outside_jobs = free_space.nearest(path), environment.for_client(os.environ)
    asked = suite.Request(there, _SHORT_CHECKS, _SHORT_CALLS, environment=outside_jobs)
    _, *found = suite.run(asked)
    in_full = f"`stoker check {shlex.quote(str(there))}` checks more."
    if faults := [it for it in found if it.status != "ok"]:
        worst = min(faults, key=lambda it: it.status != "failed")
        detail = f"--{worst.name}: {worst.detail}"
        return [folder, Check(f"calls in {name}", worst.status, detail, in_full)]
    detail = "random calls under --cache and --buffer gave the plain folder's results."
    return [folder, Check(f"calls in {name}", "ok", detail, in_full)]


def _folder(name: str, path: Path) -> Check:
    # Stoker makes a tier's folder, so the nearest one that exists decides.
    there = free_space.nearest(path)
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        remedy = f"Give tiers.{name}.path a folder that you may write to."
        return Check(f"tier {name}", "failed", f"cannot write to {there}.", remedy)
    kind = mounts.file_system(there)
    detail = f"{path}: {kind}, room for {format_size(free_space.left(there).bytes)}"
    charged = ". It is RAM, which counts against a job's memory." * (kind in mounts.IN_MEMORY)
    return Check(f"tier {name}", "ok", detail + charged)


def _local(name: str, text: str, has_slurm: bool) -> Check:
    try:
        found = local_storage.find(text)
        check = _folder(name, found.path)
        if network := found.network:
            detail = f"on this host, {text} is on a network file system ({network})."
            remedy = "Stoker does not stage there. Name a node's own disk, or `auto`."
            return Check(check.name, "warning", detail, f"{remedy} {_ON_NODES * has_slurm}".strip())
    except StokerError as error:
        check = Check(f"tier {name}", "failed", str(error), "Correct the path of the local tier.")
    if not has_slurm:
        return check
    # A login node need not have what the compute nodes have.
    if check.status == "failed":
        return Check(check.name, "warning", f"{text} is not usable on this host.", _ON_NODES)
    return Check(check.name, "ok", f"on this host, {check.detail}", _ON_NODES)


def datasets(settings: Settings) -> list[Check]:
    found = []
    for name, dataset in settings.datasets.items():
        if dataset.builtin or dataset.synthetic:
            continue
        place = dataset.file_list or dataset.path or dataset.pack
        if place and os.access(place, os.R_OK):
            found.append(Check(f"dataset {name}", "ok", str(place)))
        else:
            remedy = f"Correct datasets.{name} in the config."
            found.append(Check(f"dataset {name}", "failed", f"cannot read {place}.", remedy))
    return found
