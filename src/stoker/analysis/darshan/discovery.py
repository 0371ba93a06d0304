"""Decides which of the files that Darshan leaves behind make up a job."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from stoker.errors import StokerError

UNFINISHED = ".darshan_partial"
_ENDINGS = (".darshan", ".darshan.gz", UNFINISHED)
_FINISHED_NAME = re.compile(r".*_id\d+-(\d+)_\d+-\d+-\d+-\d+")
_MMAP_NAME = re.compile(r".*_id(\d+)_mmap-log-")


class Described(Protocol):
    """What is known of a log without its records."""

    @property
    def path(self) -> Path: ...
    @property
    def command(self) -> str: ...
    @property
    def job_id(self) -> int: ...
    @property
    def nprocs(self) -> int: ...


def find(locations: Iterable[Path]) -> list[Path]:
    """Return each log once, however many of the locations lead to it, gzipped or not."""
    found: dict[str, Path] = {}
    for location in locations:
        _require(location)
        for path in _in_folder(location) if location.is_dir() else [location]:
            if not path.is_file():
                raise StokerError(f"{path} is not a regular file. Put the log itself there.")
            found.setdefault(str(path.resolve()).removesuffix(".gz"), path)
    return list(found.values())


def in_trees(locations: Iterable[Path], on_error: Callable[[OSError], None]) -> list[Path]:
    """Like `find`, but for many jobs: with the logs of every subfolder."""
    found: dict[str, Path] = {}
    for location in locations:
        _require(location)
        walk = os.walk(location, onerror=on_error)
        below = (Path(parent, name) for parent, _, names in walk for name in names)
        for path in _logs_among(below) if location.is_dir() else [location]:
            found.setdefault(os.path.realpath(path).removesuffix(".gz"), path.absolute())
    return list(found.values())


def _require(location: Path) -> None:
    if not location.exists():
        raise StokerError(f"{location} does not exist. Give a Darshan log or a folder of them.")


def _in_folder(folder: Path) -> list[Path]:
    """Return the folder's own logs or, if it has none, those of its subfolders."""
    logs = _logs_among(folder.iterdir()) or _logs_among(
        Path(parent, name) for parent, _, names in os.walk(folder, onerror=_fail) for name in names
    )
    if not logs:
        raise StokerError(
            f"{folder} holds no Darshan log. Record one with `stoker profile --out DIR -- COMMAND`."
        )
    return logs


def _fail(error: OSError) -> None:
    raise error


def _logs_among(paths: Iterable[Path]) -> list[Path]:
    # Hidden files are drafts, or the `._` twins that a copy through macOS leaves.
    return sorted(p for p in paths if p.name.endswith(_ENDINGS) and not p.name.startswith("."))


def process_id(log: Path) -> int | None:
    """Return the id in the name of a log. That of an mmap log may be the job's instead."""
    match = _MMAP_NAME.match(log.name) or _FINISHED_NAME.match(log.name)
    return int(match[1]) if match else None


def superseded(logs: Sequence[Described]) -> set[Path]:
    """Return the mmap logs of processes that went on to write a finished log."""
    finished = [log for log in logs if not _MMAP_NAME.match(log.path.name)]
    pids = {int(match[1]) for log in finished if (match := _FINISHED_NAME.match(log.path.name))}
    # Under a scheduler the name holds the job's id instead, and an MPI job has one finished log.
    mpi_jobs = {(log.job_id, log.command) for log in finished if log.nprocs > 1}
    return {
        log.path
        for log in logs
        if (match := _MMAP_NAME.match(log.path.name))
        and (int(match[1]) in pids or (log.nprocs > 1 and (log.job_id, log.command) in mpi_jobs))
    }
