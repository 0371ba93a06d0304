"""Sorts a job's records into a training's samples, code and ranks, for the rules to use."""

import collections
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stoker.analysis.advice import compilers, faults, launch, pace
from stoker.analysis.advice.findings import RuleSkipped
from stoker.analysis.advice.launch import Launch
from stoker.analysis.advice.pace import Pace
from stoker.analysis.darshan import log, ranks
from stoker.analysis.darshan.job import JobLogs
from stoker.analysis.recorder.invocation import Invocation
from stoker.analysis.recorder.sidecar import Sidecar

_CODE = re.compile(
    r"\.(pyc?|pyi|so(\.\d+)*)\Z|/pyvenv\.cfg\Z|/(site|dist)-packages(/|\Z)|/lib(64)?/python\d"
)
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/lib", "/usr/share/zoneinfo/", "/lib/", "/lib64/")
_COLUMNS = ["log", "file", "opens", "bytes_read", "bytes_written", "size_bytes", *log.MOMENTS]
# A fix names the deepest folder that holds this share of the files.
_MOST = 0.9
_FEW_FILES = 5
_SHARED_TYPES = re.compile(
    r"(fuse\.)?(lustre|gpfs|nfs\d?|beegfs|ceph(-fuse|fs)?|panfs|wekafs|dvs|cifs|smb\d?|glusterfs"
    r"|mfs|moosefs|pvfs2|orangefs|daos|dfuse|quobyte|sshfs)|fuse"
)
_MAPPED = {"path": str, "rank": int, "host": str, "size_bytes": int, "first_s": float}
_MAPPED |= {"is_served": bool, "is_shared": bool}
LARGE_BYTES, LEAST_SPARED_BYTES = 1 << 20, 64 << 20


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def is_system(path: str) -> bool:
    is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
    return is_device or path.startswith(_SYSTEM) or not path.startswith("/")


def folder_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def common_folder(folders: Iterable[str]) -> str:
    """Return the deepest folder that holds nearly all of these or, failing that, the most."""
    counts, below = collections.Counter(folders), collections.Counter[str]()
    for folder, count in counts.items():
        parts = folder.split("/")
        for depth in range(2, len(parts) + 1):
            below["/".join(parts[:depth])] += count
    enough = min(_MOST * counts.total(), max(below.values()))
    return max((folder for folder in below if below[folder] >= enough), key=len)


