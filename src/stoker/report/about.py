"""The report's last section: what the results came from, and what they cost."""

from __future__ import annotations

import datetime
import json
from collections import defaultdict
from collections.abc import Iterator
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


def _cost(results: Path) -> Iterator[Block]:
    spent: dict[str, list[float]] = defaultdict(list)
    for path, record in _records(results):
        if record.get("elapsed_s"):
            hours = record.get("nodes", 1) * record["elapsed_s"] / 3600
            spent[path.relative_to(results).parts[0]].append(hours)
    if spent:
        spent["all"] = [hours for jobs in spent.values() for hours in jobs]
        rows = [
            {"study": name, "jobs": len(jobs), "hours": sum(jobs)} for name, jobs in spent.items()
        ]
        yield Table(
            pd.DataFrame(rows),
            {"study": "study", "jobs": ("jobs", ",d"), "hours": ("node-hours", ",.3f")},
            "Measured inside the jobs whose records these are. Results that were replaced are not counted.",
        )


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
