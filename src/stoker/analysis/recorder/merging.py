"""Adds up rows of counters: a file's windows, or a folder's files."""

from dataclasses import replace

import numpy as np

from stoker.analysis.recorder.counters import Counters, Table, of_files

_HIGHEST = {"id", "api", "is_served", "highest_end", "slowest_ns"}
_NEVER_NS = np.iinfo("i8").max


def merge_windows(counters: Counters) -> Counters:
    """Leave one row for each path and API."""
    keys = counters.files["id"] + counters.files["api"]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) == len(keys):
        return counters
    segments = counters.segments.copy()
    segments["file"] = groups[segments["file"]]
    phases, filed = counters.phases.copy(), of_files(counters.phases)
    phases["file"][filed] = groups[phases["file"][filed]]
    reads, writes = (merge(table, groups) for table in counters.transfers)
    return replace(
        counters,
        names=[counters.names[row] for row in firsts.tolist()],
        files=merge(counters.files, groups),
        transfers=(reads, writes),
        segments=segments,
        phases=phases,
    )


def merge(table: Table, groups: Table) -> Table:
    """Add up the rows of group N into row N of the result. `groups` must leave no number out."""
    names = table.dtype.names or ()
    # A group's slowest call comes first, so that its size is the one kept.
    order = np.lexsort([-table["slowest_ns"], groups] if "slowest_ns" in names else [groups])
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    merged = np.zeros(len(starts), table.dtype)
    for name in names:
        merged[name] = _reduce(name, table[name][order], starts)
    return merged


def _reduce(name: str, column: Table, starts: Table) -> Table:
    if name == "slowest_bytes":
        return column[starts]
    if name.startswith("first_"):
        earliest = np.minimum.reduceat(np.where(column == 0, _NEVER_NS, column), starts)
        return np.where(earliest == _NEVER_NS, 0, earliest)
    if name == "threads":
        return np.bitwise_or.reduceat(column, starts)
    is_highest = name in _HIGHEST or name.startswith("last_")
    return (np.maximum if is_highest else np.add).reduceat(column, starts)
