"""Records what has been restored or drained. It is kept in LOCAL, and so ends with those files."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.resume.drain.entries import Entry, Signature

FORMAT_VERSION = 1
# Names that start like this are never copied.
RESERVED_PREFIX = ".stoker-drain"
_SAVE_EVERY_S = 1.0


@dataclass(frozen=True)
class SyncedPair:
    """Both copies of an entry, when they last had the same content."""

    job: str
    local: Signature
    shared: Signature

    def matches_local(self, entry: Entry) -> bool:
        return self.local == entry.signature()

    def matches_shared(self, entry: Entry | None) -> bool:
        return entry is not None and self.shared == entry.signature(is_shared=True)

    def unchanged(self, local: Entry, shared: Entry) -> set[str]:
        """Return the paths that neither copy has changed."""
        same_here = local.parts.keys() - local.written_since(self.local)
        there = shared.signature(is_shared=True)
        return {
            name for name in same_here if name in there and there[name] == self.shared.get(name)
        }

    @property
    def is_from_this_job(self) -> bool:
        return self.job == run_id()


class Ledger:
    def __init__(self, local: Path, shared: Path) -> None:
        self._path, self._shared = local / f"{RESERVED_PREFIX}.json", str(shared)
        self.matches: dict[str, SyncedPair] = {}
        self._is_saved, self._saved_at = True, 0.0

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock and load the ledger, so that a watcher and a last pass take turns."""
        lock = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._load()
            yield
        finally:
            if not self._is_saved:
                self._save()
            os.close(lock)

    def record(self, local: Entry, shared: Entry) -> None:
        self.matches[local.path.name] = SyncedPair(
            run_id(), local.signature(), shared.signature(is_shared=True)
        )
        self._is_saved = False
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save()

    def _save(self) -> None:
        matches = {name: vars(match) for name, match in self.matches.items()}
        fields = {"format_version": FORMAT_VERSION, "shared": self._shared, "entries": matches}
        # Losing it costs only a comparison or a spare copy, so a full LOCAL stops nothing.
        with contextlib.suppress(OSError):
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps(fields))
            draft.replace(self._path)
            self._is_saved = True
        self._saved_at = time.monotonic()

    def _load(self) -> None:
        if not self._is_saved:
            return
        self.matches = {}
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError):
            fields = json.loads(self._path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise StokerError(f"{self._path} has a newer format. Upgrade Stoker.")
            if fields["shared"] == self._shared:
                self.matches = {name: SyncedPair(**m) for name, m in fields["entries"].items()}


def run_id() -> str:
    """Name this run of the job. After a requeue it has neither restored nor written anything."""
    return f"{os.environ.get('SLURM_JOB_ID', '')}.{os.environ.get('SLURM_RESTART_COUNT', '0')}"
