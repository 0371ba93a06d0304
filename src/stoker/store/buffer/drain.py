"""Carries out the backlog on the real folder, in order."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import time
from pathlib import Path

from stoker.quantities import format_size
from stoker.runtime.checkpoint import job, trees
from stoker.store.buffer.backlog import Operation, is_within, moved
from stoker.store.buffer.state import State

# So many operations are looked at for files to copy ahead of their turn.
LOOK_AHEAD = 4096
ANNOUNCE_EVERY_S = 2


class Drain:
    def __init__(self, state: State) -> None:
        self._state = state
        # The oldest operation cannot be carried out.
        self.is_stuck = False
        self.files = 0
        # The newest durable file and its size, until the log has named it.
        self._newest: tuple[str, int] | None = None
        self._announced_at = self._applied_at = 0.0
        self._looked_at = 0

    def run(self) -> None:
        state = self._state
        while not self.is_stuck:
            with state.turn:
                state.turn.wait_for(self._prepare)
                operation = state.tree.backlog.operations[0]
            try:
                self._apply(operation)
            except OSError as error:
                with state.turn:
                    self.is_stuck = True
                    state.fail(f"cannot change {operation.paths[-1]}: {error.strerror}")

    def announce(self, *, is_last: bool = False) -> None:
        """Name the newest durable file, unless one has only just been named."""
        is_due = is_last or time.monotonic() - self._announced_at > ANNOUNCE_EVERY_S
        if self._newest and is_due:
            path, size = self._newest
            job.log(f"{path} ({format_size(size)}) is durable, with all that came before it.")
            self._newest, self._announced_at = None, time.monotonic()

    def _prepare(self) -> bool:
        """Start the copies that can start, and return whether the oldest operation is ready."""
        state, operations = self._state, self._state.tree.backlog.operations
        if not operations:
            return False
        # A removal frees room that the files after it may need.
        unseen = max(0, self._looked_at - operations[0].number)
        ahead = itertools.islice(operations, unseen, LOOK_AHEAD)
        for operation in itertools.takewhile(lambda it: not it.is_removal, ahead):
            self._looked_at = operation.number
            self._is_ready(operation)
        first = operations[0]
        if first.file and first.file.has_failed and not self.is_stuck:
            self.is_stuck = True
            state.turn.notify_all()
        return self._is_ready(first)

    def _is_ready(self, operation: Operation) -> bool:
        if not operation.file or operation.file.is_copied_since(operation.queued_at):
            return True
        self._state.start_copy(operation.file)
        return False

    def _apply(self, operation: Operation) -> None:
        state, source, target = self._state, operation.source, operation.target
        if source and not target:
            # The job cannot see it any more, so it need not wait for this.
            _remove(Path(source), operation.is_folder)
        with state.turn:
            # Its mode or times may have been changed meanwhile.
            if not self._is_ready(operation):
                return
            if source and target:
                os.rename(source, target)  # noqa: PTH104
            state.tree.backlog.pop()
            state.stale_names.note(operation)
            file = operation.file
            is_last = file and not file.is_open and (not file.is_exposed or not source)
            if file and is_last:
                state.release(file)
        if changed := target or source:
            with contextlib.suppress(PermissionError):
                trees.sync(Path(changed).parent)
        with state.turn:
            self._count(operation, bool(is_last))
            state.durable_number = operation.number
            state.turn.notify_all()

    def _count(self, operation: Operation, ends_file: bool) -> None:
        now, pace, file = time.monotonic(), self._state.pace, operation.file
        pace.busy_s += now - max(operation.queued_at, self._applied_at)
        self._applied_at = now
        if self._newest and operation.source and is_within(self._newest[0], operation.source):
            path, size = self._newest
            target = operation.target
            self._newest = (moved(path, operation.source, target), size) if target else None
        if file and ends_file:
            self.files += 1
            pace.drained_bytes += file.size
            if operation.is_progress and file.path:
                self._newest = (file.path, file.size)
        if operation.is_progress:
            self._state.has_progress = True


def _remove(path: Path, is_folder: bool) -> None:
    try:
        path.rmdir() if is_folder else path.unlink()
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            job.log(f"warning: {path} stays, since it holds files from outside the job.")
        elif error.errno != errno.ENOENT:
            raise
