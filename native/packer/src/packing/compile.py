"""Gives the packer valid bytecode for source files. It runs in the environment's own Python 3.

The first line of output is the interpreter's cache tag. Standard input has paths that end in NUL.
For each, the output has a length of 8 bytes and then the .pyc file, which is empty if the source
does not compile.
"""

import marshal
import os
import sys
import warnings
from importlib import util

TIMESTAMP_BASED, CHECKED_HASH, UNCHECKED_HASH = 0, 3, 1


def word(number: int) -> bytes:
    return (number & 0xFFFFFFFF).to_bytes(4, "little")


def read(path: str) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read()


def bytecode(path: str) -> bytes:
    status = os.stat(path)  # noqa: PTH116
    stamp = word(int(status.st_mtime)) + word(status.st_size)
    header = util.MAGIC_NUMBER + word(TIMESTAMP_BASED) + stamp
    try:
        cached = read(util.cache_from_source(path))
    except OSError:
        cached = b""
    if cached.startswith((header, util.MAGIC_NUMBER + word(UNCHECKED_HASH))):
        return cached
    source = read(path)
    if cached.startswith(util.MAGIC_NUMBER + word(CHECKED_HASH) + util.source_hash(source)):
        return header + cached[len(header) :]
    return header + marshal.dumps(compile(source, path, "exec", dont_inherit=True))


def main() -> None:
    warnings.simplefilter("ignore")
    out = sys.stdout.buffer
    out.write(sys.implementation.cache_tag.encode() + b"\n")
    for path in sys.stdin.buffer.read().split(b"\0")[:-1]:
        try:
            made = bytecode(os.fsdecode(path))
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            made = b""
        out.write(len(made).to_bytes(8, "little") + made)


main()
