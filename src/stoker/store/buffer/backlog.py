"""The changes that the job has made and the real folder has not, and the tree that they add up to.

A new file, folder or link starts as a draft in a hidden folder, and is moved to its name in its
turn. So whatever the job can see lies somewhere on the shared file system, if not yet at its name.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import dirname, split

from stoker.store.buffer.files import BufferedFile


@dataclass(eq=False)
class Operation:
    """Moves `source` to `target`, or with no target removes it. First, `file` must be copied."""

    source: str | None = None
    target: str | None = None
    file: BufferedFile | None = None
    is_folder: bool = False
    # It makes a saved file durable, and not just a log.
    is_progress: bool = False
    number: int = 0
    queued_at: float = field(default_factory=time.monotonic)

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.source, self.target) if path]

    @property
    def is_removal(self) -> bool:
        return bool(self.source and not self.target)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def moved(path: str, source: str, target: str) -> str:
    return target + path[len(source) :] if is_within(path, source) else path


class Backlog:
    def __init__(self) -> None:
        self.operations: deque[Operation] = deque()
        self.last_number = 0
        self._by_path: dict[str, deque[Operation]] = {}
        self._names_in: dict[str, Counter[str]] = {}

    def append(self, operation: Operation) -> None:
        self.last_number = operation.number = self.last_number + 1
        self.operations.append(operation)
        for path in operation.paths:
            self._by_path.setdefault(path, deque()).append(operation)
            folder, name = split(path)
            self._names_in.setdefault(folder, Counter())[name] += 1

    def pop(self) -> None:
        """Forget the oldest operation, which the real folder now has."""
        for path in self.operations.popleft().paths:
            folder, name = split(path)
            self._by_path[path].popleft()
            if not self._by_path[path]:
                del self._by_path[path], self._names_in[folder][name]
            if not self._names_in[folder]:
                del self._names_in[folder]

    def real_path(self, path: str) -> str | None:
        """Return where the job's `path` lies now, or None if the job has removed it."""
        return list(self._earlier_paths(path))[-1]

    def changed_names(self, folder: str) -> set[str]:
        """Return every name in the job's `folder` for which its real listing may be wrong."""
        paths = filter(None, self._earlier_paths(folder))
        return {name for path in paths for name in self._names_in.get(path, ())}

    def job_path(self, real_folder: str) -> str | None:
        """The inverse of `real_path`, for a folder."""
        path = real_folder
        for operation in self.operations:
            if not (operation.is_folder and operation.source):
                continue
            if is_within(path, operation.target or operation.source):
                return None
            path = moved(path, operation.source, operation.target or "")
        return path

    def _earlier_paths(self, path: str) -> Iterator[str | None]:
        """Undo the operations on `path` and its ancestors, newest first."""
        before = self.last_number + 1
        yield path
        while operation := self._newest(path, before):
            if not (operation.source and operation.target and is_within(path, operation.target)):
                yield None
                return
            path, before = moved(path, operation.target, operation.source), operation.number
            yield path

    def _newest(self, path: str, before: int) -> Operation | None:
        found: list[Operation] = []
        while path != "/":
            earlier = (it for it in reversed(self._by_path.get(path, ())) if it.number < before)
            found += filter(None, [next(earlier, None)])
            path = dirname(path)
        return max(found, key=lambda operation: operation.number, default=None)
