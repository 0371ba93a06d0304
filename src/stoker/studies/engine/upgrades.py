"""Brings the figures that earlier releases stored up to today's meaning.

Tables are upgraded as they are read, since the report and `stoker compare` may not change them.
project/migrate.py upgrades the records, once.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Fields = dict[str, Any]


def table(name: str, stored: set[str], rows: pd.DataFrame) -> pd.DataFrame:
    """Upgrade the table NAME.csv, which has today's columns, of which its file had `stored`."""
    if name == "scaling" and "unit" not in stored:
        given = rows.astype(object).where(rows.notna(), None).to_dict("records")
        upgraded = rows.from_records(list(map(_sweep_row, given)), columns=rows.columns)
        return upgraded.astype(rows.dtypes.replace("int64", "float64").to_dict())
    # Before these columns, a node had one rank, and `tune` ran each stage once.
    ones = {"baseline": "ranks_per_node", "tune": "runs"}
    return rows.fillna({ones[name]: 1}) if name in ones else rows


def point(old: Fields, epoch_samples: float | None) -> Fields:
    """Return the fields that change in a point of version 1."""
    changes: Fields = {"source": "staged"} if old["source"] == "store" else {}
    first, later = old.get("samples_per_s"), old.get("later_samples_per_s")
    if old.get("kind") == "predicted" or not (first and epoch_samples):
        return changes
    later_epochs, timed_share = (old.get("epochs") or 1) - 1, old.get("timed_share")
    if timed_share is None:
        # Only the rates were recorded, so the whole job is worked out from them.
        epochs_s = epoch_samples * (1 / first + later_epochs / (later or math.inf))
        fed = old.get("utilization")
        changes |= {
            "job_s": (old.get("stage_s") or 0) + (old.get("startup_s") or 0) + epochs_s,
            "wait_s": None if fed is None else epochs_s * (1 - fed),
            "timed_s": epoch_samples / first,
            "timed_share": 0,
        }
    if later_epochs and not later and timed_share != 1:
        # The first epoch stood in for later ones, which a cache makes many times as fast.
        changes |= {"job_s": None, "wait_s": None}
    return changes


def _sweep_row(old: dict[Any, Any]) -> Fields:
    row = old | point(old, old["epoch_samples"])
    hours = row["job_s"] and row["job_s"] / 3600
    return row | {
        "node_hours": hours and hours * row["nodes"],
        "gpu_hours": hours and row["gpu_hours"],
        "unit": "files" if row["throughput"] == "inferred" else "samples",
    }
