"""What the clients of random calls share."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stoker.oracle.trees import digest

Call = Callable[[], object]


def outcome(call: Call) -> object:
    """Return what a call gives, or the name of its error. Bytes become a length and a digest."""
    try:
        result = call()
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, type(error).__name__)
    return (len(result), digest(result)) if isinstance(result, bytes) else result


def name_of(call: Call) -> str:
    """A method has a name, and a lambda is known by the functions that it calls."""
    names = [name for name in call.__code__.co_names if name != "os"]
    return "/".join(names[:2]) if call.__name__ == "<lambda>" else call.__name__


def close_those_of(path: str | Path, descriptors: list[int]) -> None:
    """Close the descriptors of the file at `path`, and take them off the list."""
    with suppress(OSError):
        file = os.lstat(path)
        for fd in [it for it in descriptors if os.path.samestat(os.fstat(it), file)]:
            descriptors.remove(fd)
            os.close(fd)
