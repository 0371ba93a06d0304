"""Keeps each node's cache of names from showing the job what the drain has since changed.

The drain changes the folder from one host. NFS, MooseFS and others let the other hosts go on
trusting a name for a while, and that includes the node which asked for the change.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import PurePosixPath

from stoker.store.buffer.backlog import Operation, moved
from stoker.store.buffer.nodes import Node, NodeError

# Twice NFS's longest by default.
TRUSTED_S = 120


class StaleNames:
    def __init__(self) -> None:
        # For each changed path, oldest first: when, and the nodes that have looked it up since.
        self._changes: dict[str, tuple[float, set[Node]]] = {}
        # Their processes may be in a folder or have it open, and must learn its new name.
        self.nodes_in_folders: set[Node] = set()

    def __bool__(self) -> bool:
        expired = time.monotonic() - TRUSTED_S
        while self._changes and self._changes[oldest := next(iter(self._changes))][0] < expired:
            del self._changes[oldest]
        return bool(self._changes)

    def note(self, operation: Operation) -> None:
        source, target = operation.source, operation.target
        if operation.is_folder and source and target:
            self._changes = {moved(path, source, target): it for path, it in self._changes.items()}
            for node in filter(_is_elsewhere, self.nodes_in_folders):
                node.send(
                    "lookup",
                    paths=_encoded(
                        [*filter(self._changes.__contains__, _lineage(target)[:-1]), target]
                    ),
                )
        for path in operation.paths:
            self._changes.pop(path, None)
            self._changes[path] = time.monotonic(), set()

    def refresh(self, node: Node | None, paths: Iterable[str], *, always: bool = False) -> None:
        """Return when `node` has looked again at whatever has changed on the way to `paths`."""
        if not node or not _is_elsewhere(node):
            return
        on_way = dict.fromkeys(part for path in paths for part in _lineage(path)) if self else {}
        stale = [it for it in on_way if it in self._changes and node not in self._changes[it][1]]
        if stale or always:
            with contextlib.suppress(NodeError):
                node.ask("lookup", paths=_encoded(stale))
        for path in stale:
            self._changes[path][1].add(node)


def _is_elsewhere(node: Node) -> bool:
    return node.host != os.uname().nodename


def _lineage(path: str) -> list[str]:
    return [*map(str, reversed(PurePosixPath(path).parents)), path]


def _encoded(paths: Iterable[str]) -> list[list[int]]:
    return [list(os.fsencode(path)) for path in paths]
