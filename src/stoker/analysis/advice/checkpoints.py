"""The time that a training loses to its saves, and the rules on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stoker.analysis.advice import compilers
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.pace import Pace
from stoker.analysis.advice.training import Training, common_folder, folder_of, is_code, is_system
from stoker.analysis.recorder.sidecar import Writing
from stoker.quantities import counted, format_size, format_time

_SPAN = ["start_s", "end_s"]
_WRITING_TYPES = dict.fromkeys([*_SPAN, "busy_s"], float) | {"path": object, "is_buffered": bool}
_LEAST_SHARE, _LEAST_S = 0.05, 0.05
# Under --buffer, what is left of a save matters from this share on.
_LEAST_BUFFERED_SHARE = 0.1
_LEAST_STEPS, _LEAST_READS = 3, 100
_SLOW_SAVES_FIX = """\
# Save less often, or in the background, as torch.distributed.checkpoint.async_save does."""


@dataclass(frozen=True)
class Stall:
    rank: int
    lost_s: float
    training_s: float
    has_steps: bool
    # A row for each file that was written meanwhile, with the columns of a sidecar's Writing.
    writes: pd.DataFrame


def checkpoint_stall(training: Training) -> Finding | None:
    stall = _worst(training, _LEAST_SHARE)
    if not (stall and _can_be_buffered(stall)):
        return None
    paths = set(stall.writes.path[~stall.writes.is_buffered])
    root = _saving_folder(stall.writes[~stall.writes.is_buffered])
    records = training.records[training.records["rank"] == stall.rank]
    is_saved = training.job.where(paths.__contains__)[records.file]
    written_bytes, share = (
        int(records.bytes_written[is_saved].sum()),
        stall.lost_s / stall.training_s,
    )
    remedy = Remedy(buffer=(root,))
    return Finding(
        rule="checkpoint-stall",
        evidence=(
            f"Rank {stall.rank} wrote {format_size(written_bytes)} to "
            f"{counted(len(paths), 'file')} under {root}, and its "
            f"{'steps' if stall.has_steps else 'reads of samples'} stood still for "
            f"{format_time(stall.lost_s)} meanwhile: {share:.0%} of the training."
        ),
        fix="# The buffer saves to local storage. The folder follows later, in the same order.",
        cost_s=stall.lost_s,
        figures={"stall_share": share, "bytes": written_bytes},
        remedy=remedy,
    )


def slow_saves(training: Training) -> Finding | None:
    stall = _worst(training, _LEAST_BUFFERED_SHARE)
    if not stall or _can_be_buffered(stall):
        return None
    share = stall.lost_s / stall.training_s
    cause = "they go to local storage already" if len(stall.writes) else "they write little"
    evidence = (
        f"Rank {stall.rank}'s saves took {format_time(stall.lost_s)}, {share:.0%} of the training, "
        f"although {cause}."
    )
    return Finding("slow-saves", evidence, _SLOW_SAVES_FIX, stall.lost_s, {"stall_share": share})


def _can_be_buffered(stall: Stall) -> bool:
    busy_s = stall.writes.busy_s
    return bool(busy_s[~stall.writes.is_buffered].sum() > busy_s[stall.writes.is_buffered].sum())


def _saving_folder(writes: pd.DataFrame) -> str:
    longest = writes[writes.busy_s >= 0.1 * writes.busy_s.max()]
    return common_folder(map(folder_of, longest.path))


def _worst(training: Training, least_share: float) -> Stall | None:
    training.sidecars()
    stalls = filter(None, (_of_rank(training, rank) for rank in training.by_rank))
    large = (s for s in stalls if s.lost_s >= max(_LEAST_S, least_share * s.training_s))
    return max(large, key=lambda stall: stall.lost_s, default=None)


def _of_rank(training: Training, rank: int) -> Stall | None:
    """A save after the last step is left out, since a job must wait for that one in any case."""
    writes, pace = _writes(training, rank), training.pace(rank)
    if pace and len(pace.step_ends_s) >= _LEAST_STEPS:
        first_s, last_s = pace.start_s, float(pace.step_ends_s[-1])
        lost_s = _between_steps_s(pace, writes, np.append(first_s, pace.step_ends_s))
        training_s = last_s - first_s - compilers.seconds(pace.process, first_s, last_s)
        return Stall(rank, lost_s, max(training_s, lost_s), True, _during(writes, first_s, last_s))
    if writes.empty:
        return None
    data = training.data
    progress_s = np.sort(data.read_start_s[data["rank"] == rank].dropna())
    if len(progress_s) < _LEAST_READS:
        return None
    writes = _during(writes, progress_s[0], progress_s[-1])
    lost_s = stall_s(progress_s, writes, in_bursts=True)
    return Stall(rank, lost_s, float(progress_s[-1] - progress_s[0]), False, writes)


