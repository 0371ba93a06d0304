"""The ways of saving that the `checkpoint` study compares, and the row that each gets."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from stoker.studies import comparing
from stoker.studies.engine.cache import coldest
from stoker.studies.engine.rows import Cache, Kind, Row, spread
from stoker.studies.engine.spec import NamedTier

# The direct case, unchanged, under `stoker run --buffer`.
RUN_BUFFER = "run-buffer"


class Case(NamedTuple):
    # "none", "direct", "buffer" for `stoker.checkpoint`, or RUN_BUFFER.
    method: str
    tier: str = ""
    buffer: str = ""

    @property
    def label(self) -> str:
        through = f" through {self.buffer}" if self.buffer else ""
        through += " with --buffer" * (self.method == RUN_BUFFER)
        return f"to {self.tier}{through}" if self.tier else "no checkpoints"


# What the driver said of each run.
Answers = dict[Case, list[dict[str, Any]]]


class CheckpointTime(Row, frozen=True):
    has_status: ClassVar[bool] = True

    method: str
    """`none`, `direct`, `buffer` for `stoker.checkpoint`, or `run-buffer` for `--buffer`."""
    tier: str
    """Where the checkpoints end up."""
    buffer: str
    """The local tier that they pass through."""
    model: str
    dataset: str
    synthetic: bool
    batch: int | None = None
    steps: int | None = None
    checkpoints: int
    checkpoint_bytes: int
    runs: int
    run_s: float
    """The median time of a run."""
    run_s_min: float
    run_s_max: float
    stall_s: float
    """The median time for which one checkpoint stops the training."""
    stall_s_min: float
    stall_s_max: float
    last_drain_s: float
    """From the last step until all is durable."""
    cache: Cache
    """Of the images, or of the shards before they are restored."""
    kind: Kind = "measured"
    job_s: float | None = None
    """From the first step until all is durable."""
    stalled_s: float | None = None
    """The part of `job_s` for which checkpoints stopped the training."""
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    """For a buffer: `job_s` straight to the same tier over this one, with its interval."""
    # The rest is for sharded checkpoints.
    nodes: int | None = None
    ranks: int | None = None
    scale: float | None = None
    pause_s: float | None = None
    save_gb_per_s: float | None = None
    """`checkpoint_bytes` over `stall_s`. Under `--buffer` this is not the tier's rate."""
    restore_s: float | None = None
    """The median time in which the slowest rank reads a shard that another node saved."""
    restore_s_min: float | None = None
    restore_s_max: float | None = None
    restore_gb_per_s: float | None = None
    buffered_share: float | None = None
    """Of the bytes saved under `--buffer`. The others went straight to the tier."""


def cases(tiers: Sequence[NamedTier]) -> list[Case]:
    direct = [Case("direct", tier.name) for tier in tiers]
    pairs = [(slow, fast) for slow in tiers for fast in tiers if fast.local and not slow.local]
    buffered = [Case(way, a.name, b.name) for a, b in pairs for way in ("buffer", RUN_BUFFER)]
    return [Case("none"), *direct, *buffered]


def timings(case: Case, answers: Answers) -> dict[str, Any]:
    """Work out the columns of a case's row that follow from the times of the runs."""
    runs = answers[case]
    drains = [run["drained_at"] - run["ended_at"] for run in runs[1:]]
    return {
        **case._asdict(),
        **spread("run_s", [run["ended_at"] - run["started_at"] for run in runs]),
        **spread("stall_s", [statistics.median(run["stalls_s"] or [0]) for run in runs]),
        **_whole_job(case, answers),
        "runs": len(runs),
        "checkpoints": len(runs[0]["stalls_s"]),
        "last_drain_s": statistics.median(drains) if case.buffer else 0,
        "cache": coldest(run["cache"] for run in runs),
    }


def _whole_job(case: Case, answers: Answers) -> dict[str, float | None]:
    def times_s(of: Case) -> list[float]:
        return [run["drained_at"] - run["started_at"] for run in comparing.settled(answers[of])]

    stalls_s = [sum(run["stalls_s"]) for run in comparing.settled(answers[case])]
    means = {"job_s": statistics.fmean(times_s(case)), "stalled_s": statistics.fmean(stalls_s)}
    if not case.buffer:
        return {**means}
    among = sum(bool(other.buffer) for other in answers)
    gain = comparing.ratio(times_s(Case("direct", case.tier)), times_s(case), among)
    return {**means, **gain.cells("gain")}


def run_name(case: Case, run: int) -> str:
    return f"{case.label}, run {run}"
