"""Starts a command that may be packed, which this process, without the preload library, cannot."""

import os
from collections.abc import Sequence
from pathlib import Path

from stoker.store import native
from stoker.store.caches import Cache
from stoker.store.mounts import Mount


def may_be_packed(program: str, mounts: Sequence[Mount]) -> bool:
    """Tell whether the path of a command, or a folder in which it is looked for, is in a mount."""
    places = [program] if "/" in program else os.get_exec_path()
    resolved = [Path(os.path.realpath(place)) for place in places]
    spelled = [Path(os.path.realpath(Path(place).parent)) for place in places]
    return any(path.is_relative_to(m.real) for path in (*resolved, *spelled) for m in mounts)


def command_line(
    argv: Sequence[str], mounts: Sequence[Mount], caches: Sequence[Cache]
) -> Sequence[str]:
    """Go through the native tool if need be: it gets the library, and then becomes the command.

    A command from elsewhere may still have its interpreter or its libraries in an environment.
    """
    environments = [
        *(it.is_environment for it in caches),
        *(m.header.is_environment for m in mounts),
    ]
    if any(environments) or may_be_packed(argv[0], mounts):
        return native.command_line("exec", *argv)
    return argv
