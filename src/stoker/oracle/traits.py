"""What a file system cannot do, and so the random calls leave out."""

import os
from collections.abc import Callable, Collection
from enum import StrEnum
from pathlib import Path


class Lack(StrEnum):
    SYMBOLIC_LINKS = "symbolic links"
    HARD_LINKS = "hard links"
    # NFS gives such a file a random hidden name until it is closed, so no two runs would agree.
    REMOVING_OPEN_FILES = "the removal of open files"


Lacks = Collection[Lack]


def find(folder: Path) -> list[Lack]:
    """Try each in the new folder `folder`."""
    folder.mkdir()
    file = folder / "file"

    def remove_open_file() -> bool:
        with file.open("rb"):
            file.unlink()
            return any(it.name not in ("symbolic", "hard") for it in folder.iterdir())

    attempts: dict[Lack, Callable[[], object]] = {
        Lack.SYMBOLIC_LINKS: lambda: os.symlink("file", folder / "symbolic"),  # noqa: PTH211
        Lack.HARD_LINKS: lambda: os.link(file, folder / "hard"),
        Lack.REMOVING_OPEN_FILES: remove_open_file,
    }
    file.touch()
    return [lack for lack, attempt in attempts.items() if _fails(attempt)]


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        return bool(attempt())
    except OSError:
        return True
