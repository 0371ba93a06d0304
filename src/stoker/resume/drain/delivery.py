"""Decides where a finished copy goes in SHARED, and what becomes of the entry that is there."""

import time
from pathlib import Path

from stoker.resume.drain import entries, merging, placement
from stoker.resume.drain.entries import Entry, digest
from stoker.resume.drain.ledger import SyncedPair
from stoker.resume.drain.parts import Parts, Record
from stoker.runtime.checkpoint import job, trees

# How long this node may take to see a folder that another has replaced.
_CACHED_S, _POLL_S = 5.0, 0.1


class Delivery:
    def __init__(self, destination: placement.Destination, parts: Parts) -> None:
        self._destination, self._parts = destination, parts
        # The paths under which replaced entries were kept.
        self.kept: list[Path] = []

    def deliver(self, entry: Entry, draft: Path, match: SyncedPair | None) -> bool:
        """Return whether it is in place, which a folder is only with every node's part."""
        name = entry.path.name
        if not entry.is_folder:
            self._replace(draft, match, "")
            return True
        with self._parts.editing(name) as record:
            self._catch_up(name, record)
            record.own.awaited = sorted(
                map(digest, entry.written_since(match.local if match else {}))
            )
            self._merge(entry, draft, match, record)
            if self._parts.missing(record):
                gathering = self._parts.gathering_path(name)
                trees.make_folder(gathering.parent)
                self._destination.workspace.discard(gathering)
                draft.rename(gathering)
                record.own.is_gathered, record.gathered = True, _version(gathering)
            else:
                self._replace(draft, match, record.placed)
                self._note_placed(name, record)
        self._parts.note_delivery(name)
        return not record.own.is_gathered

    def adopt(self, entry: Entry, there: Entry) -> bool:
        """Count an identical entry in SHARED as delivered, unless a newer one is being gathered."""
        if not entry.is_folder:
            return True
        with self._parts.editing(entry.path.name) as record:
            self._catch_up(entry.path.name, record)
            if record.is_gathering or _version(there.path) != there.version(is_shared=True):
                return False
            record.own.awaited, record.own.version = [], entry.version()
            record.own.delivered = list(merging.marks(there.signature(is_shared=True)).values())
            record.placed = there.version(is_shared=True)
        self._parts.note_delivery(entry.path.name)
        return True

    def _catch_up(self, name: str, record: Record) -> None:
        """Wait to see what the other nodes left. A network file system remembers a folder's name."""
        if not any(part.delivered for part in record.others.values()):
            return
        expected = {self._destination.folder / name: record.placed}
        if record.is_gathering:
            expected[self._parts.gathering_path(name)] = record.gathered
        deadline = time.monotonic() + _CACHED_S
        for path, version in expected.items():
            while version and _version(path) != version and time.monotonic() < deadline:
                time.sleep(_POLL_S)

    def _merge(self, entry: Entry, draft: Path, match: SyncedPair | None, record: Record) -> None:
        name = entry.path.name
        final = self._destination.folder / name
        ours = set(record.own.delivered or merging.marks(match.shared if match else {}).values())
        theirs = {mark for part in record.others.values() for mark in part.delivered}
        own_marks = merging.marks(_whole(draft, entry).signature(is_shared=True))
        base = entries.scan(self._parts.gathering_path(name) if record.is_gathering else final)
        if record.is_gathering and not base:
            raise FileNotFoundError(f"the other nodes' parts of {name} were removed")
        if base and base.is_folder and theirs:
            written = entry.written_since(match.local if match else {})
            if merging.merge(base, draft, written, ours, theirs):
                self._destination.keep_copy(base, kept := placement.kept_path(final))
                self.kept.append(kept)
                job.log(f"another node wrote the same files of {final}. Its are in {kept.name}.")
        # What is still in place stays this node's, in case the gathered parts are lost.
        earlier = ours if self._parts.missing(record) else set()
        record.own.version = entry.version()
        record.own.delivered = sorted({*own_marks.values(), *earlier})

    def _note_placed(self, name: str, record: Record) -> None:
        for part in record.parts:
            if part.is_gathered or part is record.own:
                part.awaited, part.is_gathered = [], False
        record.placed = _version(self._destination.folder / name)

    def _replace(self, draft: Path, match: SyncedPair | None, placed_by_job: str) -> None:
        old = entries.scan(self._destination.folder / draft.name)
        if not old:
            self._destination.place(draft, None)
        elif old.version(is_shared=True) == placed_by_job or (
            match and match.is_from_this_job and match.matches_shared(old)
        ):
            self._destination.place(draft, self._destination.retirement_path(old, draft))
        else:
            self._destination.place(draft, kept := placement.kept_path(old.path))
            self.kept.append(kept)
            job.log(f"this job neither restored nor wrote {old.path}. It is kept as {kept.name}.")


def _version(path: Path) -> str:
    found = entries.scan(path) if path.name in trees.names_in(path.parent) else None
    return found.version(is_shared=True) if found else ""


def _whole(draft: Path, entry: Entry) -> Entry:
    """Scan a draft, which another node may have begun to clear while this drain was stalled."""
    found = entries.scan(draft)
    if not found or found.parts.keys() != entry.parts.keys():
        raise FileNotFoundError(f"{draft} was removed during the copy")
    return found
