"""random_calls ROOT SEED CALLS KIND [LACK]...: prints the outcome of each of a sequence of calls.

Of the kinds, `reads` changes nothing, `attempts` adds calls that a read-only folder refuses, and
`writes` adds many more. Those reach ROOT's parent, and wherever the tree's links lead.
"""

import fcntl
import mmap
import os
import random
import stat
import sys
import tempfile
from pathlib import Path

from stoker.oracle import trees
from stoker.oracle.clients.calls import Call, close_those_of, name_of, outcome
from stoker.oracle.traits import Lack, Lacks

READ_FLAGS = [os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH]


class RandomCalls:
    """Its output names no folder above the root, so that two copies of a tree give the same."""

    def __init__(self, root: str, seed: str, kind: str, lacks: Lacks) -> None:
        self.root, self.rng, self.kind, self.lacks = root, random.Random(seed), kind, lacks
        self.known = sorted(os.path.relpath(path, root) for path in trees.below(Path(root)))
        self.opened: list[int] = []

    def play(self, count: int) -> None:
        calls = self.reads()
        calls += self.attempts() if self.kind != "reads" else []
        calls += self.writes() if self.kind == "writes" else []
        os.chdir(self.root)
        for _ in range(count):
            call = self.rng.choice(calls)
            print(name_of(call), end=" ")
            print(ascii(outcome(call)), flush=True)

    def reads(self) -> list[Call]:
        rng, path, fd, opened = self.rng, self.path, self.fd, self.opened
        rights = [os.F_OK, os.R_OK, os.X_OK, *[os.W_OK] * (self.kind != "reads")]
        return [
            *[self.open_one] * 6,
            *[self.close_one, self.seek, self.mapped, self.read_in_child, self.read_in_parts],
            *[self.send, self.enter, self.inherit],
            *[lambda: os.read(fd(), self.length())] * 3,
            *[self.read_whole] * (12 if self.kind == "writes" else 2),
            lambda: os.pread(fd(), self.length(), self.offset()),
            lambda: opened.append(os.dup(fd())),
            lambda: os.dup2(fd(), fd()) and None,
            lambda: opened and fcntl.fcntl(fd(), fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH),
            lambda: status(os.fstat(fd())),
            lambda: status(os.stat(path(), follow_symlinks=rng.random() < 0.5, dir_fd=self.at())),
            lambda: os.access(path(), rng.choice(rights)),
            lambda: os.readlink(path(), dir_fd=self.at()),
            lambda: os.path.relpath(os.path.realpath(path()), self.root),
            lambda: sorted(os.listdir(path())),
            lambda: opened and sorted(os.listdir(fd())),
        ]

    def attempts(self) -> list[Call]:
        return [
            lambda: os.mkdir(self.path(), dir_fd=self.at()),
            lambda: os.chmod(self.path(), 0o755),
            lambda: os.unlink(self.victim(f"{self.root}/{self.rng.choice([*self.known, 'new'])}")),
        ]

    def writes(self) -> list[Call]:
        rng, path = self.rng, self.path
        links: dict[Lack, Call] = {
            Lack.HARD_LINKS: lambda: os.link(path(), path()),
            Lack.SYMBOLIC_LINKS: lambda: os.symlink(rng.choice(self.known), path()),
        }
        return [
            *[self.open_to_write, self.write_by_mapping],
            *(call for need, call in links.items() if need not in self.lacks),
            lambda: os.write(self.fd(), rng.randbytes(self.length())),
            lambda: os.pwrite(self.fd(), rng.randbytes(10), self.offset()),
            lambda: os.truncate(path(), self.length()),
            lambda: os.rename(path(), self.victim(path())),
            lambda: os.utime(path(), (1, rng.randrange(99))),
        ]

    def path(self) -> str:
        rng, again = self.rng, f"../{os.path.basename(self.root)}/./"
        base = rng.choice(["ROOT/", "ROOT/", f"ROOT/{again}", "/ROOT//", "", "../"])
        name = rng.choice(self.known)
        name = name if "ROOT" in base or rng.random() < 0.5 else name.rsplit("/", 1)[-1]
        end = rng.choice([""] * 9 + ["/", "/.", "/..", "/new", "/new/x", "/" + "n" * 256])
        print(ascii(base + name + end)[-60:], end=" ")
        return base.replace("ROOT", self.root) + name + end

    def victim(self, path: str) -> str:
        if Lack.REMOVING_OPEN_FILES in self.lacks:
            close_those_of(path, self.opened)
        return path

    def at(self) -> int | None:
        return self.rng.choice(self.opened) if self.opened and self.rng.random() < 0.3 else None

    def fd(self) -> int:
        return self.rng.choice(self.opened) if self.opened else -1

    def offset(self) -> int:
        return self.rng.choice([0, 1, 4096, 262_140, 262_144, 524_288, 699_999, 900_000, -1])

    def length(self) -> int:
        return self.rng.choice([0, 1, 10, 5000, 262_144, 1_000_000])

    def open_with(self, choices: list[int]) -> int:
        print(flags := self.rng.choice(choices), end=" ")
        self.opened.append(os.open(self.path(), flags, dir_fd=self.at()))
        return self.opened[-1]

    def open_one(self) -> None:
        truncating = os.O_TRUNC | os.O_WRONLY * (Lack.TRUNCATING_READERS in self.lacks)
        changing = [os.O_WRONLY, truncating, os.O_CREAT, os.O_CREAT | os.O_EXCL]
        fd = self.open_with([0] * 12 + READ_FLAGS + changing * (self.kind != "reads"))
        if not os.readlink(f"/proc/self/fd/{fd}").startswith(self.root):
            os.close(self.opened.pop())

    def open_to_write(self) -> None:
        self.open_with([os.O_RDWR, os.O_RDWR | os.O_CREAT, os.O_WRONLY | os.O_APPEND])

    def close_one(self) -> object:
        closed = self.opened.pop(self.rng.randrange(len(self.opened))) if self.opened else -1
        os.close(closed)
        return outcome(lambda: os.read(closed, 1))

    def inherit(self) -> bool:
        os.set_inheritable(fd := self.fd(), self.rng.random() < 0.5)
        return os.get_inheritable(fd)

    def seek(self) -> int:
        # A folder's offsets are the file system's own affair.
        fd, distance, whence = self.fd(), self.offset(), self.rng.randrange(3)
        return stat.S_ISDIR(os.fstat(fd).st_mode) or os.lseek(fd, distance, whence)

    def mapped(self) -> bytes | None:
        fd, start = self.fd(), self.rng.choice([0, 4096, 262_144])
        if stat.S_ISREG(os.fstat(fd).st_mode) and os.fstat(fd).st_size > start:
            with mmap.mmap(fd, 0, access=mmap.ACCESS_READ, offset=start) as memory:
                return memory[:]
        return None

    def write_by_mapping(self) -> None:
        fd = self.fd()
        if stat.S_ISREG(os.fstat(fd).st_mode) and os.fstat(fd).st_size:
            with mmap.mmap(fd, 0) as memory:
                memory[0] = self.rng.randrange(256)

    def read_whole(self) -> bytes:
        with open(self.path(), "rb") as file:
            return file.read()

    def read_in_child(self) -> int:
        fd = self.fd()
        if not os.fork():
            outcome(lambda: os.read(fd, 3))
            os._exit(0)
        return os.wait()[1]

    def read_in_parts(self) -> tuple[int, str]:
        parts = [bytearray(self.length()), bytearray(1 + self.length())]
        return os.readv(self.fd(), parts), trees.digest(b"".join(parts))

    def send(self) -> bytes:
        with tempfile.TemporaryFile() as out:
            fd = self.fd()
            if stat.S_ISREG(os.fstat(fd).st_mode):
                os.sendfile(out.fileno(), fd, self.rng.choice([None, 5]), 1 + self.length())
            return os.pread(out.fileno(), 2_000_000, 0)

    def enter(self) -> str:
        before = os.getcwd()
        os.chdir(self.path() if self.rng.random() < 0.7 else self.fd())
        now = os.getcwd()
        if not now.startswith(self.root):
            os.chdir(before)
        return os.path.relpath(now, self.root)


def status(found: os.stat_result) -> object:
    if stat.S_ISDIR(found.st_mode):
        return found.st_mode
    modified = found.st_mtime_ns < trees.LONG_AGO_NS and found.st_mtime_ns
    return found.st_mode, found.st_size, modified, found.st_nlink


if __name__ == "__main__":
    root, seed, count, kind, *lacks = sys.argv[1:]
    RandomCalls(root, seed, kind, list(map(Lack, lacks))).play(int(count))
