"""Rules on how many threads read a rank's samples, and when."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stoker.analysis.advice import concurrency, waiting
from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.training import Training
from stoker.analysis.darshan.summary import span_s
from stoker.quantities import format_size

_LARGE_BYTES = 2 << 20
_FEW, _TOO_MANY = 2, 9
_LEAST_FILES, _LEAST_FILES_WITHOUT_STEPS, _LEAST_STEPS = 16, 200, 3
# A share of the time from which waiting, reading or computing matters.
_MATTERS = 0.1


@dataclass(frozen=True)
class RankReads:
    """How one rank read its samples."""

    rank: int
    files: int
    median_bytes: float
    is_served: bool
    readers: int
    cores: int | None
    span_s: float
    busy_s: float
    steps_s: float
    # None unless the training reports its waits.
    wait_share: float | None
    # Of the files read during the steps, those begun while the training computed.
    ahead_share: float | None


def single_reader(training: Training) -> Finding | None:
    # A DataLoader's workers read ahead. The rules in waiting.py say why they still fall behind.
    with_workers = {pace.process.rank for pace in training.paces if pace.waits.workers.any()}
    readings = (reading for reading in _reads_by_rank(training) if reading.rank not in with_workers)
    found = filter(None, map(_starved, readings))
    if not (worst := max(found, key=lambda finding: finding.cost_s, default=None)):
        return None
    pace = training.pace(int(worst.figures["rank"]))
    if not (pace and pace.knows_waits):
        return worst
    causes = waiting.causes(waiting.split(training, pace))
    return replace(worst, evidence=f"{worst.evidence} {causes}")


def _starved(reading: RankReads) -> Finding | None:
    is_small, waits = reading.median_bytes < _LARGE_BYTES, reading.wait_share
    threads = (
        f"Rank {reading.rank} read {reading.files:,} files, at most {reading.readers} at a time"
    )
    figures: dict[str, float] = {"rank": reading.rank, "readers": reading.readers}
    present = reading.readers
    if waits is None:
        is_single = reading.readers == 1 and reading.files >= _LEAST_FILES_WITHOUT_STEPS
        is_busy = reading.busy_s >= _MATTERS * reading.span_s
        if not (is_single and is_busy and is_small) or reading.is_served:
            return None
        cost_s = reading.busy_s
        evidence = (
            f"{threads}, and spent {cost_s:.3g} of those {reading.span_s:.3g} s in the calls."
        )
    else:
        ahead, computing = reading.ahead_share, 1 - waits
        # A pipeline that prefetches goes on reading while the training computes.
        is_synchronous = ahead is not None and computing >= _MATTERS and ahead < computing / 3
        if waits < _MATTERS or not (is_synchronous or (is_small and reading.readers <= _FEW)):
            return None
        cost_s, figures["wait_share"] = waits * reading.steps_s, waits
        evidence = f"{threads}, and its steps waited for input for {waits:.0%} of its training."
        if is_synchronous:
            # Prefetching needs no further core, so the fix is shown whatever the readers.
            present, figures["ahead_share"] = 0, ahead or 0.0
            evidence += f" Nothing prefetches: {ahead:.0%} of the files were read ahead."
    wanted = max(reading.readers, 8) if is_small else 4
    fix = waiting.readers_fix(wanted, present, reading.cores)
    return Finding("single-reader", evidence, fix, cost_s, figures)


def too_many_readers(training: Training) -> Finding | None:
    crowded = [
        reading
        for reading in _reads_by_rank(training)
        if reading.readers >= _TOO_MANY
        and reading.median_bytes >= _LARGE_BYTES
        and reading.busy_s >= _MATTERS * reading.span_s
        and not reading.is_served
        and (reading.wait_share is None or reading.wait_share >= _MATTERS)
    ]
    if not crowded:
        return None
    worst = max(crowded, key=lambda reading: reading.busy_s)
    return Finding(
        rule="too-many-readers",
        evidence=(
            f"Rank {worst.rank} read files with a median of {format_size(worst.median_bytes)} on "
            f"{worst.readers} threads, {worst.busy_s / worst.span_s:.1f} of them inside a call on "
            "average. A few streams of large files fill a disk or a link, and more make a disk seek."
        ),
        fix="# Try this many and fewer, and keep the fastest.\n"
        + waiting.readers_fix(4, 0, worst.cores),
        cost_s=worst.span_s * (worst.wait_share or 1),
        figures={"readers": worst.readers, "median_bytes": worst.median_bytes},
    )


def _reads_by_rank(training: Training) -> list[RankReads]:
    training.sidecars()
    return [
        _rank_reads(training, int(data["rank"].iloc[0]), data)
        for _, data in training.data.groupby("rank")
        if len(data) >= _LEAST_FILES
    ]


def _rank_reads(training: Training, rank: int, data: pd.DataFrame) -> RankReads:
    steps = training.steps(rank)
    steps_s = span_s(steps.start_s, steps.end_s)
    knows_waits = len(steps) >= _LEAST_STEPS and steps_s > 0 and steps.wait_s.any()
    # A loader that is slow only to start has a rule of its own.
    pace = training.pace(rank)
    starts_s = pace.first_batch_waits_s().iloc[1:].sum() if pace else 0.0
    return RankReads(
        rank=rank,
        files=data.file.nunique(),
        median_bytes=float(data.size_bytes.median()),
        is_served=bool(data.is_served.mean() > 0.5),
        readers=concurrency.readers(training, data),
        cores=training.cores(training.by_rank[rank][0]),
        span_s=span_s(data.open_start_s.fillna(data.read_start_s), data.read_end_s) or 1e-9,
        busy_s=float(data.busy_s.sum()),
        steps_s=steps_s,
        wait_share=min((steps.wait_s.sum() - starts_s) / steps_s, 1.0) if knows_waits else None,
        ahead_share=_ahead_share(data.read_start_s, steps) if knows_waits else None,
    )


def _ahead_share(begun: pd.Series, steps: pd.DataFrame) -> float | None:
    during = begun[begun.between(steps.start_s.iloc[0], steps.end_s.iloc[-1])].to_numpy()
    if len(during) < _LEAST_FILES:
        return None
    step = np.searchsorted(steps.end_s, during)
    return float((during > (steps.start_s + steps.wait_s).to_numpy()[step]).mean())
