"""Turns a profile's counters into a timeline, and a Darshan log and a sidecar for each node."""

import errno
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stoker.analysis.recorder import (
    counters,
    darshan_log,
    invocation,
    layout,
    merging,
    sidecar,
    sidecar_fields,
    timeline,
)
from stoker.analysis.recorder.counters import READ, Counters, Place, Process
from stoker.analysis.recorder.invocation import Invocation
from stoker.errors import StokerError, notice
from stoker.files import PRIVATE, write_atomically
from stoker.runtime.profile import library, panels, windows
from stoker.runtime.profile.recording import COUNTERS_FOLDER

_SLURM_CLIENTS = {"srun", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue"}
# The built-in models and the emulator are trainings, and so are not among these.
_OWN_CODE = re.compile(
    r"stoker\.(analysis\.recorder\.collector|[\w.]*launch_check)$"
    r"|from stoker\.runtime\.checkpoint\."
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Converted:
    """The logs that were written, and the counters files that could not be read or converted."""

    logs: list[Path] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)

    def refuse(self, path: Path, error: StokerError) -> None:
        notice(str(error))
        self.damaged.append(path)


@dataclass(frozen=True)
class Target:
    """Where the logs go."""

    out: Path
    timeline_name: str = timeline.NAME
    # Given once the command has ended. Each node then gets its panels, and its counters may make
    # room for its log.
    ended: Invocation | None = None


def convert(paths: Sequence[Path], target: Target) -> Converted:
    """Write a log for each node. A damaged file is named, and stops no other."""
    result = Converted()
    nodes = _by_node(paths, result)
    starts = (place.process.start_ns for places in nodes.values() for place in places)
    cut_runs = {path.parent for path in paths if path.suffix == layout.GATHERING}
    with timeline.writing(target.out / target.timeline_name, min(starts, default=0)) as tracks:
        for (run, *_), places in nodes.items():
            started = target.ended or invocation.read(run)
            node = _Node(started, is_partial=run in cut_runs)
            for place in places:
                try:
                    tracks.add_process(node.add(place))
                except StokerError as error:
                    result.refuse(place.path, error)
            if node.places:
                result.logs.append(node.write(target, may_remove=not result.damaged))
    return result


def _by_node(paths: Sequence[Path], result: Converted) -> dict[tuple[Path, str, int], list[Place]]:
    """Sort the processes by their run's folder, their host and their job, and then by their start."""
    found: dict[tuple[object, ...], Place] = {}
    # A process that has ended may still be in a snapshot, and the longer copy is the later.
    for path in paths:
        try:
            for place in counters.places_in(path):
                process = place.process
                own_file = path if path.suffix == layout.OWN else None
                key = path.parent, own_file, process.host, process.pid, process.start_ns
                if not is_stokers(process.command):
                    found[key] = max(found.get(key, place), place, key=lambda one: one.length)
        except StokerError as error:
            result.refuse(path, error)
    nodes: dict[tuple[Path, str, int], list[Place]] = {}
    for place in sorted(found.values(), key=lambda place: place.process.start_ns):
        run, process = place.path.parent, place.process
        # The windows of many jobs may share a folder, while a command has one of its own.
        job_id = process.job_id if run.name == COUNTERS_FOLDER else 0
        nodes.setdefault((run, process.host, job_id), []).append(place)
    return nodes


class _Node:
    """The processes of one log. Their counters are read again for each module, to spare memory."""

    def __init__(self, started: Invocation | None, is_partial: bool) -> None:
        self.places: list[Place] = []
        self._started, self._is_partial = started, is_partial
        self._log = darshan_log.Draft()
        self._sidecars: list[sidecar.Sidecar] = []
        self._bytes_read: list[int] = []

    def add(self, place: Place) -> Counters:
        found = _read(place)
        self._sidecars.append(sidecar_fields.from_counters(found))
        self._log.add(found, lambda: _read(place))
        self.places.append(place)
        self._bytes_read.append(int(found.transfers[READ]["bytes"].sum()))
        self._is_partial |= found.process.is_partial
        return found

    def write(self, target: Target, may_remove: bool) -> Path:
        busiest = self.places[self._bytes_read.index(max(self._bytes_read))].process
        first = replace(busiest, rank=min(place.process.rank for place in self.places))
        run = self.places[0].path.parent.name
        log = target.out / log_name(first, run)
        contents = {
            sidecar.path_for(log): sidecar.encode(self._sidecars, self._started),
            log: self._log.encode(first, self._is_partial),
        }
        window = self._whole_run(target.ended) if target.ended else None
        self._remove_earlier_logs(log, run)
        try:
            _publish(contents)
        except OSError as error:
            if not (target.ended and may_remove and error.errno in _NO_ROOM):
                raise
            for path in {place.path for place in self.places}:
                path.unlink()
            _publish(contents)
        if window:
            panels.add(target.out / panels.FOLDER / f"rank{first.rank}-whole-run", window)
        if self._is_partial:
            notice(f"warning: {log} is partial: a disk was full, or the job was killed.")
        return log

    def _whole_run(self, ended: Invocation) -> windows.Window:
        places = [(place.path, place.offset) for place in self.places]
        numbers = library.summarize(places, library.NO_WINDOW, ["/"])
        return windows.from_summary(0, ended.start_s, ended.end_s or ended.start_s, numbers)

    def _remove_earlier_logs(self, log: Path, run: str) -> None:
        """Remove what an earlier conversion made of them. Stoker 0.1 wrote a log for each file."""
        host = self.places[0].process.host
        made = (p.path.stem.rpartition(".")[2] for p in self.places if p.path.suffix == layout.OWN)
        endings = tuple(f"_{host}_{last}.darshan" for last in (run, *made))
        ids = {place.process.job_id or place.process.pid for place in self.places}
        for earlier in {path for n in ids for path in log.parent.glob(f"rank*_id{n}-*.darshan")}:
            if earlier.name.endswith(endings) and earlier != log:
                earlier.unlink()
                sidecar.path_for(earlier).unlink(missing_ok=True)


def _read(place: Place) -> Counters:
    return merging.merge_windows(counters.read(place))


def _publish(contents: dict[Path, bytes]) -> None:
    for path, content in contents.items():
        write_atomically(path, content, PRIVATE)


def is_stokers(argv: Sequence[str]) -> bool:
    """Whether a process only starts or serves the job, so that its I/O is not the job's."""
    program = argv[0].rpartition("/")[2]
    if program in _SLURM_CLIENTS or program == "stoker-native":
        return True
    # The module after -m, or the program after -c, as with the drainer of checkpoints.
    code = next((word for word in argv[1:] if not word.startswith("-")), "")
    is_own = program.startswith("python") and _OWN_CODE.match(code)
    return bool(is_own) or invocation.stoker_words(argv) is not None


def log_name(process: Process, run: str) -> str:
    """Name a node's log. Like Darshan's own names, it has the job's and a process's ids."""
    program = re.sub(r"[^\w.-]", "", process.command[0].rpartition("/")[2], flags=re.ASCII)
    ids = f"id{process.job_id or process.pid}-{process.pid}"
    return f"rank{process.rank}_{program[:40].lstrip('.')}_{ids}_{process.host}_{run}.darshan"
