"""The bandwidth test without the workflow, on the nodes of the current job."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from stoker.cluster.slurm import allocation
from stoker.config import loader, site
from stoker.config.settings import Settings
from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.studies.baseline import study
from stoker.studies.baseline.rows import Rate
from stoker.studies.engine import running
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import OK


def measure(folder: str, is_local: bool, changes: Sequence[str], site_name: str) -> str:
    """Measure a folder, and return a table. `changes` are KEY=VALUE, as in the `baseline` section."""
    section = dict(change.partition("=")[::2] for change in changes)
    tiers = {"given": {"path": folder, "local": is_local}}
    given = {"site": site_name, "tiers": tiers, "baseline": section}
    settings, job = loader.validate(Settings, [("--set", given)]), allocation.current()
    planner = Planner(settings, site.load(site_name, Path()), "slurm" if job else "local")
    assert settings.baseline
    count = job.node_count if job else 1
    planned = next(iter(study.jobs(planner, settings.baseline, planner.tiers()[0], count)))
    with tempfile.TemporaryDirectory(prefix=".stoker-", dir=Path.cwd()) as work:
        record = running.measure(planned, Path(work, "record.json"), Path(work, "log"))
    if record.outcome != OK:
        raise StokerError(record.status)
    rows = list(map(Rate.model_validate, record.rows[Rate.part]))
    heading = f"Measured on {folder} ({rows[0].file_system}) from {counted(count, 'node')}:"
    has_sizes = len(settings.baseline.transfer_size) > 1
    lines = [
        (
            row.test,
            f"{row.transfer_bytes >> 10}K" if row.transfer_bytes and has_sizes else "",
            row.rate,
            row.unit,
            f"({row.rate_min:,.1f} to {row.rate_max:,.1f})",
            "too short to trust" if row.too_short else "",
            f"by {row.tool}, cache {row.cache}",
        )
        for row in rows
    ]
    ranks = counted(rows[0].ranks_per_node, "rank")
    commands = [
        f"The last commands, with {ranks} a node:",
        *filter(None, (r.command for r in rows)),
    ]
    return "\n".join([heading, tabulate(lines, tablefmt="plain", floatfmt=",.1f"), *commands])
