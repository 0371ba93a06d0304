"""The hidden folder in a buffered one, in which new entries wait for their turn."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
from pathlib import Path

PREFIX = ".stoker-buffer-"
# A run touches its folder far more often than this.
ABANDONED_AFTER_S = 120


class Drafts:
    """The folder exists only while it is needed, so that the job can remove its parent."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._folder: Path | None = None
        self._numbers = itertools.count()

    def new_path(self) -> str:
        if not self._folder:
            # A new name each time, since other nodes may have cached the last one's inode.
            folder = Path(self.root, PREFIX + os.urandom(8).hex())
            folder.mkdir(0o700)
            self._folder = folder
        return f"{self._folder}/{next(self._numbers)}"

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def sweep(self) -> None:
        """Mark this run's folder as in use, and remove those that dead runs left."""
        with contextlib.suppress(OSError):
            # The file server's clock sets the times, so use it where it can be read.
            now = time.time()
            if own := self._folder:
                os.utime(own)
                now = own.stat().st_mtime
            for folder in Path(self.root).glob(f"{PREFIX}*"):
                if now - folder.lstat().st_mtime > ABANDONED_AFTER_S:
                    shutil.rmtree(folder, ignore_errors=True)
