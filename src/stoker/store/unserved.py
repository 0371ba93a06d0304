"""Finds the reason why a command read nothing through the store."""

import re
import shutil
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stoker.store import containers

# Options that keep Stoker's variables from what a program starts. Words are joined by NUL here.
_OPTIONS = r"(?:\0-[^\0]*(?:\0[^-\0][^\0]*)??)*?"
_CLEARS_ENVIRONMENT = re.compile(
    rf"\b(srun){_OPTIONS}\0(--export[=\0](?!ALL\b)[^\0]+)"
    rf"|\b(apptainer|singularity)\0\w+{_OPTIONS}\0(-[eC]|--cleanenv|--containall|--compat)\0"
)
# Go built these, but what they start reads through libc.
_LAUNCHERS = ("apptainer", "singularity", "podman")
_PT_INTERP = 3
_HEAD_BYTES = 4096


def cause(argv: Sequence[str], environment: Mapping[str, str], folder: Path, status: int) -> str:
    """Return the cause that the command line shows, or else the likely one, with its remedy."""
    if options := containers.missing_options(argv, environment):
        return options
    if match := _CLEARS_ENVIRONMENT.search("\0".join(argv)):
        option = " ".join(filter(None, match.groups())).replace("\0", "=")
        return f"`{option}` drops Stoker's variables. Leave that option out."
    if program := next(filter(_bypasses_libc, argv), None):
        return (
            f"{program} is a static or Go program, which bypasses the store. "
            "Use a pack with --extract."
        )
    if status:
        return f"The command ended with status {status} before it read a file under {folder}."
    return (
        f"Check that the command reads under {folder}, and that what it starts keeps LD_PRELOAD "
        "and is not a static or Go program. Listing files does not count as a read."
    )


def _bypasses_libc(program: str) -> bool:
    """Whether this names a 64-bit ELF program that has no dynamic loader, or that Go built."""
    if Path(program).name in _LAUNCHERS:
        return False
    with suppress(OSError, struct.error), Path(shutil.which(program) or "").open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"\x7fELF\x02"):
            start, size, count = struct.unpack_from("=32xQ14xHH", head)
            kinds = [struct.unpack_from("=I", head, start + n * size)[0] for n in range(count)]
            return _PT_INTERP not in kinds or b"\4\0\0\0Go\0\0" in head
    return False
