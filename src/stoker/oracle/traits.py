"""What a file system cannot do, and so the random calls leave out."""

import os
from collections.abc import Callable, Collection
from enum import StrEnum
from pathlib import Path


class Lack(StrEnum):
    SYMBOLIC_LINKS = "symbolic links"
    HARD_LINKS = "hard links"
    # POSIX leaves this open. NFS 4 refuses it only while the file is really open for reading.
    TRUNCATING_READERS = "O_TRUNC with O_RDONLY"
    # NFS gives such a file a random hidden name until it is closed, so no two runs would agree.
    REMOVING_OPEN_FILES = "the removal of open files"


Lacks = Collection[Lack]


def find(folder: Path) -> list[Lack]:
    """Try each in the new folder `folder`."""
    file, links = folder / "file", folder / "links"
    links.mkdir(parents=True)

    def truncate_open_file() -> None:
        with file.open("rb"):
            os.close(os.open(file, os.O_RDONLY | os.O_TRUNC))

    def remove_open_file() -> bool:
        with file.open("rb"):
            file.unlink()
            return list(folder.iterdir()) != [links]

    attempts: dict[Lack, Callable[[], object]] = {
        Lack.SYMBOLIC_LINKS: lambda: os.symlink("hard", links / "symbolic"),  # noqa: PTH211
        # BeeGFS may allow them only within one folder.
        Lack.HARD_LINKS: lambda: os.link(file, links / "hard"),
        Lack.TRUNCATING_READERS: truncate_open_file,
        Lack.REMOVING_OPEN_FILES: remove_open_file,
    }
    file.write_bytes(b"contents")
    return [lack for lack, attempt in attempts.items() if _fails(attempt)]


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        return bool(attempt())
    except OSError:
        return True
