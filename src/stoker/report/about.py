"""The report's last section: what the results came from, and what they cost."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.config import loader
from stoker.errors import StokerError
from stoker.project.provenance import FILE_NAME, Provenance
from stoker.redaction import Redactor
from stoker.report.blocks import Block, Code, Section, Table, Text

# Where pack stamps, studies' records and points' records lie.
_RECORDS = ("packs/*.json", "*/slurm/*.json", "*/local/*.json", "scaling/*/*/*/*.json")
_MOST_HOSTS = 8
_COSTS: dict[str, str | tuple[str, str]] = {
    "jobs": ("jobs", ",d"),
    "hours": ("node-hours", ",.3f"),
    "billed_hours": ("billed hours", ",.3f"),
    "queue_s": ("wait in the queue (s)", ",.0f"),
    "hosts": "nodes",
}


def section(results: Path) -> Section:
    return Section("About these results", [*_cost(results), *_origin(results / FILE_NAME)])


def summary(results: Path) -> str:
    """Say when the results were measured, and on what."""
    records = [record for _, record in _records(results)]
    starts = sorted(record["started_at"] for record in records if record.get("started_at"))
    days = [f"{datetime.datetime.fromtimestamp(at, datetime.UTC):%Y-%m-%d}" for at in starts]
    when = " to ".join(dict.fromkeys(days[:1] + days[-1:])) or "Date not recorded"
    # Packing may run on other nodes than the measurements.
    measuring = [record for record in records if "pack" not in record] or records
    nodes, gpus = ({r[key] for r in measuring if r.get(key)} for key in ("hardware", "gpu"))
    site = (
        _read(path).get("config", {}).get("site")
        if (path := results / FILE_NAME).exists()
        else None
    )
    hardware = "; ".join([*sorted(nodes), *sorted(gpus)]) or "hardware not recorded"
    return " · ".join([when, *([f"site {site}"] if site else []), hardware])


def _records(results: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted({path for pattern in _RECORDS for path in results.glob(pattern)}):
        yield path, _read(path)


def listed(hosts: Iterable[str]) -> str:
    """Name the first few of some nodes."""
    names = list(dict.fromkeys(hosts))
    rest = f" and {len(names) - _MOST_HOSTS:,} more" * (len(names) > _MOST_HOSTS)
    return ", ".join(names[:_MOST_HOSTS]) + rest


def _cost(results: Path) -> Iterator[Block]:
    jobs = pd.DataFrame(
        {
            "study": path.relative_to(results).parts[0],
            "jobs": 1,
            "hours": record.get("nodes", 1) * record["elapsed_s"] / 3600,
            **{key: record.get(key) for key in ("hosts", "queue_s", "billed_hours")},
        }
        for path, record in _records(results)
        if record.get("elapsed_s")
    )
    if jobs.empty:
        return
    studies = pd.concat([jobs, jobs.assign(study="all")]).groupby("study", sort=False)
    rows = studies[["jobs", "hours", "queue_s", "billed_hours"]].sum(min_count=1)
    rows["hosts"] = studies["hosts"].agg(lambda own: listed(own.explode().dropna()))
    shown = {key: heading for key, heading in _COSTS.items() if (rows[key].dropna() != "").any()}
    caption = "Measured inside the jobs whose records these are. Results that were replaced are not counted."
    caption += " The wait and the billed hours are sacct's, added up." * ("queue_s" in shown)
    yield Table(rows.reset_index(), {"study": "study", **shown}, caption)


def _origin(path: Path) -> Iterator[Block]:
    if not path.exists():
        yield Text("The versions, site and config were not recorded with these results.")
        return
    found = Provenance.model_construct(**_read(path))
    place = "through Slurm" if found.launcher == "slurm" else "on one machine"
    versions = ", ".join(f"{name} {version}" for name, version in found.versions.items())
    yield Text(f"The latest run was {place}, with {versions}. Its config, and then its site:")
    yield from (
        Code(loader.dump(document)) for document in Redactor().fields([found.config, found.site])
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise StokerError(f"{path} is damaged. Remove it.") from None
