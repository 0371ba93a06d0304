"""Builds and reads the sweep's table, results/scaling.csv."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.studies.engine import tables
from stoker.studies.engine.records import OK
from stoker.studies.scaling.records import PointRecord

COLUMNS = [
    *["workload", "source", "nodes", "ranks", "repeat", "samples_per_s", "efficiency"],
    *["utilization", "stage_s", "cache", "kind", "status", "launcher", "later_samples_per_s"],
    *["val_accuracy", "throughput", "synthetic", "startup_s", "step_ms", "elapsed_s", "epochs"],
    *["epoch_samples", "passing_utilization", "first_loss", "last_loss", "collective"],
    *["allreduce_mb_per_s", "predicted_low", "predicted_high", "limited_by"],
    *["mode", "batch", "gpus", "gpu_utilization", "job_s", "wait_s", "timed_share"],
    *["node_hours", "gpu_hours", "turn"],
]
TEXT_COLUMNS = [
    *["workload", "source", "cache", "kind", "status", "launcher", "throughput", "collective"],
    *["limited_by", "mode"],
]
_NOTED = ("val_accuracy", "first_loss", "last_loss", "allreduce_mb_per_s")


def build(records: Sequence[PointRecord]) -> pd.DataFrame:
    rows = list(map(_row, records))
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"samples_per_s": float})
    table["turn"] = pd.Series([record.started_at for record in records], dtype=float).rank()
    per_rank = table["samples_per_s"] / table["ranks"]
    done = table.assign(per_rank=per_rank)[is_measured(table)]
    smallest = done[done["ranks"] == done.groupby("workload")["ranks"].transform("min")]
    best = smallest.groupby(["workload", "source"])["per_rank"].median().groupby("workload").max()
    table["efficiency"] = per_rank / table["workload"].map(best)
    return table.sort_values(["workload", "source", "ranks", "repeat"])


def is_measured(table: pd.DataFrame) -> pd.Series[bool]:
    return (table["status"] == OK) & (table["kind"] != "predicted")


def _row(record: PointRecord) -> dict[str, Any]:
    notes = next(iter(record.notes), {})
    low, high = record.predicted_range or (None, None)
    files, files_per_sample = record.dataset_files, record.files_per_sample
    return {
        **record.model_dump(include=set(COLUMNS)),
        **{key: notes[key] for key in _NOTED if isinstance(notes.get(key), int | float)},
        "collective": notes.get("collective"),
        "throughput": record.throughput if record.outcome == OK else None,
        "synthetic": int(record.synthetic),
        "epoch_samples": round(files / files_per_sample) if files and files_per_sample else None,
        "node_hours": record.job_s and record.nodes * record.job_s / 3600,
        "gpu_hours": (record.job_s and record.gpus * record.job_s / 3600) or None,
        "predicted_low": low,
        "predicted_high": high,
    }


def write(table: pd.DataFrame, path: Path) -> None:
    tables.write(table, path)


def read(path: Path) -> pd.DataFrame:
    return _with_whole_jobs(tables.read(path, COLUMNS, TEXT_COLUMNS))


def _with_whole_jobs(table: pd.DataFrame) -> pd.DataFrame:
    """Stoker 0.1 did not time whole jobs, so for its rows they are worked out from the rates."""
    first, later = table["samples_per_s"], table["later_samples_per_s"]
    epochs_s = table["epoch_samples"] * (1 / first + (table["epochs"] - 1) / later.fillna(first))
    job_s = table["stage_s"].fillna(0) + table["startup_s"].fillna(0) + epochs_s
    estimates = {
        "job_s": job_s,
        "wait_s": epochs_s * (1 - table["utilization"]),
        "timed_share": 0 * job_s,
        "node_hours": table["nodes"] * job_s / 3600,
    }
    is_old = table["job_s"].isna() & is_measured(table)
    return table.assign(**{key: table[key].mask(is_old, new) for key, new in estimates.items()})
