"""Reads and writes a sidecar: what the recorder knows of processes that Darshan cannot count.

It lies beside their log: NAME.darshan has NAME.stoker.json. A site's logs have none. Version 1
held one process. Later ones hold a node's, in the order of their ranks in the log.
Times are seconds from the start of each process.
"""

import collections
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from stoker.analysis.recorder.invocation import Invocation
from stoker.files import read_versioned

FORMAT_VERSION = 3
SUFFIX = ".stoker.json"


class FolderReads(NamedTuple):
    """How the files directly inside one folder were read, through POSIX or STDIO."""

    files: int
    reads: int
    zero_length_reads: int
    bytes_read: int
    # Threads that read at any time, up to 64. A pool may pass one task among many.
    threads: int
    # Files that the main thread read, which it does when nothing prefetches.
    main_thread_files: int
    # Time inside calls on these files, summed over the threads.
    busy_s: float
    first_s: float
    last_s: float


class ServedFile(NamedTuple):
    """A file that the store served. The log counts these calls too."""

    opens: int
    reads: int
    bytes_read: int


class Step(NamedTuple):
    end_s: float
    samples: int
    wait_s: float


class Span(NamedTuple):
    start_s: float
    end_s: float


class Compiling(NamedTuple):
    start_s: float
    end_s: float
    # One of runtime/profile/phases.py's.
    compiler: int


class Wait(NamedTuple):
    """A wait for a framework's loader. With no samples, it was for a pass to start or end."""

    start_s: float
    end_s: float
    samples: int
    # Counts the passes over any loader.
    number: int
    is_training: bool
    workers: int


class Writing(NamedTuple):
    """A large or slow file, from its opening to its close."""

    start_s: float
    end_s: float
    # The part of that inside calls.
    busy_s: float
    path: str
    is_buffered: bool


class MappedFile(NamedTuple):
    size_bytes: int
    first_s: float


class Faults(NamedTuple):
    """A period's major page faults, and the sampled time for which they blocked the process."""

    start_s: float
    end_s: float
    faults: int
    blocked_s: float


@dataclass(frozen=True)
class Sidecar:
    """One process's identity, listings, reader threads, steps and mappings."""

    host: str
    pid: int
    parent_pid: int
    # From the launcher's variables, so a rank's workers have it too. 0 if there is no launcher.
    rank: int
    # Quoted for a shell, with marks for its secrets. Only its start if `is_command_cut`.
    command: str
    # Seconds since 1970.
    start_s: float
    # How often each folder was opened for listing, and those of the folders that the store served.
    listings: dict[str, int] = field(default_factory=dict)
    served_listings: list[str] = field(default_factory=list)
    reading: dict[str, FolderReads] = field(default_factory=dict)
    served: dict[str, ServedFile] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    # The rest is new in version 2. Processes with the same `cpu_set` on a host share their cores.
    cores: int = 0
    cpu_set: int = 0
    # The last moment at which it was seen.
    end_s: float = 0.0
    # The time inside the calls that listed each folder.
    listing_s: dict[str, float] = field(default_factory=dict)
    imports: list[Span] = field(default_factory=list)
    saves: list[Span] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    # None in version 1.
    writings: list[Writing] | None = None
    mapped: dict[str, MappedFile] = field(default_factory=dict)
    # Empty unless the process held a mapping, and a collector sampled it.
    faults: list[Faults] = field(default_factory=list)
    # New in version 3.
    compiles: list[Compiling] = field(default_factory=list)
    is_command_cut: bool = False
    # None for windows, which cover only a part of their command.
    invocation: Invocation | None = None


_TABLES = {"reading": FolderReads, "served": ServedFile, "mapped": MappedFile}
_LISTS = {"steps": Step, "imports": Span, "saves": Span, "waits": Wait}
_LISTS |= {"writings": Writing, "faults": Faults, "compiles": Compiling}


def path_for(log: Path) -> Path:
    return log.with_suffix(SUFFIX)


def read_beside(log: Path) -> list[Sidecar]:
    """Return the processes of a log, or none if it has no sidecar."""
    path = path_for(log)
    return read_processes(path) if path.exists() else []


def read_processes(path: Path) -> list[Sidecar]:
    def build(processes: Any = None, invocation: Any = None, **only: Any) -> list[Sidecar]:
        started = invocation and Invocation(**invocation)
        return [_process(fields, started) for fields in processes or [only]]

    return read_versioned(path, FORMAT_VERSION, build, "Remove it, or profile the job again.")


def _process(fields: dict[str, Any], invocation: Invocation | None) -> Sidecar:
    for key in _TABLES.keys() & fields.keys():
        fields[key] = {name: _TABLES[key](*row) for name, row in fields[key].items()}
    for key in _LISTS.keys() & fields.keys():
        fields[key] = fields[key] and [_LISTS[key](*row) for row in fields[key]]
    return Sidecar(**fields, invocation=invocation)


def read(path: Path) -> Sidecar:
    """Return the process with the most steps, with the listings and reads of all added up."""
    processes = read_processes(path)
    main = max(processes, key=lambda process: len(process.steps) + len(process.waits))
    if len(processes) == 1:
        return main
    listings = collections.Counter[str]()
    reading, served = collections.defaultdict(list), collections.defaultdict(list)
    for process in processes:
        listings.update(process.listings)
        shift_s = process.start_s - main.start_s
        for name, row in process.reading.items():
            reading[name].append((*row[:-2], row.first_s + shift_s, row.last_s + shift_s))
        for name, file in process.served.items():
            served[name].append(file)
    return replace(
        main,
        listings=dict(listings),
        served_listings=sorted({name for one in processes for name in one.served_listings}),
        reading={name: _all_reads(rows) for name, rows in reading.items()},
        served={n: ServedFile(*map(sum, zip(*rows, strict=True))) for n, rows in served.items()},
    )


def _all_reads(rows: Sequence[tuple[Any, ...]]) -> FolderReads:
    *counts, firsts, lasts = zip(*rows, strict=True)
    return FolderReads._make([*map(sum, counts), min(firsts), max(lasts)])


def encode(processes: Sequence[Sidecar], invocation: Invocation | None) -> bytes:
    rows = [{k: v for k, v in vars(one).items() if k != "invocation"} for one in processes]
    fields = {"invocation": invocation and asdict(invocation), "processes": rows}
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, separators=(",", ":"))
    return f"{text}\n".encode()
