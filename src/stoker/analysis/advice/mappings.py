"""The files that a job read through mappings, and the rule on the page faults that they cost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.training import Training, common_folder, folder_of
from stoker.quantities import counted, format_size, format_time

_LEAST_SHARE, _LEAST_S = 0.05, 0.2
LISTED_FILES = 20
_LOCAL_FIX = """\
# These files are on local storage already. Ask for enough memory to hold them in the page cache,
# or read them in longer runs."""


@dataclass(frozen=True)
class MappedFile:
    path: str
    size_bytes: int
    nodes: int
    # Over all ranks, and for the rank that waited longest. None if nothing was sampled.
    major_faults: int | None
    fault_s: float | None
    is_served: bool


def largest(training: Training) -> list[MappedFile]:
    """Return the costliest mapped files, and among equals the largest."""
    files = by_file(training.mapped).sort_values(["fault_s", "size_bytes"], ascending=False)
    return [
        MappedFile(
            path=str(path),
            size_bytes=int(row["size_bytes"]),
            nodes=int(row["nodes"]),
            major_faults=None if np.isnan(row["faults"]) else round(row["faults"]),
            fault_s=None if np.isnan(row["fault_s"]) else float(row["fault_s"]),
            is_served=bool(row["is_served"]),
        )
        for path, row in files.head(LISTED_FILES).to_dict("index").items()
    ]


def by_file(mapped: pd.DataFrame) -> pd.DataFrame:
    groups = mapped.groupby("path")
    return groups.agg(
        size_bytes=("size_bytes", "max"),
        nodes=("host", "nunique"),
        fault_s=("fault_s", "max"),
        is_served=("is_served", "all"),
    ).assign(faults=groups.faults.sum(min_count=1))


def longest_wait_s(mapped: pd.DataFrame) -> float:
    return float(mapped.groupby("rank").fault_s.sum().max()) if len(mapped) else 0.0


def root_of(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else common_folder(map(folder_of, paths))


def describe(mapped: pd.DataFrame) -> str:
    files = by_file(mapped)
    said = (
        f"The job mapped {counted(len(files), 'file')} of {format_size(files.size_bytes.sum())} "
        f"into memory, at {root_of(list(files.index))}."
    )
    if files.faults.isna().all():
        return said
    faults = counted(round(files.faults.sum()), "major page fault")
    return (
        f"{said} Reading through the mappings took {faults}, which held a rank up for about "
        f"{format_time(longest_wait_s(mapped))}."
    )


def mapped_reads(training: Training) -> Finding | None:
    mapped = training.mapped
    mapped = mapped[~mapped.path.isin(training.mapped_by_every_node.path)]
    cost_s = longest_wait_s(mapped)
    if cost_s < max(_LEAST_S, _LEAST_SHARE * training.total_s):
        return None
    remote = sorted(set(mapped.path[mapped.is_shared & ~mapped.is_served]))
    figures = {"files": mapped.path.nunique(), "major_faults": float(mapped.faults.sum())}
    if not remote:
        return Finding("mapped-reads", describe(mapped), _LOCAL_FIX, cost_s, figures)
    remedy = Remedy(cache=training.roots(remote))
    return Finding(
        rule="mapped-reads",
        evidence=f"{describe(mapped)} Each fault waits for the shared file system.",
        fix="# The cache fetches a file in large reads, and maps it from local storage.",
        cost_s=cost_s,
        figures=figures,
        remedy=remedy,
    )
