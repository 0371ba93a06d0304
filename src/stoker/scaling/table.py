"""results/scaling.csv."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.scaling.records import OK, PointRecord

COLUMNS = [
    *["workload", "source", "nodes", "ranks", "repeat", "samples_per_s", "efficiency"],
    *["utilization", "stage_s", "cache", "kind", "status", "launcher", "later_samples_per_s"],
    "val_accuracy",
]
TEXT_COLUMNS = ["workload", "source", "cache", "kind", "status", "launcher"]
# A spreadsheet would run a cell that starts like this, unless a quote comes first.
FORMULA = r"^(?='*[=+\-@])"


def build(records: Sequence[PointRecord]) -> pd.DataFrame:
    rows = [
        record.model_dump() | {"val_accuracy": next(iter(record.notes), {}).get("val_accuracy")}
        for record in records
    ]
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"samples_per_s": float})
    per_rank = table["samples_per_s"] / table["ranks"]
    done = table.assign(per_rank=per_rank)[table["status"] == OK]
    smallest = done[done["ranks"] == done.groupby("workload")["ranks"].transform("min")]
    best = smallest.groupby(["workload", "source"])["per_rank"].median().groupby("workload").max()
    table["efficiency"] = per_rank / table["workload"].map(best)
    return table.sort_values(["workload", "source", "ranks", "repeat"])


def write(table: pd.DataFrame, path: Path) -> None:
    guarded = {name: table[name].str.replace(FORMULA, "'", regex=True) for name in TEXT_COLUMNS}
    write_atomically(
        path, table.assign(**guarded).to_csv(index=False, float_format="%.6g").encode()
    )


def read(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, usecols=COLUMNS, dtype=str, keep_default_na=False)
        numbers = {name: pd.to_numeric(table[name]) for name in COLUMNS if name not in TEXT_COLUMNS}
    except ValueError:
        raise StokerError(f"{path} is not as Stoker wrote it. Remove it and run again.") from None
    plain = {
        name: table[name].str.replace(r"^'(?='*[=+\-@])", "", regex=True) for name in TEXT_COLUMNS
    }
    return table.assign(**numbers, **plain)
