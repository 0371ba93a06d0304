"""The demo's real model: a CNN that Horovod trains from plain files and through the store."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.project.demo import sweep

CONFIG = Path("workflow/studies/demo-training.yaml")


@dataclass(frozen=True)
class Training:
    ranks: int
    accuracy: float


def train() -> Training:
    """Train from each source, and check that the store changed nothing of what the model learned."""
    rows = sweep.run([CONFIG], "results/scaling.csv")
    stored = [row for row in rows if row["source"] == "store"][-1]
    if len({w for row in rows if row["ranks"] == stored["ranks"] for w in _weights(row)}) != 1:
        raise StokerError(
            "the weights differ between the sources or the ranks. "
            "Please report this, with results/scaling/."
        )
    return Training(int(stored["ranks"]), float(stored["val_accuracy"]))


def _weights(row: sweep.Row) -> list[str]:
    """Return a digest of each rank's weights."""
    size = row["ranks" if row["launcher"] == "local" else "nodes"]
    path = "results/scaling/{launcher}/{workload}/{source}/{0}-{repeat}.json".format(size, **row)
    return [note["weights"] for note in json.loads(Path(path).read_bytes())["notes"]]