def saving_s(training: Training, pace: Pace) -> float:
    """Return the time that a trainer lost to saves, the last one included."""
    writes = _writes(training, pace.process.rank)
    progress_s = np.append(pace.start_s, pace.step_ends_s)
    final = _merged(_with_saves(pace, writes[writes.start_s >= progress_s[-1]], progress_s[-1]))
    return _between_steps_s(pace, writes, progress_s) + float((final.end_s - final.start_s).sum())


def saving_without_steps_s(training: Training, rank: int) -> float:
    """Where nothing shows the pace, only the time inside the calls is sure to have been lost."""
    writes, stall = _writes(training, rank), _of_rank(training, rank)
    if not stall:
        return float(writes.busy_s.sum())
    return stall.lost_s + float(writes.busy_s.drop(stall.writes.index).sum())


def _between_steps_s(pace: Pace, writes: pd.DataFrame, progress_s: np.ndarray) -> float:
    """Measure on a clock that stops during waits for input, so that no second counts twice."""
    if len(progress_s) < 2:
        return 0.0
    spans = _during(_with_saves(pace, writes, progress_s[0]), progress_s[0], progress_s[-1])
    # A file that stays open over several steps is a log, or is written in the background.
    crosses = np.searchsorted(progress_s, spans.end_s) > np.searchsorted(progress_s, spans.start_s)
    lost_s = 0.0
    for part in _merged(spans[~crosses]), spans[crosses]:
        times = {key: part[key] - pace.waited_by(part[key].to_numpy()) for key in _SPAN}
        lost_s += stall_s(progress_s - pace.waited_by(progress_s), part.assign(**times))
    return lost_s


def _with_saves(pace: Pace, writes: pd.DataFrame, since_s: float) -> pd.DataFrame:
    saves = pd.DataFrame(pace.process.saves, columns=_SPAN, dtype=float) + pace.process.start_s
    saves = saves[saves.start_s >= since_s].assign(busy_s=lambda rows: rows.end_s - rows.start_s)
    return pd.concat([writes[[*_SPAN, "busy_s"]], saves], ignore_index=True)


def _merged(spans: pd.DataFrame) -> pd.DataFrame:
    spans = spans.sort_values("start_s")
    groups = (spans.start_s > spans.end_s.cummax().shift()).cumsum()
    merged = spans.groupby(groups).agg({"start_s": "min", "end_s": "max"})
    return merged.assign(busy_s=merged.end_s - merged.start_s)


def _during(writes: pd.DataFrame, first_s: float, last_s: float) -> pd.DataFrame:
    return writes[(writes.end_s > first_s) & (writes.start_s < last_s)]


def _writes(training: Training, rank: int) -> pd.DataFrame:
    """Return each time that the rank had a file open to save it, in seconds since 1970."""
    rows = [
        row._replace(start_s=one.start_s + row.start_s, end_s=one.start_s + row.end_s)
        for one in training.by_rank[rank]
        for row in one.writings or []
        if not (is_system(row.path) or is_code(row.path))
    ]
    rows += _never_closed(training, rank, {row.path for row in rows})
    writes = pd.DataFrame(rows, columns=Writing._fields).astype(_WRITING_TYPES)
    folders = writes.path.map(folder_of)
    buffered = list(filter(training.launch.buffers, folders.unique()))
    return writes.assign(is_buffered=writes.is_buffered | folders.isin(buffered))


def _never_closed(training: Training, rank: int, known: set[str]) -> list[Writing]:
    """Add the large files whose close was not seen, which in Stoker 0.1's logs is all of them."""
    writes = training.large_writes[training.large_writes["rank"] == rank]
    begun = writes.open_start_s.fillna(writes.write_start_s)
    # A sync counts as writing time, but comes after the last write.
    ended = np.fmax(writes.write_end_s, begun + writes.busy_s)
    paths = (training.job.paths[file] for file in writes.file)
    found = (Writing(*row, False) for row in zip(begun, ended, writes.busy_s, paths, strict=True))
    return [row for row in found if row.path not in known]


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
