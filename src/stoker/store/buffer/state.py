"""The life of a buffered file, from its creation until its local copy can go.

Whoever calls a method here holds `State.turn`.
"""

from __future__ import annotations

import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from stoker.store.buffer.backlog import Operation
from stoker.store.buffer.drafts import Drafts
from stoker.store.buffer.files import LOG_BYTES_PER_S, BufferedFile
from stoker.store.buffer.nodes import Fields, Node, NodeError
from stoker.store.buffer.pace import Pace
from stoker.store.buffer.stale_names import StaleNames
from stoker.store.buffer.tree import Tree

# A log is copied this often, and for at most a twentieth of the time.
LOG_PERIOD_S, LOG_REST = 2, 20


class Wait(Exception):
    """A call is to start again once `is_over`. Meanwhile a barrier holds other changes back."""

    def __init__(self, is_over: Callable[[], bool], *, is_barrier: bool = False) -> None:
        self.is_over, self.is_barrier = is_over, is_barrier


class State:
    def __init__(self, roots: Sequence[str]) -> None:
        self.turn = threading.Condition()
        self.tree = Tree(roots)
        self.drafts = {root: Drafts(root) for root in roots}
        self.nodes: dict[str, Node] = {}
        # The cause, once the order can go no further.
        self.failure: str | None = None
        self.durable_number = 0
        # When the job learned that it is ending. From then on, changes wait until they are durable.
        self.warned_at: float | None = None
        self.has_progress = False
        self.pace = Pace()
        self.stale_names = StaleNames()
        # The inodes that the job has opened to write on the shared file system, and whether to
        # append. Their closes are not seen, so a writer may remain, and they are never replaced.
        self.written_in_place: dict[int, bool] = {}
        self._polled_at = 0.0
        self._numbers = itertools.count(1)

    @property
    def is_drained(self) -> bool:
        return self.durable_number == self.tree.backlog.last_number

    @property
    def waiting_bytes(self) -> int:
        return sum(file.size for file in self.tree.files.values() if not file.is_open)

    def require_drained(self) -> None:
        if not self.is_drained:
            raise Wait(lambda: self.is_drained, is_barrier=True)

    def require_copy(self, file: BufferedFile, since: float) -> None:
        if not file.is_copied_since(since):
            self.start_copy(file)
            raise Wait(lambda: not file.is_copying)

    def fail(self, cause: str) -> None:
        self.failure = self.failure or cause
        self.turn.notify_all()

    def queue(self, operation: Operation) -> None:
        self.tree.backlog.append(operation)
        self.turn.notify_all()

    def new_draft(self, path: str) -> str:
        return self.drafts[str(self.tree.root_of(path))].new_path()

    def remove_drafts(self) -> None:
        for drafts in self.drafts.values():
            drafts.remove()

    def new_name(self, path: str) -> str:
        """It ends in the file's own name, for whoever must rescue it."""
        return (
            f"{next(self._numbers)}-"
            + re.sub(r"[^\w.-]", "_", Path(path).name, flags=re.ASCII)[:99]
        )

    def adopt(self, file: BufferedFile, mode: int | None) -> None:
        """Take up a file that the job should have created on its node by now."""
        try:
            report = file.node.ask("adopt", name=file.name, mode=mode)
        except NodeError as error:
            self.fail(str(error))
            return
        if report["files"]:
            tree = self.tree
            self.written_in_place.pop(file.inode, None)
            tree.files[file.inode] = tree.open_files[file.name] = file
            tree.unexposed[str(file.path)] = file
            self._note(file.node, report, [file])

    def poll(self, since: float, caller: str = "") -> None:
        """Queue every file that was closed before `since`. The `caller`'s closes come last."""
        if self._polled_at > since:
            return
        self._polled_at = time.monotonic()
        by_node: dict[Node, list[BufferedFile]] = {}
        for file in self.tree.open_files.values():
            by_node.setdefault(file.node, []).append(file)
        asked = [(node, self._send_poll(node, files)) for node, files in by_node.items()]
        for _, receive in sorted(asked, key=lambda it: it[0].host == caller):
            receive()

    def refresh(self, node: Node, files: Sequence[BufferedFile] = ()) -> None:
        """Learn a node's room, and the status of some of its closed files."""
        self._send_poll(node, files)()

    def expose(self, file: BufferedFile) -> None:
        """Give an open file its place in the real folder. One that it truncated keeps its inode."""
        if file.is_exposed or not file.path:
            return
        tree, old = self.tree, self.tree.entry_beneath(file.path)
        if old.status and old.real:
            if old.status.st_size or old.file or file.size:
                self.require_drained()
            self.stale_names.refresh(file.node, [old.real])
            try:
                file.node.ask("attach", name=file.name, target=list(os.fsencode(old.real)))
            except NodeError as error:
                self.fail(str(error))
            del tree.files[file.inode]
            Path(file.target).unlink(missing_ok=True)
            file.target, file.inode, file.altered_at = old.real, old.status.st_ino, time.monotonic()
            tree.files[file.inode] = file
        else:
            self.queue(Operation(file.target, file.path, file))
        file.is_exposed = True
        del tree.unexposed[file.path]

    def spill(self, file: BufferedFile, since: float, *, is_shared: bool = False) -> None:
        """Have an open file written on the shared file system from now on."""
        self.expose(file)
        self.written_in_place.setdefault(file.inode, False)
        if not file.is_spilled or is_shared > file.is_shared:
            file.is_spilled, file.is_shared = True, file.is_shared or is_shared
            file.altered_at = time.monotonic()
            file.node.send("alert")
        self.require_copy(file, since)

    def close(self, file: BufferedFile) -> None:
        file.is_open = False
        del self.tree.open_files[file.name]
        outlived_warning = file.opened_at < (self.warned_at or 0) and file.size < LOG_BYTES_PER_S
        is_progress = file.size > 0 and not file.is_log and not outlived_warning
        if file.is_exposed:
            self.queue(Operation(file=file, is_progress=is_progress))
        else:
            del self.tree.unexposed[str(file.path)]
            self.queue(Operation(file.target, file.path, file, is_progress=is_progress))

    def release(self, file: BufferedFile) -> None:
        """Free the local copy of a file that is drained, or that was removed before its close."""
        file.is_open = False
        self.tree.open_files.pop(file.name, None)
        self.tree.files.pop(file.inode, None)
        file.node.send("release", name=file.name)

    def start_copy(self, file: BufferedFile) -> None:
        if not file.is_copying and not file.has_failed:
            file.is_copying = True
            file.node.copiers.submit(self._copy, file)

    def _copy(self, file: BufferedFile) -> None:
        start, target = time.monotonic(), list(os.fsencode(file.target))
        how = {
            "is_closed": not file.is_open,
            "merges": file.is_shared,
            "is_spilled": file.is_spilled,
        }
        cause = None
        try:
            file.node.result(file.node.send("copy", name=file.name, target=target, **how), None)
        except NodeError as error:
            cause = str(error)
        with self.turn:
            took_s, file.is_copying = time.monotonic() - start, False
            file.next_copy_at = time.monotonic() + max(LOG_PERIOD_S, LOG_REST * took_s)
            if not cause:
                file.copied_at = start
            elif self.tree.files.get(file.inode) is file:
                file.has_failed = True
                self.fail(cause)
            self.turn.notify_all()

    def _send_poll(self, node: Node, files: Sequence[BufferedFile]) -> Callable[[], None]:
        answer = node.send("poll", names=[file.name for file in files])

        def receive() -> None:
            try:
                self._note(node, node.result(answer), files)
            except NodeError as error:
                node.room_bytes = 0
                if any(file.node is node for file in self.tree.files.values()):
                    self.fail(str(error))

        return receive

    def _note(self, node: Node, report: Fields, files: Iterable[BufferedFile]) -> None:
        """The report lists the files in the order of their closes."""
        node.room_bytes, by_name = report["room_bytes"], {file.name: file for file in files}
        for found in report["files"]:
            file = by_name[found["name"]]
            if (file.size, file.mtime_ns) != (found["size"], found["mtime_ns"]):
                file.changed_at = time.monotonic()
            file.size, file.mode, file.mtime_ns = found["size"], found["mode"], found["mtime_ns"]
            if file.is_open and found["is_closed"] and not self.failure:
                self.close(file)
