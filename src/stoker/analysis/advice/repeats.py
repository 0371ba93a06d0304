"""The rule on large files that every node reads or maps for itself, such as a model's weights."""

import pandas as pd

from stoker.analysis.advice import mappings
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.training import LARGE_BYTES, LEAST_SPARED_BYTES, Training
from stoker.quantities import counted, format_size

_LEAST_TIMES = 1.5


def repeated_reads(training: Training) -> Finding | None:
    totals, mapped = _read_by_several_ranks(training), training.mapped_by_every_node
    read, size = int(totals["read"].sum()), int(totals["size"].sum())
    paths, said, cost_s, figures = [], [], 0.0, {}
    if read - size >= LEAST_SPARED_BYTES:
        paths = [training.job.paths[file] for file in totals.index]
        said.append(
            f"The ranks read {format_size(read)} from {counted(len(paths), 'file')} of "
            f"{format_size(size)} in all, at {mappings.root_of(paths)}."
        )
        cost_s = training.per_rank(totals["busy_s"].sum()) * (1 - size / read)
        figures = {"bytes": float(size), "bytes_read": float(read)}
    if len(mapped):
        paths = sorted({*paths, *mapped.path})
        said.append(mappings.describe(mapped))
        cost_s += mappings.longest_wait_s(mapped)
        figures["mapped_bytes"] = float(mappings.by_file(mapped).size_bytes.sum())
        figures["major_faults"] = float(mapped.faults.sum())
    if not paths:
        return None
    remedy = Remedy(cache=training.roots(paths))
    return Finding(
        rule="repeated-reads",
        evidence=" ".join([*said, "Each node fetches its own copy from the shared file system."]),
        fix="# With the cache, each byte leaves the shared file system once for the job.",
        cost_s=cost_s,
        figures={"files": len(paths), **figures},
        remedy=remedy,
    )


def _read_by_several_ranks(training: Training) -> pd.DataFrame:
    """Weights count wherever they lie, and not only under the dataset."""
    data = training.inputs[~training.inputs.is_served & (training.inputs.size_bytes > LARGE_BYTES)]
    data = data[training.is_shared(data)]
    # What one rank reads again comes from its node's page cache, so it counts once.
    by_rank = data.groupby(["file", "rank"]).agg(
        read=("bytes_read", "sum"), size=("size_bytes", "max"), busy_s=("busy_s", "sum")
    )
    files = by_rank.assign(read=by_rank[["read", "size"]].min(axis=1)).groupby("file")
    totals = files.agg(read=("read", "sum"), size=("size", "max"), busy_s=("busy_s", "sum"))
    return totals[totals["read"] >= _LEAST_TIMES * totals["size"]]
