"""random_writes.py ROOT SEED CALLS: prints the outcome of each of a seeded sequence of calls.

With two tasks, each call is made by one of them while the other waits.
"""

import errno
import fcntl
import hashlib
import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from lockstep import RANK, RANKS, barrier

root, seed, count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rng, writers = random.Random(), []


def path():
    names = rng.choices(["a", "b", "c", "猫 $(x)"], k=rng.choice([1, 1, 2, 2, 3]))
    print("/".join(names), end=" ")
    return root.joinpath(*names)


def data():
    return rng.randbytes(100) * rng.choice([0, 1, 1, 50, 50, 3000, 3000, 60_000])


def write(mode):
    with path().open(mode) as file:
        return file.write(data())


def write_and_rename():
    target = path()
    fd, name = tempfile.mkstemp(dir=target.parent)
    try:
        os.write(fd, data())
        os.fsync(fd)
        if rng.random() < 0.5:
            os.close(fd)
            fd = None
        Path(name).replace(target)
    finally:
        Path(name).unlink(missing_ok=True)
        fd and os.close(fd)


def write_in_child():
    """The child outlasts its parent's descriptor, and never closes its own."""
    fd, content = os.open(path(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), data()
    reading, writing = os.pipe()
    if not os.fork():
        os.read(reading, 1)
        os._exit(os.write(fd, content) != len(content))
    os.write(fd, b"parent")
    os.close(fd)
    os.write(writing, b".")
    list(map(os.close, [reading, writing]))
    return os.wait()[1]


def write_by_mapping():
    content = data() + b"."
    with path().open("w+b") as file:
        file.truncate(len(content))
        memory = mmap.mmap(file.fileno(), 0)
    with memory:
        memory[:] = content


def keep_open():
    flags = rng.choice([os.O_TRUNC, os.O_TRUNC, os.O_EXCL, os.O_APPEND, 0])
    print(flags, end=" ")
    writers.append(os.open(path(), os.O_WRONLY | os.O_CREAT | flags))


def writer():
    return rng.choice(writers) if writers else -1


def close():
    os.close(writers.pop(rng.randrange(len(writers))) if writers else -1)


def lock():
    fcntl.flock(fd := writer(), fcntl.LOCK_EX) if writers else None
    writers and fcntl.flock(fd, fcntl.LOCK_UN)


def status():
    found = path().stat(follow_symlinks=rng.random() < 0.5)
    return found.st_mode, stat.S_ISREG(found.st_mode) and found.st_size


def dated():
    os.utime(chosen := path(), (1, seconds := rng.randrange(99)))
    return chosen.stat().st_mtime == seconds


def in_folder():
    os.chdir(path())
    try:
        Path("b").write_bytes(data())
        return os.path.relpath(Path.cwd(), root), sorted(Path().iterdir())
    finally:
        os.chdir("/")


def names(folder, pattern):
    """Without those of a second job, whose drafts lie at the top."""
    found = (os.path.relpath(it, folder) for it in folder.glob(pattern))
    return sorted(it for it in found if not it.startswith(("second", ".stoker-draft-")))


def tool(*words):
    return subprocess.run(words, stderr=subprocess.DEVNULL, check=False).returncode


CALLS = [
    *[lambda: write("wb")] * 4,
    *[lambda: path().mkdir()] * 5,
    *[lambda: path().read_bytes()] * 4,
    *[lambda: path().rename(path()) and None] * 3,
    *[keep_open, close, close, status, status],
    *[write_and_rename, write_in_child, write_by_mapping, lock, dated, in_folder],
    lambda: write(rng.choice(["xb", "ab", "r+b"])),
    lambda: os.write(writer(), data()),
    lambda: os.pwrite(writer(), rng.randbytes(20), rng.randrange(5000)),
    lambda: writers.append(os.dup(writer())),
    lambda: os.truncate(path(), rng.randrange(5000)),
    lambda: path().touch(),
    lambda: (chosen := path()).rename(chosen.with_name(rng.choice("abc"))) and None,
    lambda: (chosen := path()).rename(chosen.with_name(rng.choice("abc"))) and None,
    lambda: os.fstat(writer()).st_size,
    lambda: os.ftruncate(writer(), rng.choice([0, 100, 5_000_000])),
    lambda: str(path().readlink()),
    lambda: path().unlink(),
    lambda: path().unlink(),
    lambda: path().rmdir(),
    lambda: shutil.rmtree(path()),
    lambda: shutil.copy2(path(), path()) and None,
    lambda: path().hardlink_to(path()),
    lambda: path().symlink_to(rng.choice(["a", "b", "c/a", root / "a"])),
    lambda: os.path.relpath(os.path.realpath(path()), root),
    lambda: path().chmod(rng.choice([0o700, 0o755, 0o744])),
    lambda: sorted(found.name for found in path().iterdir()),
    lambda: names(root, "**/*"),
    lambda: tool(*rng.choice([["cp", "-T"], ["mv", "-T"]]), path(), path()),
    lambda: tool("rm", "-r", path()),
]

for number in range(count):
    rng.seed(f"{seed} {number}")
    kind = rng.randrange(len(CALLS))
    if rng.randrange(RANKS) == RANK:
        # A large file holds the drain up, so that most calls find a backlog.
        if rng.random() < 0.4:
            (root / f"ballast-{number % 3}").write_bytes(b"1" * 4_200_000)
        print(number, kind, end=" ")
        try:
            result = CALLS[kind]()
        except OSError as error:
            result = errno.errorcode.get(error.errno, type(error).__name__)
        shown = (len(result), hashlib.md5(result).hexdigest()) if type(result) is bytes else result
        print(ascii(shown), flush=True)
    barrier()
