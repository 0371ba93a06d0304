"""The rule on large files that several ranks each read in full, such as a model's weights."""

from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.sizes import MIB, cache_command
from stoker.analysis.advice.startup import _SHARED_TYPES
from stoker.analysis.advice.training import Training, common_folder
from stoker.quantities import counted, format_size

_LEAST_TIMES, _LEAST_SPARED_BYTES = 1.5, 64 * MIB


def repeated_reads(training: Training) -> Finding | None:
    data = training.data[~training.data.is_served & (training.data.size_bytes > MIB)]
    places = list(zip(data.log, training.folders(data.file), strict=True))
    shared = {at for at in set(places) if _SHARED_TYPES.fullmatch(training.mount_of(*at)[1])}
    data = data.loc[[place in shared for place in places]]
    # What one rank reads again comes from its node's page cache, so it counts once.
    by_rank = data.groupby(["file", "rank"]).agg(
        read=("bytes_read", "sum"), size=("size_bytes", "max"), busy_s=("busy_s", "sum")
    )
    files = by_rank.assign(read=by_rank[["read", "size"]].min(axis=1)).groupby("file")
    totals = files.agg(read=("read", "sum"), size=("size", "max"), busy_s=("busy_s", "sum"))
    totals = totals[totals["read"] >= _LEAST_TIMES * totals["size"]]
    read, size = int(totals["read"].sum()), int(totals["size"].sum())
    if read - size < _LEAST_SPARED_BYTES:
        return None
    paths = [training.job.paths[file] for file in totals.index]
    root = paths[0] if len(paths) == 1 else common_folder(training.folders(totals.index))
    return Finding(
        rule="repeated-reads",
        evidence=(
            f"The ranks read {format_size(read)} from {counted(len(paths), 'file')} of "
            f"{format_size(size)} in all, at {root}. Each node fetches its own copy from the "
            "shared file system."
        ),
        fix="# Each byte then leaves the shared file system once for the job.\n"
        + cache_command(training, root),
        cost_s=training.per_rank(totals["busy_s"].sum()) * (1 - size / read),
        figures={"files": len(paths), "bytes": size, "bytes_read": read},
    )
