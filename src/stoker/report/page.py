"""Fills in the report's template."""

from __future__ import annotations

import base64
import importlib.metadata
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.report import plots
from stoker.scaling import table
from stoker.scaling.records import OK

FIGURES = ["samples_per_s", "later_samples_per_s", "efficiency", "utilization", "stage_s"]


def write(results: Path, page: Path) -> None:
    scaling = results / "scaling.csv"
    if not scaling.exists():
        raise StokerError(f"{scaling} does not exist. Run `make demo` or `scaling_sweep` first.")
    workloads = [
        _section(str(name), rows) for name, rows in table.read(scaling).groupby("workload")
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stoker.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["shown"] = lambda value, form: "" if pd.isna(value) else format(value, form)
    version = importlib.metadata.version("stoker")
    text = environment.get_template("report.html.j2").render(workloads=workloads, version=version)
    write_atomically(page, text.encode())


def _section(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    done = rows[rows["status"] == OK]
    groups = done.groupby(["ranks", "nodes", "source", "kind", "cache"])
    summary = groups[[*FIGURES, "val_accuracy"]].median().assign(runs=groups.size()).reset_index()
    at_largest = done[done["ranks"] == done["ranks"].max()]
    rates = at_largest.groupby("source")["samples_per_s"].median()
    compared = {"shared", "store"} <= set(rates.index)
    return {
        "name": name,
        "plot": base64.b64encode(plots.weak_scaling(done)).decode() if len(done) else None,
        "rows": summary.to_dict("records"),
        "failures": rows[rows["status"] != OK].to_dict("records"),
        "largest": done["ranks"].max(),
        "gain": rates["store"] / rates["shared"] if compared else None,
        "is_local": (rows["launcher"] == "local").any(),
        "all_cold": (done["cache"] == "cold").all(),
    }
