"""What a node's collector must know of the counters' layout, and the names of the files it writes.

native/recorder/src/layout.rs defines the layout. This module needs no NumPy, and so starts fast.
"""

import struct
from typing import NamedTuple

MAGIC = b"STOKERIO"
HEADER_BYTES = 1208
WORD_BYTES = 8
IS_PARTIAL_AT, END_AT = 12, 16
_PHASE, _PHASE_KIND = struct.Struct("=HHIII4q"), 5
_HEADER = struct.Struct("=8s8xI4xI4xq120xqq")

# One process's counters.
OWN = ".counters"
# Those of a node's processes that have ended, one after another. The name changes once all have.
GATHERING, GATHERED = ".gathering", ".gathered"
# A recent copy of the counters of those that still run.
SNAPSHOT = ".snapshot"
SUFFIXES = (OWN, GATHERING, GATHERED, SNAPSHOT)


class Header(NamedTuple):
    magic: bytes
    end_words: int
    pid: int
    start_ns: int
    first_map_ns: int
    faults_before: int


def header(content: bytes) -> Header | None:
    """Read the start of a counters file. A process that has only just made one has no header."""
    found = Header(*_HEADER.unpack_from(content)) if len(content) >= HEADER_BYTES else None
    is_whole = found and found.magic == MAGIC and found.end_words * WORD_BYTES >= HEADER_BYTES
    return found if is_whole else None


def phase(kind: int, start_ns: int, end_ns: int, count: int, detail: int) -> bytes:
    words = _PHASE.size // WORD_BYTES
    return _PHASE.pack(_PHASE_KIND, words, 0, kind, 0, start_ns, end_ns, count, detail)
