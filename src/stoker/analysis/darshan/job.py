"""Merges a job's Darshan logs into pandas tables."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stoker.analysis.darshan import discovery, isolation, log, separate_jobs, validation
from stoker.analysis.recorder import sidecar
from stoker.errors import StokerError


@dataclass(frozen=True)
class JobLogs:
    """All that a job's logs record, as tables to filter and sum.

    In each table, `file` counts into `paths` and `log` into `logs` and `sidecars`. A node's log
    from Stoker's recorder is in those once for each of its processes.

    Moments are seconds since 1970. A `rank` of -1 marks a file that all of an MPI log's ranks used.
    """

    logs: list[log.LogHeader]
    sidecars: list[sidecar.Sidecar | None]
    unfinished: list[Path]
    paths: list[str]
    posix: pd.DataFrame
    stdio: pd.DataFrame
    dxt: pd.DataFrame
    prefixes: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def partial(self) -> bool:
        return bool(self.unfinished) or any(header.partial_modules for header in self.logs)

    def where(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """Return, for each of `paths`, whether it passes the test."""
        return np.fromiter((bool(test(path)) for path in self.paths), bool, len(self.paths))

    def covers(self, path: str) -> bool:
        return not self.prefixes or f"{path}/".startswith(self.prefixes)

    def under(self, prefix: str | os.PathLike[str] | None) -> JobLogs:
        """Keep only the files at or below `prefix`, by that name or the one its links lead to."""
        if prefix is None:
            return self
        if not os.fspath(prefix):
            raise StokerError("--under is empty. Give a path, or leave the option out.")
        given = Path(prefix).expanduser()
        spellings = {os.path.normpath(given.absolute()), os.path.realpath(given)}
        job = dataclasses.replace(self, prefixes=tuple(f"{s.rstrip('/')}/" for s in spellings))
        inside = self.where(job.covers)
        posix, stdio, dxt = (
            table if (keep := inside[table.file]).all() else table[keep]
            for table in (self.posix, self.stdio, self.dxt)
        )
        missed = () if len(posix) + len(stdio) else (self._nothing_under(given),)
        return dataclasses.replace(
            job, posix=posix, stdio=stdio, dxt=dxt, notices=self.notices + missed
        )

    def _nothing_under(self, prefix: Path) -> str:
        tops = collections.Counter(
            "/".join(path.split("/")[:-1][:3]) for path in self.paths if path.startswith("/")
        )
        busiest = ", ".join(top or "/" for top, _ in tops.most_common(3))
        hint = f" Most of the recorded files are under {busiest}." if tops else ""
        return f"no recorded file is under {prefix}.{hint}"


def load(locations: Iterable[str | os.PathLike[str]]) -> JobLogs:
    """Merge logs and folders of logs. A damaged log, or logs of several jobs, raise StokerError."""
    found = discovery.find(map(Path, locations))
    unfinished = [path for path in found if path.name.endswith(discovery.UNFINISHED)]
    logs = _read_all([path for path in found if not path.name.endswith(discovery.UNFINISHED)])
    if not logs:
        raise StokerError(
            f"{_first_and_count(unfinished)}: cut short, and there is no finished log. "
            "Let the job end by itself, or record it with `stoker profile`."
        )
    stale = discovery.superseded([one.header for one in logs])
    logs = [one for one in logs if one.header.path not in stale]
    members = [processes_of(one.header) for one in logs]
    separate_jobs.refuse([(one.header, own) for one, own in zip(logs, members, strict=True)])
    return merge(logs, members, unfinished)


def merge(
    logs: list[log.Log], members: list[list[sidecar.Sidecar]], unfinished: list[Path]
) -> JobLogs:
    """Use up the logs of one job. `members` has the `processes_of` each."""
    numbers: dict[str, int] = {}
    headers: list[log.LogHeader] = []
    sidecars: list[sidecar.Sidecar | None] = []
    for one, processes in zip(logs, members, strict=True):
        files = np.array([numbers.setdefault(name, len(numbers)) for name in one.names], np.int32)
        for table in one.tables.values():
            table["file"] = files[table["file"]]
            table["log"] = np.full(len(table["file"]), len(headers), np.int32)
            if processes:
                table["log"] += np.maximum(table["rank"], 0).astype(np.int32)
                table["rank"][:] = 0
        own = (dataclasses.replace(one.header, nprocs=1, start_s=p.start_s) for p in processes)
        headers += list(own) or [one.header]
        sidecars += processes or [None]
    return JobLogs(
        logs=headers,
        sidecars=sidecars,
        unfinished=unfinished,
        paths=list(numbers),
        posix=_joined([one.tables["POSIX"] for one in logs]),
        stdio=_joined([one.tables["STDIO"] for one in logs]),
        dxt=_joined([one.tables["DXT_POSIX"] for one in logs]),
        notices=_notices([one.header for one in logs], unfinished),
    )


def processes_of(header: log.LogHeader) -> list[sidecar.Sidecar]:
    """Return what Stoker's recorder kept beside a log. A site's log has nothing."""
    processes = sidecar.read_beside(header.path)
    if processes and len(processes) != header.nprocs:
        raise StokerError(f"{sidecar.path_for(header.path)} is not that log's. Remove it.")
    return processes


def _read_all(paths: Sequence[Path]) -> list[log.Log]:
    logs = []
    with contextlib.closing(isolation.each(log.read, paths, "reading")) as outcomes:
        for path, outcome in outcomes:
            if isinstance(outcome, validation.UnreadableLog):
                raise StokerError(f"{path} {outcome}")
            if isinstance(outcome, Exception):
                raise outcome
            logs.append(outcome)
    return logs


def _joined(tables: list[log.Columns]) -> pd.DataFrame:
    """Concatenate tables column by column, so that the records are in memory only once."""
    joined = {name: np.concatenate([t.pop(name) for t in tables]) for name in list(tables[0])}
    return pd.DataFrame(joined, copy=False)


def _notices(logs: list[log.LogHeader], unfinished: list[Path]) -> tuple[str, ...]:
    notices = [f"skipped {path}: its process ended while writing it." for path in unfinished]
    if flagged := [one.path for one in logs if one.partial_modules]:
        notices.append(
            f"{_first_and_count(flagged)}: some records were lost, so the totals are too low."
        )
    if killed := [one.path for one in logs if not one.finished]:
        notices.append(
            f"{_first_and_count(killed)}: the process did not finish; these are its counts so far."
        )
    if newer := [one.path for one in logs if one.has_newer_trace]:
        notices.append(
            f"{_first_and_count(newer)}: the trace has a newer format, so only counters are read."
        )
    return tuple(notices)


def _first_and_count(paths: list[Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else str(paths[0])
