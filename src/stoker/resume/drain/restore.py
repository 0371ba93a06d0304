"""Copies SHARED's entries to LOCAL, so that an unchanged script resumes."""

import contextlib
import shutil
import time
from pathlib import Path

from stoker.errors import StokerError
from stoker.quantities import format_size
from stoker.resume.drain import entries, placement
from stoker.resume.drain.entries import Entry
from stoker.resume.drain.ledger import RESERVED_PREFIX, Ledger
from stoker.runtime.checkpoint import job, trees

_CLOCK_TICK_S, _MOST_SPACED = 0.01, 1000


def restore_entries(local: Path, shared: Path) -> list[str]:
    """Copy the entries that LOCAL lacks or holds in another version, and return their names."""
    ledger, destination = Ledger(local, shared), placement.Destination(local)
    with ledger.locked(), contextlib.closing(destination.workspace):
        placement.Destination(shared).recover()
        destination.recover()
        names = [n for n in trees.names_in(shared) if not n.startswith(RESERVED_PREFIX)]
        found = [entries.scan(shared / name) for name in names if not placement.is_kept(name)]
        wanted = [entry for entry in found if entry and _is_wanted(entry, local, ledger)]
        needed, free = sum(entry.size_bytes for entry in wanted), shutil.disk_usage(local).free
        if needed > free:
            raise StokerError(
                f"{shared} holds {format_size(needed)} to restore, but {local} has room for "
                f"{format_size(free)}. Move older checkpoints out of {shared}."
            )
        # A script may take the newest by its change time, which no program can set.
        wanted.sort(key=lambda entry: (entry.modified_ns, entry.changed_ns))
        for entry in wanted:
            time.sleep(_CLOCK_TICK_S * (len(wanted) <= _MOST_SPACED))
            _restore(entry, destination, ledger)
    return [entry.path.name for entry in wanted]


def _is_wanted(entry: Entry, local: Path, ledger: Ledger) -> bool:
    present, match = entries.scan(local / entry.path.name), ledger.matches.get(entry.path.name)
    if not present:
        return True
    if match and match.matches_shared(entry) and match.is_from_this_job:
        return False
    if present.has_same_content(entry):
        ledger.record(present, entry)
        return False
    return True


def _restore(entry: Entry, destination: placement.Destination, ledger: Ledger) -> None:
    """Replace the local entry, since what a dead job left there may be stale or torn."""
    path = destination.folder / entry.path.name
    with destination.copy_of(entry) as draft:
        now = entries.scan(entry.path)
        if not now or now.signature(is_shared=True) != entry.signature(is_shared=True):
            raise StokerError(f"{entry.path} changed while it was restored. Stop its writer first.")
        present, match = entries.scan(path), ledger.matches.get(path.name)
        if present and match and match.matches_local(present):
            destination.place(draft, draft.with_name(RESERVED_PREFIX))
        elif present:
            destination.place(draft, kept := placement.kept_path(path))
            job.log(f"{path} differed from {entry.path}. It is kept as {kept.name}.")
        else:
            destination.place(draft, None)
    if restored := entries.scan(path):
        ledger.record(restored, entry)
