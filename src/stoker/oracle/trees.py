"""Seeded folders of awkward files, and a way to compare folders."""

import hashlib
import os
import random
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from stoker.oracle.traits import Lack, Lacks

NAMES = [
    *("a", "b", "cc", "d.txt", ".e", "with space", "-rf $(x)", "猫"),
    *(os.fsdecode(b"\xe9"), "n" * 255),
]
# Around the sizes of a page and of a block.
SIZES = [0, 1, 100, 4095, 4096, 20_000, 262_143, 262_144, 262_145, 700_000]
# `backdate` gives times before this one, and no clock gives a new file such a time.
LONG_AGO_NS = 10**18


def content(rng: random.Random, size: int) -> bytes:
    """Random, compressible, or some of each."""
    noise = rng.choice([0, size // 2, size])
    return rng.randbytes(noise) + (rng.randbytes(24) * (size // 24 + 1))[: size - noise]


def random_tree(
    root: Path,
    seed: int,
    entries: int = 40,
    sizes: Sequence[int] = SIZES,
    lacks: Lacks = (),
    links_climb: bool = True,
) -> Path:
    """Unless `links_climb`, no link has `..`, so none leads out of the tree when it is moved."""
    rng = random.Random(seed)
    root.mkdir()
    folders: list[Path] = [root]
    files: list[Path] = []
    for _ in range(entries):
        path, draw = rng.choice(folders) / rng.choice(NAMES), rng.random()
        if os.path.lexists(path):
            continue
        if draw < 0.25:
            path.mkdir()
            folders.append(path)
        elif draw < 0.45 and Lack.SYMBOLIC_LINKS not in lacks:
            targets = [*folders, *files, path, root / "missing"]
            near = [it for it in targets if links_climb or it.is_relative_to(path.parent)]
            path.symlink_to(os.path.relpath(rng.choice(near), path.parent))
        elif draw < 0.5 and files and Lack.HARD_LINKS not in lacks:
            path.hardlink_to(rng.choice(files))
        else:
            path.write_bytes(content(rng, rng.choice(sizes)))
            path.chmod(rng.choice([0o644, 0o600, 0o755]))
            files.append(path)
    return root


def below(root: Path) -> Iterator[Path]:
    return (Path(at, name) for at, folders, files in os.walk(root) for name in folders + files)


def backdate(root: Path) -> Path:
    """Give each entry an old time of its own, which is the same in each copy of the tree."""
    rng = random.Random(0)
    for path in sorted(below(root)):
        os.utime(path, ns=(10**9, rng.randrange(LONG_AGO_NS)), follow_symlinks=False)
    return root


def snapshot(root: Path, times: bool = True) -> dict[str, list[object]]:
    """Everything that a pack promises to keep."""

    def describe(path: Path) -> list[object]:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return ["link", str(path.readlink())]
        contents = path.is_file() and [digest(path.read_bytes()), status.st_nlink]
        return [status.st_mode, times and status.st_mtime_ns, contents]

    return {str(path.relative_to(root)): describe(path) for path in below(root)}


def digest(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
