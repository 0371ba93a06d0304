"""Finds a node-local folder as `stoker run --local` does, by asking the native tool."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from stoker.errors import StokerError

TOOL = Path(__file__).parents[1] / "native" / "stoker-native"


class LocalStorage(NamedTuple):
    path: Path
    # The type of its file system, if that is a network's.
    network: str | None
    is_in_memory: bool


def find(given: str, *, or_memory: bool = False, room_bytes: int = 0) -> LocalStorage:
    """Expand `given` on this node. With `or_memory`, `auto` takes memory if no disk has the room."""
    words = [str(TOOL), "expand", f"--room={room_bytes}", *["--or-memory"] * or_memory, "--", given]
    found = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=False).stdout)
    if "error" in found:
        raise StokerError(found["error"])
    path = Path(os.fsdecode(bytes(found["path"])))
    return LocalStorage(path, found["network"], found["is_in_memory"])