class Training:
    """The views of a job's logs that several rules need, each computed once."""

    def __init__(self, job: JobLogs) -> None:
        self.job = compilers.set_apart(job)

    def sidecars(self) -> list[Sidecar]:
        if not all(self.job.sidecars):
            raise RuleSkipped("only Stoker's recorder keeps threads, listings and steps")
        return [process for process in self.job.sidecars if process]

    @cached_property
    def records(self) -> pd.DataFrame:
        """The POSIX and STDIO records of every file, with the kind of file that each is."""
        job = self.job
        parts = [
            table[_COLUMNS].assign(
                rank=ranks.rank_of(job, table),
                busy_s=table.read_s + table.write_s + table.meta_s,
            )
            for table in (job.posix, job.stdio)
        ]
        records = pd.concat(parts, ignore_index=True)
        served = [process.served if process else {} for process in job.sidecars]
        pairs = zip(records.log, records.file, strict=True)
        return records.assign(
            is_code=job.where(is_code)[records.file],
            is_system=job.where(is_system)[records.file],
            is_served=np.array([job.paths[file] in served[n] for n, file in pairs], bool),
        )

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """The records of the files that the job read and did not write, other than code."""
        records = self.records
        written = records.file.isin(records.file[records.bytes_written > 0])
        return records[(records.bytes_read > 0) & ~(records.is_code | records.is_system | written)]

    def reads(self, rank: int) -> pd.DataFrame:
        return self.inputs.take(self._rows_by_rank.get(rank, []))

    @cached_property
    def _rows_by_rank(self) -> dict[Any, Any]:
        return self.inputs.groupby("rank").indices

    @cached_property
    def written(self) -> set[str]:
        records = self.records
        files = records.file[(records.bytes_written > 0) & ~records.is_code].unique()
        return {self.job.paths[file] for file in files}

    @cached_property
    def large_writes(self) -> pd.DataFrame:
        records = self.records
        return records[
            (records.bytes_written >= LARGE_BYTES) & ~records.is_system & ~records.is_code
        ]

    def is_input(self, path: str) -> bool:
        is_other = is_code(path) or is_system(path) or path.startswith("/dev/shm/")
        return not (is_other or path in self.written or path.endswith(" (deleted)"))

    @cached_property
    def data(self) -> pd.DataFrame:
        """The inputs under the prefix: the training's samples."""
        read = self.inputs[self.job.where(self.job.covers)[self.inputs.file]]
        return read[~read.file.isin(self._incidental_files(read))] if len(read) else read

    def _incidental_files(self, read: pd.DataFrame) -> list[int]:
        """Return lone small files away from the dataset, such as settings and lists of names."""
        sizes = read.groupby("file").size_bytes.max()
        folders = self.folders(sizes.index)
        root, counts = f"{common_folder(folders)}/", collections.Counter(folders)
        lone = {f for f, n in counts.items() if n < _FEW_FILES and not f"{f}/".startswith(root)}
        if sum(counts[folder] for folder in lone) > len(folders) / 4:
            return []
        small = sizes[np.array([folder in lone for folder in folders]) & (sizes <= 1 << 20)]
        return list(small.index)

    @cached_property
    def files(self) -> pd.DataFrame:
        """One row for each data file."""
        return self.data.groupby("file").agg(
            size_bytes=("size_bytes", "max"),
            busy_s=("busy_s", "sum"),
            is_served=("is_served", "all"),
        )

    def per_rank(self, seconds: float) -> float:
        readers = self.data["rank"].nunique()
        return float(seconds) / (ranks.count(self.job) if ranks.knows_ranks(self.job) else readers)

    def folders(self, files: Iterable[int]) -> list[str]:
        return [folder_of(self.job.paths[file]) for file in files]

    def dataset(self, folders: Iterable[str]) -> str:
        """Return the folder that holds nearly all of these, or the prefix if that is its parent."""
        deepest = common_folder(folders)
        parent = folder_of(deepest)
        # A prefix such as /scratch is no dataset, and must never be packed.
        return parent if f"{parent}/" in self.job.prefixes and parent.count("/") > 1 else deepest

    def mount_of(self, number: int, path: str) -> tuple[str, str]:
        """Return the mount point of a path in one log, and its type."""
        mounts = self.job.logs[number].mounts
        while path not in mounts and path != "/":
            path = folder_of(path)
        return path, mounts.get(path, "")

    def shared_type(self, number: int, folder: str) -> str:
        """Return the type of a folder's file system if that is a network's, or else nothing."""
        kind = self.mount_of(number, folder)[1]
        return kind if _SHARED_TYPES.fullmatch(kind) else ""

    def is_shared(self, records: pd.DataFrame) -> NDArray[np.bool_]:
        places = list(zip(records.log, self.folders(records.file), strict=True))
        shared = {place for place in set(places) if self.shared_type(*place)}
        return np.array([place in shared for place in places], bool)

    def roots(self, paths: Sequence[str]) -> tuple[str, ...]:
        """Return what to cache: a few files themselves, or else the folder of many."""
        if len(paths) < _FEW_FILES:
            return tuple(paths)
        return (self.dataset(map(folder_of, paths)),)

    @cached_property
    def by_rank(self) -> dict[int, list[Sidecar]]:
        found = collections.defaultdict(list)
        for process in filter(None, self.job.sidecars):
            found[process.rank].append(process)
        return dict(found)

    @cached_property
    def invocation(self) -> Invocation | None:
        return next((one.invocation for one in self.job.sidecars if one and one.invocation), None)

    @cached_property
    def launch(self) -> Launch:
        return launch.of_job(self.job, self.invocation, self.written)

    @cached_property
    def nodes(self) -> int:
        """The nodes of the job's allocation, even if its srun made that, or 0 if it had none."""
        if not self.invocation:
            return 0
        hosts = {process.host for process in self.job.sidecars if process}
        return self.invocation.nodes or len(hosts) * ("srun" in self.launch.words)

    @cached_property
    def span_s(self) -> tuple[float, float]:
        """When the command began and ended. Time in Slurm's queue is no part of it."""
        processes = [process for process in self.job.sidecars if process]
        commands = [process.invocation for process in processes if process.invocation]
        was_queued = self.invocation and not self.invocation.nodes and self.nodes
        starts = [header.start_s for header in self.job.logs]
        starts += [] if was_queued else [command.start_s for command in commands]
        ends = [process.start_s + process.end_s for process in processes]
        ends += [command.end_s for command in commands if command.end_s]
        ends += [self.records[key].max() for key in ("read_end_s", "write_end_s")]
        return min(starts), float(np.nanmax([min(starts), *ends]))

    @property
    def total_s(self) -> float:
        return self.span_s[1] - self.span_s[0]

    @cached_property
    def paces(self) -> list[Pace]:
        """One for each process that made steps."""
        return list(filter(None, map(pace.of_process, filter(None, self.job.sidecars))))

    def pace(self, rank: int) -> Pace | None:
        own = (found for found in self.paces if found.process.rank == rank)
        return max(own, key=lambda found: len(found.waits), default=None)

    def steps(self, rank: int) -> pd.DataFrame:
        """Return a rank's steps but the first, which holds the start-up. Empty if none was seen."""
        found = self.pace(rank)
        columns = ["start_s", "end_s", "wait_s"]
        return found.steps() if found else pd.DataFrame(columns=columns, dtype=float)

    def cores(self, process: Sidecar) -> int | None:
        """Return a rank's share of the cores that it may use, if the logs tell."""
        place = process.host, process.cpu_set
        trainers = [found.process for found in self.paces]
        # Under torch.multiprocessing.spawn, several trainers have the same rank.
        sharing = sum((one.host, one.cpu_set) == place for one in trainers)
        processes = () if sharing else filter(None, self.job.sidecars)
        sharing += len({one.rank for one in processes if (one.host, one.cpu_set) == place})
        return max(process.cores // sharing, 1) if process.cores else None

    def faults(self, rank: int) -> pd.DataFrame:
        return self._faults[rank]

    @cached_property
    def _faults(self) -> dict[int, pd.DataFrame]:
        return {rank: faults.of_processes(own) for rank, own in self.by_rank.items()}

    @cached_property
    def mapped(self) -> pd.DataFrame:
        """A row for each rank and each input that it mapped, with its share of the faults."""
        rows = [
            (
                *(path, one.rank, one.host, file.size_bytes, one.start_s + file.first_s),
                *(path in one.served, bool(self.shared_type(number, folder_of(path)))),
            )
            for number, one in enumerate(self.job.sidecars)
            if one
            for path, file in one.mapped.items()
            if self.is_input(path)
        ]
        table = pd.DataFrame(rows, columns=list(_MAPPED)).astype(_MAPPED)
        table = table.sort_values("first_s").drop_duplicates(["path", "rank"])
        parts = [
            faults.apportioned(own, self.faults(int(own["rank"].iloc[0])))
            for _, own in table.groupby("rank")
        ]
        return pd.concat(parts) if parts else table.assign(faults=np.nan, fault_s=np.nan)

    @cached_property
    def mapped_by_every_node(self) -> pd.DataFrame:
        """The large files of `mapped` that several nodes fetched from a shared file system."""
        mapped = self.mapped
        large = mapped[mapped.is_shared & ~mapped.is_served & (mapped.size_bytes > LARGE_BYTES)]
        large = large[large.groupby("path").host.transform("nunique") > 1]
        copies = large.drop_duplicates(["path", "host"])
        spared_bytes = copies.size_bytes[copies.path.duplicated()].sum()
        return large if spared_bytes >= LEAST_SPARED_BYTES else large[:0]
