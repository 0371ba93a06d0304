"""Adds to one node's draft of a folder what the job's other nodes have delivered."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from stoker.resume.drain import placement
from stoker.resume.drain.entries import Entry, Signature, digest, scan
from stoker.runtime.checkpoint import modes, trees


def marks(signature: Signature) -> dict[str, str]:
    """Return for each path a digest that tells this version of it on SHARED from any other."""
    return {name: digest([name, status]) for name, status in signature.items()}


def merge(
    base: Entry, draft: Path, written: Collection[str], ours: set[str], theirs: set[str]
) -> bool:
    """Fill `draft` from `base`, and return whether it overrules any of another node's work.

    `written` are the paths that this node has changed. `ours` and `theirs` are the marks of what it
    and the others delivered. What this node delivered and has since removed stays removed.
    """
    overrules = False
    folders: set[Path] = set()
    for name, mark in marks(base.signature(is_shared=True)).items():
        if name == "." or mark in ours or mark not in theirs:
            continue
        source, target = base.path / name, draft / name
        if not _make_parents(base.path, draft, name):
            overrules = True
        elif stat.S_ISDIR(base.parts[name].st_mode):
            overrules |= not _make_folder(source, target)
        elif name in written or _is_folder(target):
            old, new = scan(source), scan(target)
            overrules |= not (old and new and old.has_same_content(new))
        else:
            target.unlink(missing_ok=True)
            if source.is_symlink():
                target.symlink_to(source.readlink())
            elif not placement.link(source, target):
                trees.copy_file(source, target)
        folders.update(Path(name).parents)
    for folder in folders:
        if _is_folder(draft / folder):
            trees.sync(draft / folder)
    return overrules


def _make_parents(base: Path, draft: Path, name: str) -> bool:
    return all(_make_folder(base / up, draft / up) for up in reversed(Path(name).parents))


def _make_folder(source: Path, target: Path) -> bool:
    if not os.path.lexists(target):
        modes.make_folder_like(source, target)
    return _is_folder(target)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
