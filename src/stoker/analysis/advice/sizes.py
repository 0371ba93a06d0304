"""Rules on the sizes of the files that a training reads."""

import pandas as pd

from stoker.analysis.advice import remedies
from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.training import Training
from stoker.quantities import format_size

MIB = 1 << 20
_SMALL_BYTES, _MANY_FILES = MIB, 500
_STAGING_LIMITS = (MIB // 4, MIB, 2 * MIB, 4 * MIB)
_STAGING_FILES, _LEAST_FILE_SHARE, _MOST_BYTE_SHARE = 50, 0.25, 0.15
# The cache spares only the second and later reads of a file.
_REREAD = 1.5
_CACHE = (
    "# The cache opens each file once for the job, and its packs spare later jobs those opens too."
)
_PACKS = (
    "# This run read each file about once, so the gain comes from the second job on, by its packs."
)
_BY_HAND = (
    "# A pack that is made ahead speeds up the first job too, and outlives a purge of the folder."
)


def small_files(training: Training) -> Finding | None:
    files = training.files[~training.files.is_served]
    small = files[files.size_bytes <= _SMALL_BYTES]
    if len(small) < _MANY_FILES or 2 * len(small) <= len(files):
        return None
    root, median = training.dataset(training.folders(small.index)), small.size_bytes.median()
    records = training.data[training.data.file.isin(small.index)]
    opens = int(records.opens.sum())
    by_hand = remedies.serving(training, root)
    is_reread = records.bytes_read.sum() >= _REREAD * small.size_bytes.sum()
    return Finding(
        rule="small-files",
        evidence=(
            f"{len(small):,} of the {len(files):,} files read under {root} hold at most 1 MiB, "
            f"with a median of {format_size(median)}. They took {opens:,} opens, and on a parallel "
            "file system each open is a request to a metadata server that all users share."
        ),
        fix=_CACHE if is_reread else _PACKS,
        cost_s=training.per_rank(small.busy_s.sum()),
        figures={"files": len(small), "opens": opens, "median_bytes": float(median)},
        next_step=remedies.step(training, _BY_HAND, by_hand) if by_hand.mount else "",
        remedy=remedies.with_packs(root),
    )


def stage_small_files(training: Training) -> Finding | None:
    files = training.files[~training.files.is_served]
    choices = [
        (len(small) / len(files), small.size_bytes.sum() / files.size_bytes.sum(), limit)
        for limit in _STAGING_LIMITS
        if len(small := files[files.size_bytes <= limit]) >= _STAGING_FILES
    ]
    choices = [c for c in choices if c[0] >= _LEAST_FILE_SHARE and c[1] <= _MOST_BYTE_SHARE]
    if not choices:
        return None
    file_share, byte_share, limit = max(choices, key=lambda choice: choice[0] - choice[1])
    is_small = files.size_bytes <= limit
    if not _mounts(training, files[is_small]) & _mounts(training, files[~is_small]):
        return None
    small_bytes = int(files.size_bytes[is_small].sum())
    capacity_mib = int(1.15 * small_bytes / MIB) + 2
    partition_mib = min(max(capacity_mib // 16, 1), 256)
    remedy = remedies.serving(
        training,
        training.dataset(training.folders(files.index)),
        pack_options=("--partition-size", f"{partition_mib}M"),
        run_options=(f"--capacity={capacity_mib}M",),
    )
    return Finding(
        rule="stage-small-files",
        evidence=(
            f"Files of at most {limit / MIB:g} MiB are {file_share:.0%} of the files read "
            f"({is_small.sum():,}) but only {byte_share:.0%} of the bytes "
            f"({format_size(small_bytes)}), so a little fast storage would spare many seeks."
        ),
        fix="# The store stages the smallest files first, and reads the rest from the pack.",
        cost_s=training.per_rank(files.busy_s[is_small].sum()),
        figures={
            "limit_bytes": limit,
            "file_share": file_share,
            "byte_share": float(byte_share),
            "bytes": small_bytes,
            "capacity_bytes": capacity_mib * MIB,
        },
        remedy=remedy,
    )


def _mounts(training: Training, files: pd.DataFrame) -> set[tuple[str, str]]:
    number = int(training.data.log.iloc[0])
    folders = set(training.folders(files.index))
    return {training.mount_of(number, folder) for folder in folders}
