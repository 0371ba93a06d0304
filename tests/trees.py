"""Folders to pack, and a way to compare them."""

import hashlib
import os
import random
import stat
from pathlib import Path

NAMES = [
    "a",
    "b",
    "cc",
    "d.txt",
    ".e",
    "with space",
    "-rf $(x)",
    "猫",
    os.fsdecode(b"\xe9"),
    "n" * 255,
]
# Around the sizes of a page and of a block.
SIZES = [0, 1, 100, 4095, 4096, 20_000, 262_143, 262_144, 262_145, 700_000]


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def class_folders(root, count, files_each, size=8000):
    rng = random.Random(0)
    names = [f"train/c{c:03}/{n}.jpg" for c in range(count) for n in range(files_each)]
    return write(root, {name: rng.randbytes(size) for name in names})


def overwrite_keeping_size_and_mtime(path):
    before = path.stat()
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def content(rng, size):
    """Random, compressible, or some of each."""
    noise = rng.choice([0, size // 2, size])
    return rng.randbytes(noise) + (rng.randbytes(24) * (size // 24 + 1))[: size - noise]


def random_tree(root, seed, entries=40, sizes=SIZES):
    rng = random.Random(seed)
    root.mkdir()
    folders, files = [root], []
    for _ in range(entries):
        path, draw = rng.choice(folders) / rng.choice(NAMES), rng.random()
        if os.path.lexists(path):
            continue
        if draw < 0.25:
            path.mkdir()
            folders.append(path)
        elif draw < 0.45:
            target = rng.choice([*folders, *files, path, root / "missing"])
            path.symlink_to(os.path.relpath(target, path.parent))
        elif draw < 0.5 and files:
            path.hardlink_to(rng.choice(files))
        else:
            path.write_bytes(content(rng, rng.choice(sizes)))
            path.chmod(rng.choice([0o644, 0o600, 0o755]))
            files.append(path)
    return root


def snapshot(root, times=True):
    """Everything that a pack promises to keep."""

    def describe(path):
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return ["link", str(path.readlink())]
        digest = path.is_file() and [hashlib.md5(path.read_bytes()).hexdigest(), status.st_nlink]
        return [status.st_mode, times and status.st_mtime_ns, digest]

    paths = (Path(at, name) for at, folders, files in os.walk(root) for name in folders + files)
    return {str(path.relative_to(root)): describe(path) for path in paths}
