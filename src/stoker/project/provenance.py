"""results/project.json: the versions, site and config of the latest run, for the report."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from stoker.cluster.slurm import client
from stoker.config import loader
from stoker.config.expect import Expectation
from stoker.config.settings import Settings
from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.redaction import Redactor
from stoker.studies.engine.planning import Planner

FILE_NAME = "project.json"
_PATH = Path("results", FILE_NAME)
_FRAMEWORKS = ("tensorflow", "tensorflow-cpu", "horovod", "mpi4py", "torch")


class Provenance(BaseModel, frozen=True):
    format_version: Literal[1, 2] = 2
    """In version 1, the records beside it have no fingerprints."""
    launcher: str
    versions: dict[str, str]
    site: dict[str, Any]
    config: dict[str, Any]


def expectations(results: Path) -> dict[str, Expectation]:
    """Return the `expect` of the latest run."""
    if not (path := results / FILE_NAME).exists():
        return {}
    try:
        given = {"expect": json.loads(path.read_bytes())["config"].get("expect")}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise StokerError(f"{path} is damaged. Remove it.") from None
    return loader.validate(Settings, [(str(path), given)]).expect


def write(planner: Planner) -> None:
    versions = {name: importlib.metadata.version(name) for name in ("stoker", "snakemake")}
    versions |= {"python": platform.python_version(), "linux": platform.release()}
    if planner.launcher == "slurm" and shutil.which("sbatch"):
        versions["slurm"] = client.run("sbatch", "--version").split()[-1]
    # Asking the training's Python itself would take the site's modules, and many seconds.
    prefix = Path(planner.site.interpreter).parent.parent
    libraries = [str(path) for path in prefix.glob("lib/python*/site-packages")]
    for name in _FRAMEWORKS:
        for package in importlib.metadata.distributions(name=name, path=libraries):
            versions[name] = package.version
    given = (
        part.model_dump(mode="json", exclude_unset=True)
        for part in (planner.site, planner.settings)
    )
    site, config = Redactor().fields(list(given))
    record = Provenance(
        launcher=planner.launcher,
        versions=versions,
        site=site,
        config=config,
    )
    write_atomically(_PATH, record.model_dump_json(indent=2).encode())
