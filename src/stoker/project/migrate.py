"""Migrates the records of version 1 under results/ to version 2, before a run plans its jobs.

A record of version 1 may lack its outcome and its fingerprint, and a point's source `store` is
what is now called `staged`.
"""

import ast
import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from stoker.config.settings import Settings
from stoker.config.site import Site
from stoker.errors import StokerError, notice
from stoker.files import PRIVATE, write_atomically
from stoker.project.planned import PlannedJobs
from stoker.quantities import counted
from stoker.store import packs
from stoker.studies.engine import records, upgrades
from stoker.studies.engine.jobs import Job
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import FAILED, OK, SKIPPED, Fingerprint, JobRecord
from stoker.studies.engine.upgrades import Fields
from stoker.studies.registry import SPECS
from stoker.studies.tune.repack import Repack

_RESULTS = Path("results")
_LATEST_RUN = _RESULTS / "project.json"
# The latest run that wrote no fingerprints. It stays for records that no config has named yet.
# It is private, since records are rebuilt from its `setup`, secrets and all.
_KEPT_RUN = _RESULTS / "project-0.1.json"
_METADATA = Path(".snakemake/metadata")


class Migration:
    """Only this process sees the migrated records until they are written, so a dry run is safe."""

    def __init__(self, planner: Planner) -> None:
        self._origins = _Origins(planner)
        new = {path: _upgraded(path, fields) for path, fields in _of_version_1()}
        # A fingerprint is made from other records, which must be readable by then.
        for path, fields in new.items():
            _show(path, fields)
        for path, fields in new.items():
            fields |= self._origins.stamp(path, fields)
            _show(path, fields)
        self._paths = [path for path, fields in new.items() if fields.get("fingerprint")]

    def explain(self) -> None:
        if count := sum(path != _new_path(path) for path in self._paths):
            notice(
                f"the source `staged` takes over {counted(count, 'old point')} of `store`, which "
                "staged first. `store` now starts at once, as `stoker run` does."
            )

    def write(self) -> None:
        self._origins.keep_run()
        for path in self._paths:
            _write(path)


def _show(path: Path, fields: Fields) -> None:
    records.UNWRITTEN.update({path: None, _new_path(path): json.dumps(fields).encode()})


def _of_version_1() -> Iterator[tuple[Path, Fields]]:
    patterns = {re.sub(r"\{\w+\}", "*", spec.record_path) + ".json" for spec in SPECS.values()}
    for path in sorted({path for pattern in patterns for path in _RESULTS.glob(pattern)}):
        # The job that owns a damaged record says so.
        with suppress(ValueError, AttributeError):
            if (fields := json.loads(path.read_bytes())).get("format_version", 1) == 1:
                yield path, fields


def _new_path(path: Path) -> Path:
    is_staged = path.parts[1] == "scaling" and path.parent.name == "store"
    return path.parent.with_name("staged") / path.name if is_staged else path


def _upgraded(path: Path, old: Fields) -> Fields:
    status = str(old.get("status", OK))
    outcome = OK if status == OK else SKIPPED if status.startswith(SKIPPED) else FAILED
    new: Fields = {"outcome": outcome} | old | {"format_version": records.VERSION}
    if path.parts[1] == "scaling":
        epoch_samples = (old.get("dataset_files") or 0) / (old.get("files_per_sample") or 1)
        new |= upgrades.point(old, epoch_samples) | {"epoch_samples": epoch_samples or None}
        if fingerprint := new.get("fingerprint"):
            fingerprint["settings"]["point"]["source"] = new["source"]
    return new


def _write(path: Path) -> None:
    """The old record goes last, so a migration that is cut short is done again."""
    new, status = _new_path(path), path.stat()
    write_atomically(new, records.UNWRITTEN.pop(new) or b"")
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
    if new != path:
        log, new_log = (Path("logs", *p.parts[1:]).with_suffix(".log") for p in (path, new))
        beside = [(path.with_suffix(s), new.with_suffix(s)) for s in (".out", ".profile")]
        for source, target in (*beside, (log, new_log)):
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        path.unlink()
        del records.UNWRITTEN[path]


