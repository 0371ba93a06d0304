"""The record that each job leaves in results/, and the fingerprint that says what it measured."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import BaseModel

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.redaction import Redactor
from stoker.studies.engine.held_settings import digest

OK: Final = "ok"
FAILED: Final = "failed"
SKIPPED: Final = "skipped"
Outcome = Literal["ok", "failed", "skipped"]
VERSION: Final = 2
# Records that project/migrate.py has migrated but not written, with None where one moves away.
UNWRITTEN: dict[Path, bytes | None] = {}


class Fingerprint(BaseModel, frozen=True, use_attribute_docstrings=True):
    """What a record was measured with. The record is current while all of it still holds."""

    project: str
    """The project's folder at the time. Paths inside it may move with it."""
    settings: dict[str, Any]
    """The job's spec, without the fields that had their defaults."""
    inputs: dict[str, str] = {}
    """By the path of each input's record: its pack's id, or else when it was measured."""
    scripts: dict[str, str] = {}
    """By the path of each script that a workload's command names: a digest of its contents."""
    time_limit_s: int | None = None
    """A failed job runs again when this changes."""
    digests: dict[str, str] = {}
    """By their dotted keys, of the settings from which a secret was taken out."""

    def redacted(self) -> Fingerprint:
        """Return it as a record keeps it."""
        settings = Redactor().fields(self.settings)
        pairs = zip(flatten(self.settings), flatten(settings), strict=True)
        digests = {key: digest(whole) for (key, whole), (_, kept) in pairs if whole != kept}
        return self.model_copy(update={"settings": settings, "digests": digests | self.digests})

    def difference(self, now: Fingerprint) -> str | None:
        """Name a setting, an input or a script that has changed since, or return None."""
        before, after = dict(flatten(self.settings)), dict(flatten(now.settings))
        for key in before | after:
            old, new = before.get(key), after.get(key)
            if key in self.digests and isinstance(new, str):
                spellings = new, _moved(new, now.project, self.project)
                if self.digests[key] in map(digest, spellings):
                    continue
                return key
            is_moved = isinstance(old, str) and _moved(old, self.project, now.project) == new
            if old != new and not is_moved:
                return key
        was, found = self.inputs | self.scripts, now.inputs | now.scripts
        return min((path for path in was.keys() & found if was[path] != found[path]), default=None)


def _moved(setting: str, source: str, target: str) -> str:
    return re.sub(re.escape(source) + r"(?![\w.-])", lambda _: target, setting)


class JobRecord(BaseModel, frozen=True, extra="allow", use_attribute_docstrings=True):
    """What one job found, or why it failed."""

    format_version: Literal[2] = VERSION
    outcome: Outcome = OK
    status: str = OK
    """`ok`, the cause of failure, or `skipped:` and why."""
    launcher: str = "local"
    """`slurm`, or `local` for a job on one machine."""
    nodes: int = 1
    hosts: list[str] = []
    """The names of its nodes."""
    job_id: str | None = None
    started_at: float | None = None
    elapsed_s: float | None = None
    """The whole of the job."""
    queue_s: float | None = None
    """From its submission to its start, where sacct answers."""
    billed_hours: float | None = None
    """Its time multiplied by Slurm's `billing`, where sacct answers."""
    hardware: str | None = None
    """The CPUs and memory of the job's first node."""
    is_ruled_out: bool = False
    """Whether it was skipped for a cause of its own, which says nothing of a larger job."""
    rows: dict[str, list[dict[str, Any]]] = {}
    """By the part of their table's name."""
    fingerprint: Fingerprint | None = None
    """A prediction has none, and nor has a point that gets no job."""

    @property
    def identity(self) -> str:
        """What the fingerprint of a job that takes this record as an input keeps of it."""
        pack = getattr(self, "pack", None)
        return str(pack["id"] if isinstance(pack, dict) else self.started_at)

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bytes(path)
        try:
            return cls.model_validate_json(content)
        except ValueError:
            raise StokerError(f"{path} is damaged, or from a newer Stoker. Remove it.") from None

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """Read the record if its job has left one."""
        try:
            return cls.read(path)
        except FileNotFoundError:
            return None

    def write(self, path: Path) -> None:
        kept: dict[str, Any] = {"fingerprint": self.fingerprint and self.fingerprint.redacted()}
        # A training may note all of its arguments.
        if notes := getattr(self, "notes", None):
            kept["notes"] = Redactor().fields(notes)
        write_atomically(path, self.model_copy(update=kept).model_dump_json().encode())


def read_bytes(path: Path) -> bytes:
    """Read a file of results/ as the migration leaves it."""
    if (content := UNWRITTEN[path] if path in UNWRITTEN else path.read_bytes()) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return content


def project_folder() -> str:
    """Return the current folder as a fingerprint keeps it."""
    return os.fsencode(Path.cwd()).decode(errors="replace")


def flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value in nested settings, with a dotted key such as `tier.path`."""
    if not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from flatten(item, f"{key}.{name}" if key else str(name))
