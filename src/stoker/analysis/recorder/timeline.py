"""Writes a timeline in the Trace Event format, which Perfetto opens."""

import gzip
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from stoker.analysis.recorder import tensorflow_trace
from stoker.analysis.recorder.counters import Counters
from stoker.errors import StokerError, notice
from stoker.files import PRIVATE, write_atomically
from stoker.runtime.profile.phases import Phase

NAME = "timeline.json.gz"
# For each process. A viewer cannot open many more.
MAX_FILES = 20_000
MAX_CALLS = 500_000
_PHASE_NAMES = {
    Phase.IMPORT: "import",
    Phase.SAVE: "save",
    Phase.COMPILE: "compile",
    Phase.TRAINING_INPUT: "input wait",
    Phase.EVALUATION_INPUT: "input wait, evaluation",
}

Event = dict[str, Any]


class Tracks:
    """Writes each process as a group of tracks: its steps, then one for each file."""

    def __init__(self, file: IO[str], origin_ns: int) -> None:
        self.file, self.origin_ns = file, origin_ns
        self.group = 0
        self.has_calls = self.is_cut = False

    def add_process(self, counters: Counters) -> None:
        process = counters.process
        if len(counters.segments) or len(counters.steps):
            program = Path(process.command[0]).name
            self._start_group(f"rank {process.rank}, {process.host}, {program} {process.pid}")
            self._write(self._steps(counters))
            self._write(self._phases(counters))
            self._write(self._calls(counters))

    def add_tensorflow(self, path: Path) -> None:
        try:
            planes = tensorflow_trace.read(path)
        except StokerError as error:
            return notice(f"warning: {error}")
        for name, lines in planes.items():
            self._start_group(f"TensorFlow, {path.name.removesuffix('.xplane.pb')}, {name}")
            for track, line in enumerate(lines, 1):
                self._write([self._label(track, line.name)])
                self._write(self._span(track, *event) for event in line.events)

    def _steps(self, counters: Counters) -> Iterator[Event]:
        """Yield the steps.

        Each starts where the one before ended, if that was in the same window.
        """
        steps = counters.steps[["file", "end_ns", "samples", "wait_ns"]].tolist()
        if steps:
            yield self._label(1, "steps")
        for number, (window, end_ns, samples, wait_ns) in enumerate(steps):
            follows = number > 0 and steps[number - 1][0] == window
            start_ns = steps[number - 1][1] if follows else end_ns - wait_ns
            yield self._span(1, f"step {number + 1}", start_ns, end_ns, samples=samples)
            if wait_ns:
                yield self._span(1, "input wait", start_ns, min(start_ns + wait_ns, end_ns))

    def _phases(self, counters: Counters) -> Iterator[Event]:
        phases = counters.phases[np.isin(counters.phases["phase"], list(_PHASE_NAMES))]
        if len(phases):
            yield self._label(0, "imports, waits and saves")
        for phase, start_ns, end_ns in phases[["phase", "start_ns", "end_ns"]].tolist():
            yield self._span(0, _PHASE_NAMES[phase], start_ns, end_ns)

    def _calls(self, counters: Counters) -> Iterator[Event]:
        segments = counters.segments[:MAX_CALLS]
        _, firsts = np.unique(segments["file"], return_index=True)
        if len(firsts) > MAX_FILES:
            segments = segments[: np.sort(firsts)[MAX_FILES]]
        self.is_cut |= len(segments) < len(counters.segments)
        self.has_calls |= len(segments) > 0
        tracks: dict[bytes, int] = {}
        for _, _, file, direction, thread, offset, length, start_ns, end_ns in segments.tolist():
            path = counters.names[file]
            if path not in tracks:
                tracks[path] = len(tracks) + 2
                yield self._label(tracks[path], path.decode(errors="replace"))
            details = {"offset": offset, "bytes": length, "thread": thread}
            verb = "write" if direction else "read"
            yield self._span(tracks[path], verb, start_ns, end_ns, **details)

    def _start_group(self, name: str) -> None:
        self.group += 1
        self._write(
            [{"ph": "M", "name": "process_name", "pid": self.group, "args": {"name": name}}]
        )

    def _label(self, track: int, name: str) -> Event:
        return {"ph": "M", "name": "thread_name", **self._ids(track), "args": {"name": name}}

    def _span(self, track: int, name: str, start_ns: int, end_ns: int, **details: int) -> Event:
        times = {"ts": (start_ns - self.origin_ns) / 1e3, "dur": max(end_ns - start_ns, 0) / 1e3}
        return {"ph": "X", "name": name, **self._ids(track), **times, "args": details}

    def _ids(self, track: int) -> Event:
        """Return a track's ids. Viewers take a thread's number to be unique among all processes."""
        return {"pid": self.group, "tid": self.group * (MAX_FILES + 2) + track}

    def _write(self, events: Iterable[Event]) -> None:
        rest = iter(events)
        while batch := list(itertools.islice(rest, 4096)):
            self.file.write("," + json.dumps(batch)[1:-1] + "\n")


@contextmanager
def writing(path: Path, origin_ns: int) -> Iterator[Tracks]:
    """Open a timeline, and add the folder's TensorFlow traces.

    Without any trace, no file is left.
    """
    draft = io.BytesIO()
    with gzip.open(draft, "wt", compresslevel=1) as file:
        file.write('{"traceEvents":[{"ph":"M","name":"trace_name","args":{"name":"Stoker"}}\n')
        tracks = Tracks(file, origin_ns)
        yield tracks
        traces = sorted(path.parent.rglob("*.xplane.pb"))
        for trace in traces:
            tracks.add_tensorflow(trace)
        file.write("]}\n")
    if tracks.has_calls or traces:
        write_atomically(path, draft.getvalue(), PRIVATE)
    if tracks.is_cut:
        notice(
            f"{path} shows each process's first {MAX_FILES:,} files and {MAX_CALLS:,} calls. "
            "The logs hold them all."
        )
