"""Folders to pack, and a way to compare them."""

import os
import random

from stoker.oracle.trees import NAMES, SIZES, backdate, content, random_tree, snapshot

__all__ = ["NAMES", "SIZES", "backdate", "content", "random_tree", "snapshot"]


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def class_folders(root, count, files_each, size=8000):
    rng = random.Random(0)
    names = [f"train/c{c:03}/{n}.jpg" for c in range(count) for n in range(files_each)]
    return write(root, {name: rng.randbytes(size) for name in names})


def overwrite_keeping_size_and_mtime(path):
    before = path.stat()
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
