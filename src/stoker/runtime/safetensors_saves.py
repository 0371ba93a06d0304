"""Lets `--buffer` see how safetensors saves a file.

From version 0.8 it writes a temporary file, and renames that with a system call that no preloaded
library can see. So it is given a target in a scratch folder, whose name tells the library to hand it
another descriptor (native/preload/src/paths/outputs/open.rs). Python then renames that file.
"""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

FIRST_VERSION = (0, 8)


def rename_visibly(module: Any) -> None:
    if tuple(int(part) for part in module.__version__.split(".")[:2]) < FIRST_VERSION:
        return
    serialize_file = module.serialize_file

    @functools.wraps(serialize_file)
    def save(tensor_dict: Any, filename: Any, *rest: Any, **options: Any) -> None:
        made = _temporary_beside(filename)
        if not made:
            serialize_file(tensor_dict, filename, *rest, **options)
            return
        fd, temporary = made
        try:
            with (
                os.fdopen(fd, "wb") as file,
                tempfile.TemporaryDirectory(prefix=f"stoker-fd-{fd}-") as scratch,
            ):
                target = Path(scratch, "target")
                serialize_file(tensor_dict, str(target), *rest, **options)
                # It is empty, unless this process runs without the library.
                with target.open("rb") as unserved:
                    shutil.copyfileobj(unserved, file)
            temporary.replace(filename)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise

    module.serialize_file = save


def _temporary_beside(filename: Any) -> tuple[int, Path] | None:
    """Return None outside the buffered folders, and where safetensors is to report the error."""
    roots = [
        it
        for key, it in os.environ.items()
        if key.startswith("STOKER_BUFFER_") and key.endswith("_REAL")
    ]
    try:
        folder = Path(filename).parent
        if not any(map(folder.resolve().is_relative_to, roots)) or Path(filename).is_dir():
            return None
        fd, name = tempfile.mkstemp(prefix=".tmp", dir=folder)
    except (OSError, TypeError, ValueError):
        return None
    return fd, Path(name)
