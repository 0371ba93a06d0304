"""Builds and reads the sweep's table, results/scaling.csv."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.quantities import counted
from stoker.studies.engine import tables
from stoker.studies.engine.records import OK
from stoker.studies.engine.rows import Row
from stoker.studies.scaling.records import PointRecord


class PointRow(Row, frozen=True):
    """The columns of results/scaling.csv."""

    workload: str
    source: str
    nodes: int
    """It is 1 on a laptop."""
    ranks: int
    """On all nodes together."""
    repeat: int
    samples_per_s: float | None
    """Over all ranks, in the first epoch without its first step."""
    efficiency: float | None
    """Throughput per rank, as a share of the workload's best source at its smallest size."""
    utilization: float | None
    """The share of the first epoch not spent waiting for input."""
    stage_s: float | None
    """How long the start waited for staging or copying."""
    cache: str
    """`cold`, `warm` or `unverified`, as from `stoker evict`."""
    kind: str
    """`measured`, `emulated` or `predicted`."""
    status: str
    """`ok`, the cause of failure, or `skipped:` and why."""
    launcher: str
    """`slurm` or `local`."""
    later_samples_per_s: float | None
    """For the other epochs, which the page cache may serve."""
    val_accuracy: float | None
    """Of a built-in model, as are the losses."""
    throughput: str
    """`steps` if they were timed or reported, and otherwise `inferred`."""
    synthetic: int
    startup_s: float | None
    """From the launch to the first sample."""
    step_ms: float | None
    """The median step, without its wait."""
    elapsed_s: float | None
    """The time of the whole point."""
    epochs: int | None
    epoch_samples: int | None
    passing_utilization: float | None
    """The share that an emulator's preset must reach to pass."""
    first_loss: float | None
    last_loss: float | None
    collective: str
    """The library that joined the ranks."""
    allreduce_mb_per_s: float | None
    """4 MiB over the time of one allreduce."""
    predicted_low: float | None
    predicted_high: float | None
    """The ends of a prediction's range."""
    limited_by: str
    """What limits the predicted throughput."""
    mode: str
    batch: int | None
    gpus: int | None
    """Of all nodes."""
    gpu_utilization: float | None
    """How busy nvidia-smi or rocm-smi found them."""
    job_s: float | None
    """The whole training from launch to exit, with staging. Empty if a part was never timed."""
    wait_s: float | None
    """The part of `job_s` in which a rank waited for input."""
    timed_share: float | None
    """Under 1 if `duration` stopped the run. The rest of `job_s` is then extrapolated."""
    node_hours: float | None
    gpu_hours: float | None
    """What `job_s` costs, in nodes and in GPUs."""
    turn: float | None
    """The order in which the points started."""
    unit: str
    """What the rates count: `samples`, or `files`."""
    later_utilization: float | None
    subset_share: float | None
    """The share of the dataset on which later epochs were timed, if it was a subset."""
    timed_s: float | None
    """The time over which `samples_per_s` was measured."""
    tier: str
    """The shared tier that holds the dataset."""
    file_bytes: int | None
    """The mean size of its files."""
    files_per_sample: float | None
    threads: int | None
    """The readers of each rank of a model or the emulator."""
    hosts: str
    queue_s: float | None
    """The job's wait in the queue, where sacct answers."""
    billed_hours: float | None
    """Its time multiplied by Slurm's `billing`."""


COLUMNS = list(PointRow.model_fields)
TEXT_COLUMNS = PointRow.texts()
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
