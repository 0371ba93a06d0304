"""Remembers what earlier surveys found, so that a rerun reads only new logs."""

import contextlib
import importlib.metadata
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import StokerError, notice
from stoker.files import PRIVATE, make_private_folder

FORMAT_VERSION = 1
_TABLE = f"survey_{FORMAT_VERSION}"
_SAVE_EVERY_S = 2


class Index:
    """Holds one value for each name, with a stamp of what the value was made from."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._saved_s = database, time.monotonic()
        self._unsaved: list[tuple[bytes, str, str]] = []
        # Another release may have other rules.
        self._release = importlib.metadata.version("stoker")
        database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (name PRIMARY KEY, stamp, value)")

    def get(self, name: str, stamp: str) -> Any:
        query = f"SELECT value FROM {_TABLE} WHERE name = ? AND stamp = ?"
        found = self._database.execute(query, self._key(name, stamp)).fetchone()
        return json.loads(found[0]) if found else None

    def put(self, name: str, stamp: str, value: object) -> None:
        self._unsaved.append((*self._key(name, stamp), json.dumps(value)))
        if time.monotonic() > self._saved_s + _SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        with self._database:
            self._database.executemany(f"REPLACE INTO {_TABLE} VALUES (?, ?, ?)", self._unsaved)
        self._unsaved, self._saved_s = [], time.monotonic()

    def _key(self, name: str, stamp: str) -> tuple[bytes, str]:
        return os.fsencode(name), f"{self._release} {stamp}"


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[Index]:
    """Open an index, by default the user's own. An interrupted survey keeps what it has read."""
    place = path or _default_path()
    try:
        with contextlib.closing(_connect(place, is_given=bool(path))) as database:
            index = Index(database)
            try:
                yield index
            finally:
                index.save()
    except sqlite3.Error as error:
        raise StokerError(
            f"cannot use {place} as the survey's index: {error}. Remove it, or give another --index."
        ) from None


def _default_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stoker/survey.sqlite")


def _connect(path: Path, is_given: bool) -> sqlite3.Connection:
    try:
        make_private_folder(path.parent)
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE))
    except OSError as error:
        if is_given:
            raise
        notice(f"cannot write {path}: {error.strerror}. Give --index, or a rerun reads every log.")
        return sqlite3.connect(":memory:")
    return sqlite3.connect(path.absolute(), timeout=60)
