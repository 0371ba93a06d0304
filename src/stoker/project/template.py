"""The workflow as it ships inside the package."""

from __future__ import annotations

import os
import shutil
import site
import sys
from pathlib import Path

from stoker.config.template import TEMPLATE
from stoker.errors import StokerError

SHELL_LIBRARY = TEMPLATE / "scripts" / "stoker.sh"
# The files in which a project differs from Stoker's checkout.
STARTER = Path(__file__).parent / "starter"
README = "README.md"
# Tells scripts/setup which installation made the project.
ORIGIN = ".stoker-origin"


def copy_to(folder: Path) -> list[Path]:
    """Write every file or none, and replace nothing. Return the paths written."""
    # pip compiles the examples as it installs them.
    wanted = {
        folder / path.relative_to(root): path
        for root in (TEMPLATE, STARTER)
        for path in sorted(root.rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    # Nothing depends on the README, so a folder that has its own keeps it.
    if os.path.lexists(folder / README):
        del wanted[folder / README]
    new = {target: source for target, source in wanted.items() if not _is_same(target, source)}
    for target in new:
        if target.exists() or target.is_symlink():
            raise StokerError(f"{target} exists, and init overwrites nothing. Choose a new folder.")
    missing = {parent for target in new for parent in target.parents if not parent.exists()}
    try:
        for target, source in new.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        if not (folder / ORIGIN).exists():
            (folder / ORIGIN).write_text(f"{_installation()}\n")
    except OSError:
        for target in filter(Path.exists, new):
            target.unlink()
        for parent in sorted(missing, reverse=True):
            shutil.rmtree(parent, ignore_errors=True)
        raise
    return list(new)


def _installation() -> Path:
    """The folder whose bin/ holds this `stoker`. After `pip install --user` it is not Python's."""
    return Path(sys.prefix if Path(sys.prefix, "bin/stoker").exists() else site.getuserbase())


def _is_same(target: Path, source: Path) -> bool:
    return target.is_file() and target.read_bytes() == source.read_bytes()
