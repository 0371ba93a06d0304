"""What a node's collector must know of the counters' layout, and the names of the files it writes.

native/recorder/src/layout.rs defines the layout. This module needs no NumPy, and so starts fast.
"""

import os
import struct
from typing import NamedTuple

from stoker.redaction import Redactor

MAGIC = b"STOKERIO"
HEADER_BYTES = 1208
WORD_BYTES = 8
IS_PARTIAL_AT, END_AT = 12, 16
_IS_COMMAND_CUT_AT, _COMMAND_BYTES = 152, 1024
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


def redact(start: bytearray, redactor: Redactor) -> None:
    """Take the secrets out of a header's command."""
    command = start[-_COMMAND_BYTES:].rstrip(b"\0")
    words = os.fsdecode(bytes(command)).split("\0")
    # The last byte may be the NUL that ends a word. Half of a secret might not be recognised.
    is_cut = len(command) >= _COMMAND_BYTES - 1
    redacted = os.fsencode("\0".join(redactor.words(words[:-1] if is_cut and words[1:] else words)))
    start[-_COMMAND_BYTES:] = redacted[:_COMMAND_BYTES].ljust(_COMMAND_BYTES, b"\0")
    start[_IS_COMMAND_CUT_AT] |= is_cut


def phase(kind: int, start_ns: int, end_ns: int, count: int, detail: int) -> bytes:
    words = _PHASE.size // WORD_BYTES
    return _PHASE.pack(_PHASE_KIND, words, 0, kind, 0, start_ns, end_ns, count, detail)
