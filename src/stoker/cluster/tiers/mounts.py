"""Which file system holds a folder. `stoker run` asks this, and may be installed without psutil."""

import os
import re
from pathlib import Path

IN_MEMORY = ("tmpfs", "ramfs")


def types() -> dict[bytes, bytes]:
    """Return the type at each mount point. Of two mounts on one folder, the later hides the earlier."""
    rows = (line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return {
        re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped): kind
        for _, escaped, kind, *_ in rows
    }


def file_system(folder: Path) -> str:
    """Return the type of the file system that holds `folder`, such as `lustre`, `ext4` or `tmpfs`."""
    real, kinds = folder.resolve(), types()
    found = (kinds.get(os.fsencode(place)) for place in (real, *real.parents))
    return os.fsdecode(next(filter(None, found), b""))
