"""Tells whether a folder that is about to be replaced may be the last whole one.

A writer that rewrites a checkpoint's files in place, and pauses between them, is drained at each
pause. Only the version from before its first file is whole. It has begun the next checkpoint when it
rewrites a file for the second time.
"""

import os
import stat

from stoker.resume.drain.entries import Entry

_SAMPLE_BYTES = 4096


def is_midway(kept: Entry, old: Entry, new: Entry) -> bool:
    """Whether `old` lies between `kept` and `new` in one round of rewriting."""
    if old.names_of_kind(stat.S_IFREG) == ["."]:
        return False
    again = _changed(kept, old) & _changed(old, new) & old.parts.keys()
    return all(_has_only_grown(old, new, name) for name in again)


def _changed(before: Entry, after: Entry) -> set[str]:
    def version(entry: Entry, name: str) -> tuple[int, int] | None:
        status = entry.parts.get(name)
        return status and (status.st_size, status.st_mtime_ns)

    files = {*before.names_of_kind(stat.S_IFREG), *after.names_of_kind(stat.S_IFREG)}
    return {name for name in files if version(before, name) != version(after, name)}


def _has_only_grown(old: Entry, new: Entry, name: str) -> bool:
    """As a log does."""
    size = old.parts[name].st_size
    if name not in new.names_of_kind(stat.S_IFREG) or new.parts[name].st_size <= size:
        return False
    start = max(0, size - _SAMPLE_BYTES)
    with (old.path / name).open("rb") as first, (new.path / name).open("rb") as second:
        ends = [os.pread(file.fileno(), size - start, start) for file in (first, second)]
    return ends[0] == ends[1]
