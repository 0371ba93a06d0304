"""Samples a process's major page faults, and the time for which they block it, through /proc.

Reading a mapped file makes no call that the recorder could see. Linux counts the faults, but tells
an unprivileged user nothing of their time. So this looks again and again at what each thread does.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from stoker.analysis.recorder import layout
from stoker.runtime.profile.phases import Phase

# A period lasts this long, or this share of the time since the first mapping.
_PERIOD_NS, _PERIOD_SHARE = 250_000_000, 0.01
# Threads are looked at for this long after the count has last risen.
_ALERT_NS = 2_000_000_000
_STATE, _MAJOR_FAULTS = 0, 9


@dataclass
class _Period:
    start_ns: int
    end_ns: int
    faults: int = 0
    blocked_ns: int = 0


class Sampler:
    def __init__(self, header: layout.Header) -> None:
        self._folder = f"/proc/{header.pid}"
        self._faults = header.faults_before
        self._first_ns = self._sampled_ns = self._risen_ns = header.first_map_ns
        self._periods = [_Period(self._first_ns, self._first_ns)]

    @classmethod
    def of(cls, header: layout.Header, counters: Path) -> "Sampler | None":
        """Return None if the process cannot be found. In a container its id may be another's."""
        try:
            maps = Path(f"/proc/{header.pid}/maps").read_bytes()
        except OSError:
            return None
        return cls(header) if os.fsencode(counters.name) in maps else None

    @property
    def is_alert(self) -> bool:
        return self._sampled_ns - self._risen_ns < _ALERT_NS

    def sample(self) -> None:
        try:
            added = max(int(_status(self._folder)[_MAJOR_FAULTS]) - self._faults, 0)
            is_blocked = (added > 0 or self.is_alert) and self._is_blocked()
        except (OSError, IndexError):
            return
        since_ns, self._sampled_ns = self._sampled_ns, time.time_ns()
        if not (added or is_blocked):
            return
        self._faults, self._risen_ns = self._faults + added, self._sampled_ns
        longest_ns = max(_PERIOD_NS, _PERIOD_SHARE * (since_ns - self._first_ns))
        if since_ns - self._periods[-1].start_ns > longest_ns:
            self._periods.append(_Period(since_ns, since_ns))
        period = self._periods[-1]
        period.end_ns = self._sampled_ns
        period.faults += added
        period.blocked_ns += (self._sampled_ns - since_ns) * is_blocked

    def _is_blocked(self) -> bool:
        threads = os.listdir(f"{self._folder}/task")  # noqa: PTH208
        return any(_is_in_a_fault(f"{self._folder}/task/{thread}") for thread in threads)

    def entries(self) -> bytes:
        """Return the periods as entries of a counters file. An empty one shows it was sampled."""
        return b"".join(
            layout.phase(Phase.FAULTS, p.start_ns, p.end_ns, p.faults, p.blocked_ns)
            for p in self._periods
        )


def _is_in_a_fault(thread: str) -> bool:
    """A thread that sleeps outside any system call is in a fault. Some sites hide the call."""
    try:
        try:
            if not _read(f"{thread}/syscall").startswith(b"-1 "):
                return False
            return _status(thread)[_STATE] in b"DIS"
        except PermissionError:
            return _status(thread)[_STATE] in b"DI"
    except (OSError, IndexError):
        return False


def _status(folder: str) -> list[bytes]:
    """Return the fields of `stat` that follow the program's name."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1024)
    finally:
        os.close(descriptor)
