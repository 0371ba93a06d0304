"""How much more a user may put in a folder."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from stoker.cluster.slurm import allocation
from stoker.cluster.tiers import lustre, mounts

# What a test leaves to others.
SPARED_SHARE = 0.1
# Used, soft limit and hard limit, for kilobytes and then for files. A grace time may lie between.
# Lustre 2.15 adds lines about default quotas after them.
_QUOTA = re.compile(
    r"\s(\d+)\*? +(\d+) +(\d+) +(?:\S+ +)??(\d+)\*? +(\d+) +(\d+)(?: +\S+)? *$", re.MULTILINE
)


@dataclass(frozen=True)
class Room:
    bytes: int
    bytes_rule: str
    files: int | None


def nearest(path: Path) -> Path:
    """Return the folder that exists, and in which `path` would be made."""
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))  # noqa: PTH110


def left(folder: Path, spared_share: float = SPARED_SHARE) -> Room:
    """Return the least that the free space, the job's memory and the quotas allow."""
    status = os.statvfs(folder)
    spaces = [(int(status.f_bavail * status.f_frsize * (1 - spared_share)), "the free space")]
    files = [status.f_favail] if status.f_files else []
    if mounts.file_system(folder) in mounts.IN_MEMORY and (memory := allocation.memory_bytes()):
        spaces.append((memory // 2, "half of the job's memory"))
    for report in _quota_reports(folder):
        quota_bytes, quota_files = parse_quota(report)
        spaces += [] if quota_bytes is None else [(quota_bytes, "the quota")]
        files += [] if quota_files is None else [quota_files]
    return Room(*min(spaces), min(files, default=None))


def parse_quota(report: str) -> tuple[int | None, int | None]:
    """Read the bytes and files left under the lower limit from `lfs quota` or `quota`."""

    def under(used: int, *limits: int) -> int | None:
        return max(0, min(filter(None, limits)) - used) if any(limits) else None

    if not (match := _QUOTA.search(report.expandtabs())):
        return None, None
    numbers = [int(number) for number in match.groups()]
    kilobytes = under(*numbers[:3])
    return kilobytes and kilobytes * 1024, under(*numbers[3:])


def _quota_reports(folder: Path) -> list[str]:
    if lustre.is_managed(folder):
        return lustre.quota_reports(folder)
    if not shutil.which("quota"):
        return []
    argv = ["quota", "--no-wrap", "--raw-grace", f"--filesystem={folder}"]
    return [subprocess.run(argv, capture_output=True, text=True, check=False).stdout]
