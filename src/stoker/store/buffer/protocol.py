"""What the library asks about a buffered folder, and what it is told.

Each call has a connection of its own, which the library closes once it has acted on the reply.
native/preload/src/store/buffer.rs is the other end.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

_REPLY = struct.Struct("<iIII")
_DIRENT = struct.Struct("=QqHB")


@dataclass(frozen=True)
class Place:
    """A path, as a real folder and what follows it. A descriptor's folder comes with its inode."""

    folder: str
    inode: int
    rest: str


@dataclass(frozen=True)
class Call:
    verb: str
    host: str
    # The call's flags, or a number of bytes.
    number: int
    # None for a path outside the buffered folders.
    places: list[Place | None]
    arrived_at: float = field(default_factory=time.monotonic)

    @classmethod
    def parse(cls, body: bytes) -> Call:
        verb, host, number, *rest = os.fsdecode(body).split("\0")
        triples = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        places = [Place(a, int(inode), b) if a else None for a, inode, b in triples]
        return cls(verb, host, int(number), places)


class Action(IntEnum):
    # Make the call as it is.
    PASS = 0
    # Make the call on the reply's path.
    USE = 1
    # The call has been made.
    DONE = 2
    # The descriptor's folder has just been moved, so ask again.
    AGAIN = 3


@dataclass(frozen=True)
class Reply:
    action: Action = Action.DONE
    path: str = ""
    data: bytes = b""
    error: int = 0
    # Nothing moves until the library has acted. Then this runs.
    then: Callable[[], None] | None = None

    def encode(self) -> bytes:
        path = os.fsencode(self.path)
        return _REPLY.pack(self.error, self.action, len(path), len(self.data)) + path + self.data


def numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def dirents(entries: Iterable[tuple[str, int, int]]) -> bytes:
    """Lay out names, inodes and kinds as getdents64 does."""
    out = bytearray()
    for text, inode, kind in entries:
        name = os.fsencode(text)
        length = (_DIRENT.size + len(name) + 8) // 8 * 8
        head = _DIRENT.pack(inode, len(out) + length, length, kind >> 12)
        out += (head + name).ljust(length, b"\0")
    return bytes(out)
