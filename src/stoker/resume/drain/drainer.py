"""Copies each finished entry of LOCAL to SHARED."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stoker.errors import StokerError
from stoker.quantities import format_size
from stoker.resume.drain import entries, placement
from stoker.resume.drain.entries import Entry
from stoker.resume.drain.ledger import RESERVED_PREFIX, Ledger
from stoker.runtime.checkpoint import job, retry, trees

SETTLE_S = 2.0
_POLL_S, _LONGEST_POLL_S = 0.25, 5.0
# How long an entry may be unfinished before a last drain says so, and before a watcher does.
_REPORT_AFTER_S, _STUCK_S = 5.0, 120.0
_CHANGING, _OPEN, _TRUNCATED = (
    "is still changing",
    "is open for writing",
    "is a zip file with no end",
)
_LINKED = "links to an unfinished entry"


@dataclass
class Drain:
    """Drains one LOCAL folder to one SHARED folder, and keeps a tally of what it copied."""

    local: Path
    shared: Path
    settle_s: float = SETTLE_S
    retry_s: float = retry.RETRY_S
    drained: list[str] = field(default_factory=list)
    drained_bytes: int = 0
    # The paths under which other jobs' entries were kept.
    kept: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._ledger = Ledger(self.local, self.shared)
        self._destination = placement.Destination(self.shared, self.local)
        self._has_warned_of_lead = False
        self._reported: set[str] = set()
        self._seen_at: dict[tuple[str, int], float] = {}

    def scan(self) -> list[Entry]:
        """List LOCAL oldest first, so that a file naming the latest checkpoint arrives after it."""
        names = [
            name for name in trees.names_in(self.local) if not name.startswith(RESERVED_PREFIX)
        ]
        found = filter(None, (entries.scan(self.local / name) for name in names))
        return sorted(found, key=lambda entry: entry.changed_ns)

    def undrained(self) -> list[Entry]:
        with self._ledger.locked():
            return [entry for entry in self.scan() if not self._was_drained(entry)]

    def watch(self, should_stop: Callable[[], bool]) -> None:
        since: dict[str, float] = {}
        while not should_stop():
            # Only this node's files are looked at while nothing happens.
            started, names = time.monotonic(), [entry.path.name for entry in self.undrained()]
            scan_s = time.monotonic() - started
            waiting = self._drain_pass(names, should_stop)
            since = {name: since.get(name, started) for name in waiting}
            self._report_waiting(
                {n: reason for n, reason in waiting.items() if started - since[n] > _STUCK_S}
            )
            time.sleep(min(max(_POLL_S, 10 * scan_s), _LONGEST_POLL_S))

    def finish(self, timeout_s: float = math.inf) -> None:
        """Return once every entry that is there now has been in SHARED."""

        def names() -> list[str]:
            return [entry.path.name for entry in self.scan()]

        started, wanted = time.monotonic(), names()
        while wanted:
            waiting = self._drain_pass(wanted, lambda: False)
            present = names()
            # One that has gone may have been renamed to any other, and a link may lead to any.
            is_closed = set(wanted) <= set(present) and _LINKED not in waiting.values()
            wanted = list(waiting) if is_closed else present
            waited_s = time.monotonic() - started
            stuck = {name: reason for name, reason in waiting.items() if name in present}
            cannot_finish = _TRUNCATED in stuck.values() and not {_CHANGING, _OPEN} & set(
                stuck.values()
            )
            if stuck and (waited_s > timeout_s or cannot_finish):
                listed = "; ".join(
                    f"{self.local / name} {reason}" for name, reason in stuck.items()
                )
                raise StokerError(f"not drained: {listed}. Let its writer finish, or remove it.")
            if waited_s > self.settle_s + _REPORT_AFTER_S:
                self._report_waiting(stuck)
            time.sleep(_POLL_S if waiting else 0)

    def _report_waiting(self, stuck: dict[str, str]) -> None:
        for name in stuck.keys() - self._reported:
            job.log(f"waiting for {self.local / name}, which {stuck[name]}.")
        self._reported |= stuck.keys()

    def _drain_pass(self, names: list[str], should_stop: Callable[[], bool]) -> dict[str, str]:
        """Return why each of these that is not yet in SHARED has to wait."""
        waiting = {}
        with self._ledger.locked():
            for name in names:
                attempt = functools.partial(self._try_entry, name)
                if should_stop():
                    break
                if reason := retry.drain(attempt, self.local / name, self.shared, self.retry_s):
                    waiting[name] = reason
        return waiting

    def _try_entry(self, name: str) -> str:
        if not (entry := entries.scan(self.local / name)):
            return ""
        try:
            return self._drain(entry)
        except OSError as error:
            if entry.has_changed():
                return _CHANGING
            if Path(error.filename or "").is_relative_to(self.local):
                raise StokerError(
                    f"cannot read {error.filename}: {error.strerror}. Check its permissions."
                ) from error
            raise

    def _drain(self, entry: Entry) -> str:
        name = entry.path.name
        match = self._ledger.matches.get(name)
        if match and match.matches_local(entry):
            # What an earlier job left here must not replace what later ones have drained.
            there = entries.scan(self.shared / name)
            if there and (match.matches_shared(there) or not match.is_from_this_job):
                return ""
        if reason := self._reason_to_wait(entry):
            return reason
        trees.make_folder(self.shared)
        self._destination.recover()
        old = entries.scan(self.shared / name)
        is_known = match is not None and match.matches_shared(old)
        if old and not is_known and entry.has_same_content(old):
            self._ledger.record(entry, old)
            return _CHANGING if entry.has_changed() else ""
        started = time.monotonic()
        before = match.local if match and is_known else {}
        unchanged = {
            part
            for part, part_signature in entry.signature().items()
            if before.get(part) == part_signature
        }
        with self._destination.copy_of(entry, unchanged) as draft:
            if entry.open_files() or entry.has_changed():
                return _CHANGING
            self._replace(entry, draft)
        self.drained.append(name)
        self.drained_bytes += entry.size_bytes
        job.log(f"{name} ({format_size(entry.size_bytes)}) is durable in {self.shared}.")
        took_s = self.settle_s + time.monotonic() - started
        self._has_warned_of_lead = self._has_warned_of_lead or job.warn_if_over_lead(took_s)
        return ""

    def _replace(self, entry: Entry, draft: Path) -> None:
        name = entry.path.name
        old, match = entries.scan(self.shared / name), self._ledger.matches.get(name)
        if not old:
            self._destination.place(draft, None)
        elif match and match.is_from_this_job and match.matches_shared(old):
            self._destination.place(draft, self._destination.retirement_path(old, draft))
        else:
            self._destination.place(draft, kept := placement.kept_path(old.path))
            self.kept.append(kept)
            job.log(f"this job neither restored nor wrote {old.path}. It is kept as {kept.name}.")
        if placed := entries.scan(self.shared / name):
            self._ledger.record(entry, placed)

    def _reason_to_wait(self, entry: Entry) -> str:
        if self._idle_s(entry) < self.settle_s:
            return _CHANGING
        if entry.open_files():
            return _OPEN
        if entry.truncated_zips() and not placement.is_kept(entry.path.name):
            return _TRUNCATED
        for name in entry.link_targets():
            target = entries.scan(self.local / name)
            if not target or entry.path.name in target.link_targets():
                continue
            if not self._was_drained(target):
                return _LINKED
        return ""

    def _idle_s(self, entry: Entry) -> float:
        """If the clock has been set back, only the time for which it was watched can count."""
        version = entry.path.name, entry.changed_ns
        watched_s = time.monotonic() - self._seen_at.setdefault(version, time.monotonic())
        return max(watched_s, (entries.clock_ns(self.local) - entry.changed_ns) / 1e9)

    def _was_drained(self, entry: Entry) -> bool:
        match = self._ledger.matches.get(entry.path.name)
        return match is not None and match.matches_local(entry)