class _Origins:
    """Finds what a record was measured with, where its fingerprint does not say.

    Without a fingerprint, its settings are in Snakemake's metadata. For results that were moved without that, the config
    of their latest run stands in.
    """

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    def stamp(self, path: Path, fields: Fields) -> Fields:
        """Return the fields that the record lacks, or none while no config names its job."""
        job = next(filter(None, (_find(jobs, _new_path(path)) for jobs in self._configs)), None)
        if not job:
            return {}
        if fingerprint := fields.get("fingerprint"):
            # The scripts as they are now stand in for those that were run.
            kept = Fingerprint.model_validate({"scripts": job.spec.scripts()} | fingerprint)
            return {"fingerprint": kept.redacted().model_dump()}
        added: Fields = {
            "fingerprint": self._fingerprint(path, job, fields).redacted().model_dump()
        }
        if isinstance(job.spec, Repack):
            with suppress(StokerError):
                added["pack"] = {"id": packs.pack_id(job.spec.packing.pack)}
        return added

    def keep_run(self) -> None:
        if self._run and not _KEPT_RUN.exists():
            write_atomically(_KEPT_RUN, json.dumps(self._run, indent=2).encode(), PRIVATE)

    def _fingerprint(self, path: Path, job: Job, fields: Fields) -> Fingerprint:
        made_with = _overlaid(job.spec.model_dump(mode="json"), _stored_settings(path))
        if point := made_with.get("point"):
            point["source"] = fields.get("source", point["source"])
        spec, now = type(job.spec).model_validate(made_with), job.fingerprint()
        labels = {key: value for key, value in spec.labels().items() if fields.get(key) is not None}
        is_its_own = all(fields[key] == value for key, value in labels.items())
        changed = {name: "another" for name in now.inputs if self._has_changed(Path(name), fields)}
        settings = spec.settings() if is_its_own else {}
        return now.model_copy(update={"settings": settings, "inputs": now.inputs | changed})

    def _has_changed(self, needed: Path, fields: Fields) -> bool:
        record = JobRecord.read(needed)
        if not needed.is_relative_to(_RESULTS / "packs"):
            return (record.started_at or 0) > (fields.get("started_at") or 0)
        pack = getattr(record, "pack", {})
        is_same = self._run.get("packs", {}).get(str(needed), pack["id"]) == pack["id"]
        return not is_same or fields.get("dataset_bytes") not in (None, pack["bytes"])

    @cached_property
    def _run(self) -> Fields:
        with suppress(FileNotFoundError, ValueError, KeyError):
            if _KEPT_RUN.exists():
                return dict(json.loads(_KEPT_RUN.read_bytes()))
            if (run := json.loads(_LATEST_RUN.read_bytes()))["format_version"] == 1:
                paths = _RESULTS.glob("packs/*.json")
                return {**run, "packs": {str(p): JobRecord.read(p).identity for p in paths}}
        return {}

    @cached_property
    def _configs(self) -> list[PlannedJobs]:
        """The jobs of that latest run, and then those of this one."""
        planners = [self._planner]
        with suppress(ValueError, KeyError):
            run = self._run
            settings, site = (
                Settings.model_validate(run["config"]),
                Site.model_validate(run["site"]),
            )
            planners.insert(0, Planner(settings, site, run["launcher"]))
        return list(map(PlannedJobs, planners))


def _find(jobs: PlannedJobs, record: Path) -> Job | None:
    try:
        return jobs.find(record)
    except StokerError:
        return None


def _stored_settings(record: Path) -> Fields:
    with suppress(OSError, ValueError, SyntaxError, LookupError, TypeError):
        name = base64.urlsafe_b64encode(bytes(record)).decode()
        (text,) = json.loads((_METADATA / name).read_bytes())["params"]
        given = json.loads(ast.literal_eval(text))
        if "kind" in given:
            return dict(given["fields"])
        return {"point" if "workload" in given else "packing": given}
    return {}


def _overlaid(now: Any, old: Any, key: str = "") -> Any:
    """Put in the old values of the settings that both have, but for a move of the project."""
    # The keys of `counts` are settings themselves.
    if isinstance(now, dict) and isinstance(old, dict) and key != "counts":
        return now | {name: _overlaid(now[name], old[name], name) for name in now.keys() & old}
    if isinstance(now, list) and isinstance(old, list) and len(now) == len(old):
        return list(map(_overlaid, now, old))
    folder = records.project_folder()
    is_inside = isinstance(now, str) and now.startswith(f"{folder}/")
    return now if is_inside and str(old).endswith(now.removeprefix(folder)) else old
