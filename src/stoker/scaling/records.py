"""The record that each point's job leaves in results/."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from stoker.errors import StokerError

OK = "ok"


class PointRecord(BaseModel, frozen=True, use_attribute_docstrings=True):
    format_version: Literal[1] = 1
    workload: str
    source: str
    nodes: int
    ranks: int
    repeat: int
    launcher: str
    """`slurm`, or `local` for ranks on one machine."""
    status: str
    """`ok`, or the cause of failure."""
    kind: Literal["measured", "emulated", "predicted"] = "measured"
    cache: Literal["cold", "warm", "unverified"] = "unverified"
    job_id: str | None = None
    samples_per_s: float | None = None
    """Over all ranks, in the first epoch without its first step."""
    later_samples_per_s: float | None = None
    """The same for the other epochs, which the page cache may serve."""
    utilization: float | None = None
    """The share of the first epoch not spent waiting for input."""
    stage_s: float | None = None
    notes: list[dict[str, Any]] = []
    """What each rank passed to `stoker.steps.note`."""
    store: list[dict[str, Any]] = []
    """Each node's figures, as from `stoker run --stats`."""


def failure_path(record: Path) -> Path:
    return record.with_suffix(".failed.json")


def read(record: Path) -> PointRecord | None:
    """Return the point's result or its failure, or nothing if it has not run."""
    for path in filter(Path.exists, (record, failure_path(record))):
        try:
            return PointRecord.model_validate_json(path.read_bytes())
        except ValueError:
            raise StokerError(f"{path} is damaged, or from a newer Stoker. Remove it.") from None
    return None
