"""Copies each finished entry of LOCAL to SHARED."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stoker.errors import StokerError
from stoker.quantities import format_size
from stoker.resume.drain import entries, placement
from stoker.resume.drain.delivery import Delivery
from stoker.resume.drain.entries import Entry
from stoker.resume.drain.ledger import RESERVED_PREFIX, Ledger
from stoker.resume.drain.parts import Parts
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
_AWAITING, _LACKING = "waits for its part from", "lacks its part from"


@dataclass
class Drain:
    """Drains one LOCAL folder to one SHARED folder, and keeps a tally of what it copied."""

    local: Path
    shared: Path
    settle_s: float = SETTLE_S
    retry_s: float = retry.RETRY_S
    drained: list[str] = field(default_factory=list)
    drained_bytes: int = 0

    def __post_init__(self) -> None:
        self._ledger = Ledger(self.local, self.shared)
        self._destination = placement.Destination(self.shared)
        self._parts = Parts(self._destination.workspace, self.local)
        self._delivery = Delivery(self._destination, self._parts)
        self.kept = self._delivery.kept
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
        with contextlib.closing(self._destination.workspace):
            self._finish(timeout_s)
            with contextlib.suppress(OSError):
                self._clear_dead()
                self._parts.forget_old_jobs()

    def _finish(self, timeout_s: float) -> None:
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
            is_lacking = any(reason.startswith(_LACKING) for reason in stuck.values())
            may_move = any(r.startswith((_CHANGING, _OPEN, _AWAITING)) for r in stuck.values())
            cannot_finish = (is_lacking or _TRUNCATED in stuck.values()) and not may_move
            if stuck and (waited_s > timeout_s or cannot_finish):
                listed = "; ".join(
                    f"{self.local / name} {reason}" for name, reason in stuck.items()
                )
                remedy = "Drain it on that node too" if is_lacking else "Let its writer finish"
                raise StokerError(f"not drained: {listed}. {remedy}, or remove it.")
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
            retry.drain(lambda: self._announce(names), self.local, self.shared, self.retry_s)
            for name in names:
                attempt = functools.partial(self._try_entry, name)
                if should_stop():
                    break
                if reason := retry.drain(attempt, self.local / name, self.shared, self.retry_s):
                    waiting[name] = reason
        return waiting

    def _announce(self, names: list[str]) -> None:
        """Before any copy, so that no other node takes its part of a folder for the whole."""
        self._parts.withdraw(trees.names_in(self.local))
        try:
            for entry in filter(None, (entries.scan(self.local / name) for name in names)):
                if entry.is_folder and not self._was_drained(entry):
                    match = self._ledger.matches.get(entry.path.name)
                    written = entry.written_since(match.local if match else {})
                    self._parts.announce(entry.path.name, entry.version(), written)
        except OSError:
            # Killed copies may hold the room.
            self._clear_dead()
            raise

    def _clear_dead(self) -> None:
        self._destination.recover()
        self._parts.clear_dead()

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
        match, record = self._ledger.matches.get(name), self._parts.read(name)
        if match and match.matches_local(entry):
            there = entries.scan(self.shared / name)
            # What an earlier job left here must not replace what later ones have drained.
            if there and (
                match.matches_shared(there)
                or not match.is_from_this_job
                or there.version(is_shared=True) == record.placed
            ):
                return ""
        elif record.own.version == entry.version():
            if record.own.is_gathered and (reason := self._reason_to_gather(name)):
                return reason
            # Another node has put it in place, together with its own part.
            if not record.own.awaited and self._note_durable(entry):
                return ""
        return self._reason_to_wait(entry) or self._copy(entry)

    def _copy(self, entry: Entry) -> str:
        name, started = entry.path.name, time.monotonic()
        trees.make_folder(self.shared)
        self._clear_dead()
        old, match = entries.scan(self.shared / name), self._ledger.matches.get(name)
        is_known = match is not None and match.matches_shared(old)
        if (
            old
            and not is_known
            and entry.has_same_content(old)
            and self._delivery.adopt(entry, old)
        ):
            self._ledger.record(entry, old)
            return _CHANGING if entry.has_changed() else ""
        unchanged = match.unchanged(entry, old) if match and old else set()
        with self._destination.copy_of(entry, unchanged) as draft:
            if entry.open_files() or entry.has_changed():
                return _CHANGING
            if not self._delivery.deliver(entry, draft, match):
                return self._reason_to_gather(name) or _CHANGING
        self._note_durable(entry)
        took_s = self.settle_s + time.monotonic() - started
        self._has_warned_of_lead = self._has_warned_of_lead or job.warn_if_over_lead(took_s)
        return ""

    def _note_durable(self, entry: Entry) -> bool:
        name = entry.path.name
        if placed := entries.scan(self.shared / name):
            self._ledger.record(entry, placed)
            self.drained.append(name)
            self.drained_bytes += entry.size_bytes
            job.log(f"{name} ({format_size(entry.size_bytes)}) is durable in {self.shared}.")
        return placed is not None

    def _reason_to_gather(self, name: str) -> str:
        missing = self._parts.missing(self._parts.read(name))
        lost = [part for part in missing if not self._parts.is_coming(part)]
        # A drain that has just ended may have delivered first.
        if lost and missing != self._parts.missing(self._parts.read(name)):
            return _CHANGING
        hosts = ", ".join(sorted({part.host for part in lost or missing}))
        return f"{_LACKING if lost else _AWAITING} {hosts}" if missing else ""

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
