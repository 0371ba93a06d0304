"""Says where a job's time went: start-up, waiting for input, checkpoints, and the rest."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from stoker.analysis.advice import checkpoints, compilers, concurrency, waiting
from stoker.analysis.advice.pace import Pace
from stoker.analysis.advice.training import Training, is_code
from stoker.analysis.recorder.sidecar import Sidecar


@dataclass(frozen=True)
class Time:
    """The four parts add up to the total, which runs from the command's launch to its exit."""

    total_s: float
    startup_s: float
    input_wait_s: float
    checkpoint_s: float
    other_s: float


@dataclass(frozen=True)
class Details:
    # The parts are those of the rank that lost the most time. The others wait for it.
    rank: int
    # Without steps, only the time inside reads and page faults counts as waiting.
    basis: Literal["steps", "inferred"]
    # Parts of the start-up. Loading is the reading of weights and other files.
    imports_s: float
    listing_s: float
    loading_s: float
    # It counts as start-up whenever it happens, as torch.compile does in the first steps.
    compiling_s: float
    # The parts of the wait for input.
    storage_s: float
    loader_start_s: float
    decoding_s: float


def of_job(training: Training) -> tuple[Time, Details] | None:
    """Return None unless `stoker profile` recorded a whole command."""
    if not (training.invocation and all(training.job.sidecars)):
        return None
    start_s, end_s = training.span_s
    if paces := training.paces:
        saving = [checkpoints.saving_s(training, pace) for pace in paces]
        worst = max(range(len(paces)), key=lambda n: paces[n].wait_s + saving[n])
        pace, checkpoint_s = paces[worst], saving[worst]
        process, begun_s, wait = pace.process, pace.start_s, waiting.split(training, pace)
        compiling_s = pace.compiling_s
    else:
        process, begun_s, wait = _without_steps(training)
        checkpoint_s = checkpoints.saving_without_steps_s(training, process.rank)
        compiling_s = compilers.seconds(process, begun_s)
    total_s = end_s - start_s
    startup_s = min(max(begun_s - start_s, 0.0) + compiling_s, total_s)
    wait_s = min(wait.total_s, total_s - startup_s)
    checkpoint_s = min(checkpoint_s, total_s - startup_s - wait_s)
    other_s = total_s - startup_s - wait_s - checkpoint_s
    return Time(total_s, startup_s, wait_s, checkpoint_s, other_s), Details(
        process.rank,
        "steps" if _knows_waits(paces) else "inferred",
        *_startup_parts(training, process, begun_s, startup_s, compiling_s),
        *_within(wait_s, wait.storage_s, wait.loader_start_s, wait.decoding_s),
    )


def _knows_waits(paces: list[Pace]) -> bool:
    return any(pace.knows_waits for pace in paces)


def _without_steps(training: Training) -> tuple[Sidecar, float, waiting.InputWait]:
    """Take the training to begin at its first sample, and to wait whenever its readers do."""

    def lost_s(rank: int) -> float:
        return float(training.reads(rank).busy_s.sum() + training.faults(rank).blocked_s.sum())

    rank = max(training.by_rank, key=lost_s)
    process = max(training.by_rank[rank], key=lambda one: (imports_s(one), one.end_s))
    reads, faults, mapped = training.reads(rank), training.faults(rank), training.mapped
    samples = reads[reads.file.isin(training.data.file)]
    moments = [
        samples.open_start_s.fillna(samples.read_start_s),
        mapped.first_s[mapped["rank"] == rank],
    ]
    imported_s = process.start_s + max((span.end_s for span in process.imports), default=0)
    begun_s = min((float(times.min()) for times in moments if len(times)), default=imported_s)
    reads = reads[reads.read_end_s > begun_s]
    readers = concurrency.average_readers(training, reads, 0)
    storage_s = float(reads.busy_s.sum() / readers + faults.blocked_s.sum())
    return process, begun_s, waiting.InputWait(storage_s, 0.0, 0.0, readers)


def imports_s(process: Sidecar, before_s: float = float("inf")) -> float:
    spans = (span for span in process.imports if process.start_s + span.start_s < before_s)
    moments = ((process.start_s + start_s, process.start_s + end_s) for start_s, end_s in spans)
    return sum(b - a - compilers.seconds(process, a, b) for a, b in moments)


def _startup_parts(
    training: Training, process: Sidecar, begun_s: float, startup_s: float, later_compiling_s: float
) -> list[float]:
    listings = process.listing_s.items()
    listing_s = sum(seconds for folder, seconds in listings if not is_code(folder))
    reads: pd.DataFrame = training.reads(process.rank)
    reads = reads[reads.read_end_s <= begun_s]
    faults = training.faults(process.rank)
    blocked_s = faults.blocked_s[(faults.start_s + faults.end_s) / 2 <= begun_s].sum()
    loading_s = reads.busy_s.sum() / concurrency.average_readers(training, reads, 0) + blocked_s
    compiling_s = compilers.seconds(process, end_s=begun_s) + later_compiling_s
    return _within(startup_s, imports_s(process, begun_s), listing_s, float(loading_s), compiling_s)


def _within(whole_s: float, *parts_s: float) -> list[float]:
    """Shrink the parts alike if they overlap, so that they never exceed their whole."""
    scale = min(whole_s / sum(parts_s), 1.0) if sum(parts_s) > 0 else 1.0
    return [part_s * scale for part_s in parts_s]
