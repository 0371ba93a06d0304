"""Writes files whole or not at all, and reads and writes JSON files that carry a version."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from stoker.errors import StokerError

T = TypeVar("T")
PRIVATE = 0o600


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner may enter. One that exists is the user's, and stays."""
    path.mkdir(0o700, parents=True, exist_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_versioned(path: Path, version: int, fields: Mapping[str, Any]) -> None:
    """Write one JSON object, with its format's version, for `read_versioned`."""
    text = json.dumps({"format_version": version, **fields}, separators=(",", ":"))
    write_atomically(path, f"{text}\n".encode())


def read_versioned(path: Path, version: int, build: Callable[..., T], remedy: str) -> T:
    """Pass a JSON file's fields to `build` as keywords. A damaged or newer file is refused."""
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format_version") > version:
            raise StokerError(f"{path} is from a newer version of Stoker. Upgrade to read it.")
        return build(**fields)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise StokerError(f"{path} is damaged. {remedy}") from None
