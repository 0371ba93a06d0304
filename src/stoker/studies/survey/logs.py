"""Sums up each log by itself, and sorts the logs into jobs."""

import contextlib
import hashlib
import pwd
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stoker.analysis.darshan import discovery, log

# Logs with one id but a longer pause between them are of two jobs, since ids come round again.
_PAUSE_S = 24 * 3600
_STREAMS = {"<STDIN>", "<STDOUT>", "<STDERR>"}
_SCRIPT = re.compile(r"\S*python[\d.]*(?: -[bBdEIOqsSuv]+| -[WX] ?\S+)* (?:-m ?)?([^\s-]\S*)")


@dataclass(frozen=True, slots=True)
class Summary:
    """What a survey keeps of one log."""

    path: Path
    checksum: str
    uid: int
    user: str
    job_id: int
    command: str
    """Only the program's name, since arguments may hold secrets."""
    nprocs: int
    start_s: float
    run_s: float
    io_s: float
    records: int
    bytes_read: int
    bytes_written: int

    @property
    def end_s(self) -> float:
        return self.start_s + self.run_s


def summarize(path: Path) -> Summary:
    found = log.read(path, with_trace=False)
    header, modules = found.header, [found.tables[name] for name in log.COUNTS]
    records = {
        name: np.concatenate([module[name] for module in modules])
        for name in modules[0].keys() & modules[1].keys()
    }
    if header.finished:
        # Old logs have whole seconds, and Darshan then counts the last one too.
        is_whole = header.start_s.is_integer() and header.end_s.is_integer()
        run_s = max(header.end_s - header.start_s + is_whole, 0.0)
    else:
        moments = np.concatenate([[header.start_s], *(records[name] for name in log.MOMENTS)])
        run_s = float(np.nanmax(moments)) - header.start_s
    is_file = np.array([name not in _STREAMS for name in found.names])[records["file"]]
    busy_s = sum(records[name] for name in log.DURATIONS) * is_file
    is_shared = records["rank"] < 0
    own_s = np.bincount(records["rank"][~is_shared], busy_s[~is_shared], 1).max()
    # A shared record adds up all ranks' time. Its slowest rank took no less than their mean.
    shared_s = np.clip(records["slowest_rank_s"], busy_s / header.nprocs, busy_s)[is_shared].sum()
    with path.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()[:32]
    return Summary(
        path=path,
        checksum=checksum,
        uid=header.uid,
        user=printable(_user(header)),
        job_id=header.job_id,
        command=printable(program_of(header.command)),
        nprocs=header.nprocs,
        start_s=header.start_s,
        run_s=run_s,
        # Threads that wait side by side add up to more than the run.
        io_s=min(float(own_s + shared_s), run_s),
        records=len(busy_s),
        bytes_read=int(records["bytes_read"].sum()),
        bytes_written=int(records["bytes_written"].sum()),
    )


def printable(text: str) -> str:
    """Escape what would move a terminal's cursor, and bytes that are no UTF-8."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def program_of(command: str) -> str:
    """Name a command's program and, if that is Python, its script or module."""
    script = _SCRIPT.match(command)
    words = [command.partition(" ")[0], *(script.groups() if script else ())]
    return " ".join(word.rpartition("/")[2] for word in words)


def _user(header: log.LogHeader) -> str:
    """A log holds only a uid, which means nothing here if the log came from another machine."""
    program = re.escape(program_of(header.command).partition(" ")[0])
    for user in (rf"(.+)_{program}", "([^_]+)_.*"):
        if not header.is_stokers and (named := re.match(rf"{user}_id\d+[-_]", header.path.name)):
            return named[1]
    with contextlib.suppress(KeyError):
        if header.path.stat().st_uid == header.uid:
            return pwd.getpwuid(header.uid).pw_name
    return str(header.uid)


def by_job(logs: Iterable[Summary]) -> list[list[Summary]]:
    """Return each job's logs, the earliest first. Copies of a log count once."""
    distinct = {one.checksum: one for one in sorted(logs, key=lambda one: one.path, reverse=True)}
    jobs: list[list[Summary]] = []
    last, end_s = None, 0.0
    for one in sorted(distinct.values(), key=lambda one: (one.uid, one.job_id, one.start_s)):
        if (one.uid, one.job_id) != last or one.start_s > end_s + _PAUSE_S:
            jobs.append([])
            last, end_s = (one.uid, one.job_id), one.end_s
        jobs[-1].append(one)
        end_s = max(end_s, one.end_s)
    stale = set().union(*map(discovery.superseded, jobs))
    return [[one for one in job if one.path not in stale] for job in jobs]
