"""Works out which rank did which I/O, and how evenly the ranks shared it."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from stoker.analysis.darshan.job import JobLogs

_SUMMED = ["opens", "reads", "bytes_read", "bytes_written", "read_s", "write_s", "meta_s"]


@dataclass(frozen=True)
class RankTotals:
    rank: int
    opens: int
    reads: int
    bytes_read: int
    bytes_written: int
    io_s: float


@dataclass(frozen=True)
class Balance:
    # A site's logs of single processes do not say which are ranks and which their workers.
    unit: Literal["rank", "process"]
    ranks: list[RankTotals]
    # Bytes read by the busiest, as a multiple of the mean. None if nothing was read.
    max_over_mean: float | None
    # Darshan merges the records of a file that every rank of an MPI job used.
    shared_bytes_read: int
    shared_bytes_written: int


def knows_ranks(job: JobLogs) -> bool:
    return all(job.sidecars) or all(header.is_mpi for header in job.logs)


def count(job: JobLogs) -> int:
    if all(job.sidecars):
        return len({process.rank for process in job.sidecars if process})
    sizes = [header.nprocs for header in job.logs]
    return max(sizes) if knows_ranks(job) else sum(sizes)


def rank_of(job: JobLogs, records: pd.DataFrame) -> pd.Series:
    """Return a number for the rank, or else the process, of each record. Shared records keep -1."""
    if all(job.sidecars):
        first = [process.rank for process in job.sidecars if process]
    else:
        sizes = pd.Series([0 if knows_ranks(job) else header.nprocs for header in job.logs])
        first = list(sizes.cumsum() - sizes)
    ranks = records["rank"] + pd.Series(first).to_numpy()[records.log]
    return ranks.where(records["rank"] >= 0, -1)


def balance(job: JobLogs) -> Balance:
    parts = [table.groupby(rank_of(job, table))[_SUMMED].sum() for table in (job.posix, job.stdio)]
    sums = pd.concat(parts).groupby(level=0).sum()
    shared = sums.reindex([-1], fill_value=0)
    shares = [
        RankTotals(
            rank=int(rank),
            opens=int(row["opens"]),
            reads=int(row["reads"]),
            bytes_read=int(row["bytes_read"]),
            bytes_written=int(row["bytes_written"]),
            io_s=row["read_s"] + row["write_s"] + row["meta_s"],
        )
        for rank, row in sums.to_dict("index").items()
        if isinstance(rank, int) and rank >= 0
    ]
    # A rank that read nothing counts, but a process that read nothing may be `uname`.
    among = count(job) if knows_ranks(job) else sum(share.bytes_read > 0 for share in shares)
    shared_read, total = int(shared.bytes_read.sum()), int(sums.bytes_read.sum())
    most = max((share.bytes_read for share in shares), default=0)
    return Balance(
        unit="rank" if knows_ranks(job) else "process",
        ranks=shares,
        max_over_mean=(most * among + shared_read) / total if total else None,
        shared_bytes_read=shared_read,
        shared_bytes_written=int(shared.bytes_written.sum()),
    )
