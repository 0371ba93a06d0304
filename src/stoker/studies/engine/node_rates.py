"""Each node's own rate in a job, and whether it is slower than the others'."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from stoker.studies import comparing
from stoker.studies.engine.rows import Kind, Row

# Nodes that compete for one server get unequal shares, so a smaller gap names no node.
SLOW_SHARE = 0.75


class NodeRate(Row, frozen=True):
    """A row of results/STUDY_nodes.csv, which exists once a job has run on several nodes."""

    part: ClassVar[str] = "_nodes"

    node: str
    nodes: int
    tier: str = ""
    test: str = ""
    workload: str = ""
    source: str = ""
    repeat: int | None = None
    rate: float
    rate_min: float
    rate_max: float
    unit: str
    rates: str
    """Of the runs, parted by spaces."""
    relative: float
    relative_low: float | None
    relative_high: float | None
    """Its rate over that of the median of the other nodes, with the interval."""
    slow: bool
    kind: Kind = "measured"


def compare(rates: Mapping[str, Sequence[float]], **labels: Any) -> Iterator[NodeRate]:
    """Make the rows of nodes that made each of their runs at the same time."""
    if len(rates) < 2 or not all(runs and min(runs) > 0 for runs in rates.values()):
        return
    ranked = [sorted(run) for run in zip(*rates.values(), strict=True)]
    for node, runs in rates.items():
        others = list(map(_median_without, ranked, runs))
        relative = comparing.ratio(runs, others, among=len(rates))
        yield NodeRate.model_validate(
            {
                **labels,
                **relative.cells("relative"),
                "node": node,
                "nodes": len(rates),
                "rate": statistics.median(runs),
                "rate_min": min(runs),
                "rate_max": max(runs),
                "rates": " ".join(f"{run:.6g}" for run in runs),
                "slow": relative.is_below_one and relative.likely <= SLOW_SHARE,
            }
        )


def _median_without(rates: Sequence[float], own: float) -> float:
    others = list(rates)
    others.remove(own)
    return statistics.median(others)
