"""Works out how long each rank was held up by page faults, and which mapped files they were for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stoker.analysis.recorder.sidecar import Faults, Sidecar


def of_processes(processes: Sequence[Sidecar]) -> pd.DataFrame:
    """Return the periods with faults of one rank's processes, with `pid` and absolute times.

    Workers that are blocked at the same time hold their rank up only once, so each gets its part.
    Faults during an import are for the pages of libraries, and are left out.
    """
    rows = [
        (one.start_s + row.start_s, one.start_s + row.end_s, row.faults, row.blocked_s, one.pid)
        for one in processes
        for row in one.faults
        if not any(a < (row.start_s + row.end_s) / 2 < b for a, b in one.imports)
    ]
    table = pd.DataFrame(rows, columns=[*Faults._fields, "pid"], dtype=float)
    middles = (table.start_s + table.end_s) / 2
    begun, ended = (np.searchsorted(np.sort(table[key]), middles) for key in ("start_s", "end_s"))
    return table.assign(blocked_s=table.blocked_s / np.maximum(begun - ended, 1))


def apportioned(files: pd.DataFrame, periods: pd.DataFrame) -> pd.DataFrame:
    """Share a rank's faults among its mapped files by size, since Linux counts them by process.

    Files that the store served are in local memory, and get a share only if there are no others.
    """
    if periods.empty:
        return files.assign(faults=np.nan, fault_s=np.nan)
    weights = (files.size_bytes + 1) * (~files.is_served | bool(files.is_served.all()))
    shares = weights / weights.sum()
    return files.assign(
        faults=shares * periods.faults.sum(), fault_s=shares * periods.blocked_s.sum()
    )
