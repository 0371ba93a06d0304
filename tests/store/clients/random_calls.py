"""random_calls.py ROOT SEED [writes]: prints the outcome of each of a seeded sequence of calls."""

import errno
import fcntl
import hashlib
import mmap
import os
import random
import stat
import sys
import tempfile
import time

root, rng = sys.argv[1], random.Random(sys.argv[2])
known = sorted(
    os.path.relpath(f"{at}/{name}", root) for at, a, b in os.walk(root) for name in a + b
)
opened, started_ns = [], time.time_ns() - 10**7


def shown(argument):
    print(ascii(argument)[-60:], end=" ")
    return argument


def path():
    base = rng.choice([f"{root}/", f"{root}/", f"{root}/../tree/./", f"/{root}//", "", "../"])
    name = rng.choice(known)
    name = name if base.startswith("/") or rng.random() < 0.5 else name.rsplit("/", 1)[-1]
    end = rng.choice([""] * 9 + ["/", "/.", "/..", "/new", "/new/x", "/" + "n" * 256])
    return shown(base + name + end)


def place():
    return {"dir_fd": rng.choice(opened)} if opened and rng.random() < 0.3 else {}


def fd():
    return rng.choice(opened) if opened else -1


def offset():
    return rng.choice([0, 1, 4096, 262_140, 262_144, 524_288, 699_999, 900_000, -1])


def length():
    return rng.choice([0, 1, 10, 5000, 262_144, 1_000_000])


def status(found):
    if stat.S_ISDIR(found.st_mode):
        return found.st_mode
    modified = found.st_mtime_ns < started_ns and found.st_mtime_ns
    return found.st_mode, found.st_size, modified, found.st_nlink


def open_one():
    flags = [os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH, os.O_WRONLY, os.O_TRUNC, os.O_CREAT]
    opened.append(
        os.open(path(), shown(rng.choice([0] * 12 + flags + [os.O_CREAT | os.O_EXCL])), **place())
    )
    if not os.readlink(f"/proc/self/fd/{opened[-1]}").startswith(root):
        os.close(opened.pop())


def close_one():
    os.close(closed := opened.pop(rng.randrange(len(opened))) if opened else -1)
    return outcome(lambda: os.read(closed, 1))


def seek():
    # A folder's offsets are the file system's own affair.
    chosen, distance, whence = fd(), offset(), rng.randrange(3)
    return stat.S_ISDIR(os.fstat(chosen).st_mode) or os.lseek(chosen, distance, whence)


def mapped():
    chosen, start = fd(), rng.choice([0, 4096, 262_144])
    if stat.S_ISREG(os.fstat(chosen).st_mode) and os.fstat(chosen).st_size > start:
        with mmap.mmap(chosen, 0, access=mmap.ACCESS_READ, offset=start) as memory:
            return memory[:]
    return None


def read_in_child():
    chosen = fd()
    if not os.fork():
        outcome(lambda: os.read(chosen, 3))
        os._exit(0)
    return os.wait()[1]


def read_in_parts():
    parts = [bytearray(length()), bytearray(1 + length())]
    return os.readv(fd(), parts), hashlib.md5(b"".join(parts)).hexdigest()


def send():
    with tempfile.TemporaryFile() as out:
        chosen = fd()
        if stat.S_ISREG(os.fstat(chosen).st_mode):
            os.sendfile(out.fileno(), chosen, rng.choice([None, 5]), 1 + length())
        return os.pread(out.fileno(), 2_000_000, 0)


def enter():
    before = os.getcwd()
    os.chdir(path() if rng.random() < 0.7 else fd())
    now = os.getcwd()
    if not now.startswith(root):
        os.chdir(before)
    return now


def open_to_write():
    flags = rng.choice([os.O_RDWR, os.O_RDWR | os.O_CREAT, os.O_WRONLY | os.O_APPEND])
    opened.append(os.open(path(), shown(flags), **place()))


def write_by_mapping():
    chosen = fd()
    if stat.S_ISREG(os.fstat(chosen).st_mode) and os.fstat(chosen).st_size:
        with mmap.mmap(chosen, 0) as memory:
            memory[0] = rng.randrange(256)


def read_whole():
    with open(path(), "rb") as file:
        return file.read()


WRITES = [
    *[read_whole] * 12,
    *[open_to_write, write_by_mapping],
    lambda: os.write(fd(), rng.randbytes(length())),
    lambda: os.pwrite(fd(), rng.randbytes(10), offset()),
    lambda: os.truncate(path(), length()),
    lambda: os.rename(path(), path()),
    lambda: os.link(path(), path()),
    lambda: os.symlink(rng.choice(known), path()),
    lambda: os.utime(path(), (1, rng.randrange(99))),
]
CALLS = [
    *WRITES * ("writes" in sys.argv[3:]),
    *[open_one] * 6,
    *[close_one, seek, mapped, read_in_child, read_in_parts, send, enter],
    *[lambda: os.read(fd(), length())] * 3,
    lambda: os.pread(fd(), length(), offset()),
    lambda: opened.append(os.dup(fd())),
    lambda: os.dup2(fd(), fd()) and None,
    lambda: (os.set_inheritable(chosen := fd(), rng.random() < 0.5), os.get_inheritable(chosen)),
    lambda: fcntl.fcntl(fd(), fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH) if opened else None,
    lambda: status(os.fstat(fd())),
    lambda: status(os.stat(path(), follow_symlinks=rng.random() < 0.5, **place())),
    lambda: os.access(path(), rng.choice([os.F_OK, os.R_OK, os.W_OK, os.X_OK])),
    lambda: os.readlink(path(), **place()),
    lambda: os.path.realpath(path()),
    lambda: sorted(os.listdir(path())),
    lambda: sorted(os.listdir(fd())) if opened else None,
    lambda: os.mkdir(path(), **place()),
    lambda: os.chmod(path(), 0o755),
    lambda: os.unlink(f"{root}/{rng.choice([*known, 'new'])}"),
]


def outcome(call):
    try:
        result = call()
    except OSError as error:
        return errno.errorcode[error.errno]
    return (len(result), hashlib.md5(result).hexdigest()) if isinstance(result, bytes) else result


os.chdir(root)
for _ in range(4000):
    number = rng.randrange(len(CALLS))
    print(number, ascii(outcome(CALLS[number])), flush=True)
