"""Records which nodes of a job have a part of a folder, such as their shards of a checkpoint.

    .stoker-drain/parts/JOB/NAME       what each node is writing, and what it has delivered
    .stoker-drain/gathering/JOB/NAME   the parts that have arrived, while others are awaited

A record holds digests, since the names in a private folder are private too.
"""

import contextlib
import os
import socket
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stoker.files import read_versioned, write_versioned
from stoker.resume.drain.entries import digest
from stoker.resume.drain.workspace import Workspace
from stoker.runtime.checkpoint import trees

FORMAT_VERSION = 1
_FORGOTTEN_AFTER_S = 30 * 24 * 3600


@dataclass
class Part:
    """What one LOCAL folder adds to a folder in SHARED."""

    host: str = ""
    # Its drain, or nothing once the part has left LOCAL.
    worker: str = ""
    # The paths that it has written, and that are not yet in place.
    awaited: list[str] = field(default_factory=list)
    is_gathered: bool = False
    # The local entry that it last delivered, and each of its paths as it lies on SHARED.
    version: str = ""
    delivered: list[str] = field(default_factory=list)


@dataclass
class Record:
    own: Part
    others: dict[str, Part]
    # The versions in which the job's drains last left the folder, and its gathered parts.
    placed: str = ""
    gathered: str = ""

    @property
    def parts(self) -> list[Part]:
        return [self.own, *self.others.values()]

    @property
    def is_gathering(self) -> bool:
        return any(part.is_gathered for part in self.parts)


class Parts:
    def __init__(self, workspace: Workspace, local: Path) -> None:
        self._workspace, self._key = workspace, digest([socket.gethostname(), str(local)])
        self._records = workspace.root / "parts" / workspace.job
        self._announced: dict[str, list[str]] = {}

    def gathering_path(self, name: str) -> Path:
        return self._workspace.root / "gathering" / self._workspace.job / name

    def read(self, name: str) -> Record:
        def build(parts: dict[str, dict[str, Any]], placed: str, gathered: str) -> Record:
            others = {key: Part(**fields) for key, fields in parts.items()}
            return Record(others.pop(self._key, Part()), others, placed, gathered)

        try:
            record = read_versioned(self._records / name, FORMAT_VERSION, build, "Remove it.")
        except FileNotFoundError:
            return Record(Part(), {})
        if record.is_gathering and name not in trees.names_in(self.gathering_path(name).parent):
            for part in record.parts:
                part.is_gathered = False
        return record

    @contextlib.contextmanager
    def editing(self, name: str) -> Iterator[Record]:
        with self._workspace.turn(name):
            trees.make_folder(self._records)
            # Opening the folder makes NFS forget an earlier record, or that there was none.
            trees.sync(self._records)
            record = self.read(name)
            record.own.host, record.own.worker = socket.gethostname(), self._workspace.worker
            yield record
            parts = {key: asdict(p) for key, p in {self._key: record.own, **record.others}.items()}
            fields = {"parts": parts, "placed": record.placed, "gathered": record.gathered}
            draft = self._workspace.open() / "record"
            try:
                write_versioned(draft, FORMAT_VERSION, fields)
                trees.sync(draft)
                draft.replace(self._records / name)
            finally:
                draft.unlink(missing_ok=True)
            if not record.is_gathering:
                self._workspace.discard(self.gathering_path(name))

    def announce(self, name: str, version: str, written: Collection[str]) -> None:
        """Tell the job's other nodes that the folder is not whole without these paths."""
        awaited = sorted(map(digest, written))
        if self._announced.get(name) != awaited:
            with self.editing(name) as record:
                if record.own.version != version:
                    record.own.awaited, record.own.is_gathered = awaited, False
            self._announced[name] = awaited

    def note_delivery(self, name: str) -> None:
        """Whatever is written next must be announced again."""
        self._announced[name] = []

    def withdraw(self, present: Collection[str]) -> None:
        """Tell them not to wait for the parts that were removed from LOCAL."""
        for name in self._announced.keys() - set(present):
            with self.editing(name) as record:
                record.own.worker = ""
                if not any(part.worker and part.awaited for part in record.parts):
                    for part in record.parts:
                        part.is_gathered = False
            del self._announced[name]

    def missing(self, record: Record) -> list[Part]:
        """Return the other parts that the folder must wait for. A mere replica is not one."""
        lacking = [
            part
            for part in record.others.values()
            if not (part.is_gathered or set(part.awaited) <= set(record.own.awaited))
        ]
        # Outside Slurm, a drain that has ended cannot be told from one of an earlier job.
        return [p for p in lacking if "SLURM_JOB_ID" in os.environ or self.is_coming(p)]

    def is_coming(self, part: Part) -> bool:
        return bool(part.worker) and self._workspace.is_alive(part.worker)

    def clear_dead(self) -> None:
        """Remove what other jobs were gathering when they ended."""
        space = self._workspace
        others = [folder for folder in space.root.glob("gathering/*") if folder.name != space.job]
        space.clear(folder for folder in others if not space.is_alive(job=folder.name))

    def forget_old_jobs(self) -> None:
        for folder in self._workspace.root.glob("parts/*"):
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > _FORGOTTEN_AFTER_S:
                    self._workspace.discard(folder)
