"""The rule on writes that hold a training up."""

import shlex

import numpy as np
import pandas as pd

from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.training import Training, common_folder
from stoker.quantities import counted, format_size

_LEAST_BYTES = 1 << 20
_LEAST_SHARE, _LEAST_S = 0.05, 0.05
_LEAST_STEPS, _LEAST_READS = 3, 100


def checkpoint_stall(training: Training) -> Finding | None:
    training.sidecars()
    records = training.records
    writes = records[(records.bytes_written >= _LEAST_BYTES) & ~records.is_system]
    found = [_of_rank(training, own) for _, own in writes.groupby("rank")]
    return max(filter(None, found), key=lambda finding: finding.cost_s, default=None)


def _of_rank(training: Training, writes: pd.DataFrame) -> Finding | None:
    rank = int(writes["rank"].iloc[0])
    steps, data = training.steps(rank), training.data
    # When the training made progress: at its steps or, if it reports none, at its reads.
    if has_steps := len(steps) >= _LEAST_STEPS:
        progress_s = np.append(steps.start_s.iloc[0], steps.end_s)
    elif (
        len(progress_s := np.sort(data.read_start_s[data["rank"] == rank].dropna())) < _LEAST_READS
    ):
        return None
    begun = writes.open_start_s.fillna(writes.write_start_s)
    # A sync counts as writing time, but comes after the last write.
    writes = writes.assign(start_s=begun, end_s=np.fmax(writes.write_end_s, begun + writes.busy_s))
    writes = writes[(writes.end_s > progress_s[0]) & (writes.start_s < progress_s[-1])]
    lost_s = stall_s(progress_s, writes, in_bursts=not has_steps)
    total_s = progress_s[-1] - progress_s[0]
    if lost_s < max(_LEAST_S, _LEAST_SHARE * total_s):
        return None
    root = common_folder(training.folders(writes.file))
    return Finding(
        rule="checkpoint-stall",
        evidence=(
            f"Rank {rank} wrote {format_size(writes.bytes_written.sum())} to "
            f"{counted(writes.file.nunique(), 'file')} under {root}, and its "
            f"{'steps' if has_steps else 'reads of samples'} stood still for {lost_s:.3g} s "
            f"meanwhile: {lost_s / total_s:.0%} of the training."
        ),
        fix=_fix(training, root),
        cost_s=lost_s,
        figures={"stall_share": float(lost_s / total_s), "bytes": int(writes.bytes_written.sum())},
    )


def stall_s(progress_s: np.ndarray, writes: pd.DataFrame, *, in_bursts: bool = False) -> float:
    """Return how much longer the gaps between steps or reads were while files were written."""
    gaps, writing = np.diff(progress_s), np.zeros(len(progress_s) - 1)
    firsts = np.maximum(np.searchsorted(progress_s, writes.start_s) - 1, 0)
    lasts = np.minimum(np.searchsorted(progress_s, writes.end_s), len(gaps))
    for first, last, start, end in zip(firsts, lasts, writes.start_s, writes.end_s, strict=True):
        edges = np.clip(progress_s[first : last + 1], start, end)
        writing[first:last] += np.diff(edges)
    is_free, crosses = writing == 0, lasts - firsts > 1
    # If a file is written in every gap and within it, no gap shows the pace without writing.
    if is_free.sum() < _LEAST_STEPS and not crosses.any():
        return float(np.minimum(writing, gaps).sum())
    paced = np.sort(gaps[is_free] if is_free.sum() >= _LEAST_STEPS else gaps)
    usual, counts = np.median(paced), ~is_free
    if in_bursts:
        # A batch's reads come together. The pace shows in the gaps that take most of the time.
        usual = paced[np.searchsorted(paced.cumsum(), paced.sum() / 2)]
        counts &= gaps >= usual / 2
    excess = np.minimum(writing, gaps - usual)[counts].sum()
    # A file that is saved again and again, or a growing log, spans the time between its writes.
    most = np.where(crosses, writes.busy_s, writes.end_s - writes.start_s).sum()
    return float(np.clip(excess, 0, most))


def _fix(training: Training, folder: str) -> str:
    return (
        "# Save to node-local storage. The folder follows in the background, in the same order.\n"
        f"stoker run --buffer {shlex.quote(folder)} -- {training.command}"
    )
