"""Runs on each node, and copies its processes' counters from local storage to the profile.

`python -m stoker.analysis.recorder.collector FOLDER` prints where the counters are to go, and
works until its standard input ends. Whatever the number of processes, it writes two files.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path

from stoker.analysis.recorder import faults, layout, local_folder
from stoker.errors import StokerError, notice
from stoker.redaction import Redactor

# Counters are copied this often, or at this share of the job's age: what a kill would lose.
_SOONEST_S, _AGE_SHARE, _LATEST_S = 2.0, 0.05, 60.0
# Neither looking nor copying may take more than this share of the time.
_DUTY = 0.005
_IDLE_S, _ALERT_S = 0.25, 0.02
# In memory, counters take from the job's own.
_MOST_BYTES_IN_MEMORY = 2 << 30
_CHUNK_BYTES = 1 << 20
# Slurm sends these before it kills a job.
_WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT)


class Counters:
    """One process's counters file."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self.path, self._redactor = path, redactor
        self.sampler: faults.Sampler | None = None
        self._has_mapped = self.has_ended = False

    def look(self) -> None:
        if self.has_ended:
            return
        if not self._has_mapped:
            with self.path.open("rb", buffering=0) as file:
                header = layout.header(file.read(layout.HEADER_BYTES))
            # The process takes its lock before it writes the header.
            if not header:
                return
            if header.first_map_ns:
                self._has_mapped, self.sampler = True, faults.Sampler.of(header, self.path)
        self.has_ended = not local_folder.is_held(self.path)
        if self.sampler and not self.has_ended:
            self.sampler.sample()

    def copy_to(self, target: int) -> None:
        """Write the part that is in use, with the sampled faults as further entries."""
        with self.path.open("rb", buffering=0) as file:
            start = bytearray(file.read(layout.HEADER_BYTES))
            if not (header := layout.header(bytes(start))):
                return
            layout.redact(start, self._redactor)
            added = self.sampler.entries() if self.sampler else b""
            end_words = header.end_words + len(added) // layout.WORD_BYTES
            start[layout.END_AT : layout.END_AT + 4] = end_words.to_bytes(4, sys.byteorder)
            _write_all(target, bytes(start))
            left = header.end_words * layout.WORD_BYTES - layout.HEADER_BYTES
            while chunk := file.read(min(left, _CHUNK_BYTES)):
                _write_all(target, chunk)
                left -= len(chunk)
            _write_all(target, added)

    def stop_growth(self) -> None:
        with self.path.open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), (1).to_bytes(4, sys.byteorder), layout.IS_PARTIAL_AT)


def _write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


class Collector:
    def __init__(self, local: Path, shared: Path, is_in_memory: bool) -> None:
        self._local, self._stem = local, str(shared / os.uname().nodename)
        self._is_in_memory = is_in_memory
        self._processes: dict[str, Counters] = {}
        self._redactor = Redactor()
        self._gathered_bytes = 0
        self._has_snapshot = False

    @property
    def is_alert(self) -> bool:
        running = (one for one in self._processes.values() if not one.has_ended)
        return any(one.sampler and one.sampler.is_alert for one in running)

    def look(self) -> None:
        for name in os.listdir(self._local):  # noqa: PTH208
            if name not in self._processes:
                self._processes[name] = Counters(self._local / name, self._redactor)
            self._processes[name].look()

    def copy(self) -> None:
        """Move the counters of ended processes for good, and copy the others' as they are now."""
        self._limit_memory()
        self._gather([name for name, one in self._processes.items() if one.has_ended])
        if not (self._processes or self._has_snapshot):
            return
        draft = Path(f"{self._stem}.draft")
        try:
            with draft.open("wb", buffering=0) as file:
                for counters in self._processes.values():
                    counters.copy_to(file.fileno())
            draft.replace(self._stem + layout.SNAPSHOT)
            self._has_snapshot = True
        finally:
            draft.unlink(missing_ok=True)

    def finish(self) -> None:
        self.look()
        # Its room goes to the final counts. If they do not all fit, the part that does is kept.
        if shutil.disk_usage(Path(self._stem).parent).free < self._local_bytes():
            Path(self._stem + layout.SNAPSHOT).unlink(missing_ok=True)
        self._gather(list(self._processes))
        Path(self._stem + layout.SNAPSHOT).unlink(missing_ok=True)
        Path(self._stem + layout.GATHERING).replace(self._stem + layout.GATHERED)

    def _gather(self, names: list[str]) -> None:
        """After a failure, the next call writes over whatever was cut short."""
        target = os.open(self._stem + layout.GATHERING, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.lseek(target, self._gathered_bytes, os.SEEK_SET)
            for name in sorted(names, key=lambda name: name.split(".")[-2]):
                self._processes[name].copy_to(target)
            gathered_bytes = os.lseek(target, 0, os.SEEK_CUR)
        finally:
            # A network file system may report a full disk only here.
            os.close(target)
        self._gathered_bytes = gathered_bytes
        for name in names:
            self._processes.pop(name).path.unlink()

    def _local_bytes(self) -> int:
        return sum(counters.path.stat().st_size for counters in self._processes.values())

    def _limit_memory(self) -> None:
        if self._is_in_memory and self._local_bytes() > _MOST_BYTES_IN_MEMORY:
            for counters in self._processes.values():
                counters.stop_growth()


def serve(collector: Collector, warnings: int) -> None:
    """Work until standard input ends. `warnings` becomes readable at each signal."""
    started_s = copy_at_s = time.monotonic()
    while True:
        cpu_s = time.process_time()
        with contextlib.suppress(OSError):
            collector.look()
        pause_s = (time.process_time() - cpu_s) / _DUTY
        pause_s = max(_ALERT_S, pause_s / 4) if collector.is_alert else max(_IDLE_S, pause_s)
        if (now_s := time.monotonic()) >= copy_at_s:
            cpu_s = time.process_time()
            with contextlib.suppress(OSError):
                collector.copy()
            interval_s = min(max(_SOONEST_S, _AGE_SHARE * (now_s - started_s)), _LATEST_S)
            copy_at_s = time.monotonic() + max(interval_s, (time.process_time() - cpu_s) / _DUTY)
        ready, _, _ = select.select([0, warnings], [], [], min(pause_s, _SOONEST_S))
        if 0 in ready and not os.read(0, 4096):
            return
        if warnings in ready:
            os.read(warnings, 4096)
            started_s = copy_at_s = time.monotonic()


def main(shared: Path) -> None:
    warnings, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    for number in _WARNINGS:
        signal.signal(number, lambda *_: None)
    host = os.uname().nodename
    try:
        prefix, is_in_memory = local_folder.find(shared.name) if shared.is_dir() else ("", False)
        is_ours = bool(prefix) and local_folder.claim(Path(prefix + host))
    except (OSError, StokerError):
        prefix, is_ours = "", False
    os.write(1, os.fsencode(f"{prefix}\n"))
    if not is_ours:
        sys.stdin.buffer.read()
        return
    local = Path(f"{prefix}{host}")
    collector = Collector(local, shared, is_in_memory)
    try:
        serve(collector, warnings)
        collector.finish()
    except OSError as error:
        notice(f"warning: {host} could not copy all its counters to {shared}: {error.strerror}.")
    finally:
        shutil.rmtree(local, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
