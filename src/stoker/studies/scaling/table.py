"""Builds and reads the sweep's table, results/scaling.csv."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.quantities import counted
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
    *["node_hours", "gpu_hours", "turn", "unit", "later_utilization", "subset_share", "timed_s"],
    *["tier", "file_bytes", "files_per_sample", "threads", "hosts", "queue_s", "billed_hours"],
]
TEXT_COLUMNS = [
    *["workload", "source", "cache", "kind", "status", "launcher", "throughput", "collective"],
    *["limited_by", "mode", "unit", "tier", "hosts"],
]
# The first of these that a sweep has is its plain source, with which the others are compared.
SOURCE_NAMES = {
    "shared": "the shared files",
    "copy": "a local copy",
    "cache": "the cache",
    "store": "the store",
    "staged": "a pack that is staged first",
}
_NOTED = ("val_accuracy", "first_loss", "last_loss", "allreduce_mb_per_s")


def build(
    records: Sequence[PointRecord],
    tiers: Mapping[str, str | None] = {},
    counts_files: Collection[str] = (),
) -> pd.DataFrame:
    """`tiers` holds each workload's files. Those of `counts_files` give no `files_per_sample`."""
    rows = [
        _row(record, record.workload in counts_files) | {"tier": tiers.get(record.workload)}
        for record in records
    ]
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


def size_of(run: pd.Series) -> str:
    if run["launcher"] == "local":
        return counted(int(run["ranks"]), "rank")
    return counted(int(run["nodes"]), "node")


def _row(record: PointRecord, counts_files: bool) -> dict[str, Any]:
    notes = next(iter(record.notes), {})
    low, high = record.predicted_range or (None, None)
    files, size_bytes = record.dataset_files, record.dataset_bytes
    return {
        **record.model_dump(include=set(COLUMNS)),
        **{key: notes[key] for key in _NOTED if isinstance(notes.get(key), int | float)},
        "hosts": " ".join(record.hosts),
        "collective": notes.get("collective"),
        "throughput": record.throughput if record.outcome == OK else None,
        "unit": "files" if counts_files and record.throughput == "inferred" else "samples",
        "synthetic": int(record.synthetic),
        "epoch_samples": record.epoch_samples and round(record.epoch_samples),
        "file_bytes": round(size_bytes / files) if files and size_bytes else None,
        "node_hours": record.job_s and record.nodes * record.job_s / 3600,
        "gpu_hours": (record.job_s and record.gpus * record.job_s / 3600) or None,
        "predicted_low": low,
        "predicted_high": high,
    }


def write(table: pd.DataFrame, path: Path) -> None:
    tables.write(table, path)


def read(path: Path) -> pd.DataFrame:
    return tables.read(path, COLUMNS, TEXT_COLUMNS)
