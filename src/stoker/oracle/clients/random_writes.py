"""random_writes ROOT SEED CALLS [LACK]...: prints the outcome of each of a sequence of calls.

They are those of programs that save, and start in an empty folder.
"""

import fcntl
import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from stoker.oracle.clients.calls import Call, close_those_of, name_of, outcome
from stoker.oracle.traits import Lack, Lacks


class RandomWrites:
    """Its listings leave out the names at the top that start with one of `foreign`."""

    def __init__(
        self, root: Path, seed: str, lacks: Lacks = (), foreign: tuple[str, ...] = ()
    ) -> None:
        self.root, self.seed, self.lacks, self.foreign = root, seed, lacks, foreign
        self.rng = random.Random()
        self.writers: list[int] = []
        self.calls = [*self.on_contents(), *self.on_names()]

    def step(self, number: int, rank: int = 0, ranks: int = 1) -> None:
        """Make the call `number`, if it falls to this one of several processes."""
        self.rng.seed(f"{self.seed} {number}")
        call = self.rng.choice(self.calls)
        if self.rng.randrange(ranks) != rank:
            return
        # A large file holds the drain up, so that most calls find a backlog.
        if self.rng.random() < 0.4:
            (self.root / f"ballast-{number % 3}").write_bytes(b"1" * 4_200_000)
        print(number, name_of(call), end=" ")
        print(ascii(outcome(call)), flush=True)

    def on_contents(self) -> list[Call]:
        rng, path, writer = self.rng, self.path, self.writer
        return [
            *[lambda: self.write("wb")] * 4,
            *[lambda: path().read_bytes()] * 4,
            *[self.keep_open, self.close, self.close, self.status, self.status],
            *[self.write_and_rename, self.write_in_child, self.write_by_mapping],
            *[self.lock, self.dated, self.in_folder],
            lambda: self.write(rng.choice(["xb", "ab", "r+b"])),
            lambda: os.write(writer(), self.data()),
            lambda: os.pwrite(writer(), rng.randbytes(20), rng.randrange(5000)),
            lambda: self.writers.append(os.dup(writer())),
            lambda: os.truncate(path(), rng.randrange(5000)),
            lambda: path().touch(),
            lambda: os.fstat(writer()).st_size,
            lambda: os.ftruncate(writer(), rng.choice([0, 100, 5_000_000])),
            lambda: shutil.copy2(path(), path()) and None,
            lambda: tool("cp", "-T", path(), path()),
        ]

    def on_names(self) -> list[Call]:
        rng, path, victim = self.rng, self.path, self.victim
        links: dict[Lack, Call] = {
            Lack.HARD_LINKS: lambda: path().hardlink_to(path()),
            Lack.SYMBOLIC_LINKS: lambda: path().symlink_to(
                rng.choice(["a", "b", "c/a", str(self.root / "a")])
            ),
        }
        return [
            *[lambda: path().mkdir()] * 5,
            *[lambda: os.rename(path(), victim(path()))] * 3,
            *[lambda: os.rename(it := path(), victim(it.with_name(rng.choice("abc"))))] * 2,
            *[lambda: victim(path()).unlink()] * 2,
            *(call for need, call in links.items() if need not in self.lacks),
            lambda: os.readlink(path()).replace(str(self.root), "ROOT"),
            lambda: path().rmdir(),
            lambda: shutil.rmtree(victim(path())),
            lambda: os.path.relpath(os.path.realpath(path()), self.root),
            lambda: path().chmod(rng.choice([0o700, 0o755, 0o744])),
            lambda: sorted(found.name for found in path().iterdir()),
            self.all_names,
            lambda: tool("mv", "-T", path(), victim(path())),
            lambda: tool("rm", "-r", victim(path())),
        ]

    def path(self) -> Path:
        names = self.rng.choices(["a", "b", "c", "猫 $(x)"], k=self.rng.choice([1, 1, 2, 2, 3]))
        print(ascii("/".join(names)), end=" ")
        return self.root.joinpath(*names)

    def victim(self, path: Path) -> Path:
        if Lack.REMOVING_OPEN_FILES in self.lacks and self.writers:
            for doomed in (path, *path.glob("**/*")):
                close_those_of(doomed, self.writers)
        return path

    def data(self) -> bytes:
        return self.rng.randbytes(100) * self.rng.choice([0, 1, 1, 50, 50, 3000, 3000, 60_000])

    def writer(self) -> int:
        return self.rng.choice(self.writers) if self.writers else -1

    def write(self, mode: str) -> object:
        with self.path().open(mode) as file:
            return file.write(self.data())

    def write_and_rename(self) -> None:
        target = self.victim(self.path())
        fd, name = tempfile.mkstemp(dir=target.parent)
        try:
            with open(fd, "wb", buffering=0) as file:
                file.write(self.data())
                os.fsync(fd)
                if self.rng.random() < 0.5:
                    file.close()
                os.replace(name, target)
        finally:
            Path(name).unlink(missing_ok=True)

    def write_in_child(self) -> int:
        """The child outlasts its parent's descriptor, and never closes its own."""
        fd, content = os.open(self.path(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), self.data()
        reading, writing = os.pipe()
        if not os.fork():
            os.read(reading, 1)
            os._exit(os.write(fd, content) != len(content))
        os.write(fd, b"parent")
        os.close(fd)
        os.write(writing, b".")
        os.close(reading)
        os.close(writing)
        return os.wait()[1]

    def write_by_mapping(self) -> None:
        content = self.data() + b"."
        with self.path().open("w+b") as file:
            file.truncate(len(content))
            memory = mmap.mmap(file.fileno(), 0)
        with memory:
            memory[:] = content

    def keep_open(self) -> None:
        flags = self.rng.choice([os.O_TRUNC, os.O_TRUNC, os.O_EXCL, os.O_APPEND, 0])
        print(flags, end=" ")
        self.writers.append(os.open(self.path(), os.O_WRONLY | os.O_CREAT | flags))

    def close(self) -> None:
        os.close(self.writers.pop(self.rng.randrange(len(self.writers))) if self.writers else -1)

    def lock(self) -> None:
        if self.writers:
            fcntl.flock(fd := self.writer(), fcntl.LOCK_EX)
            fcntl.flock(fd, fcntl.LOCK_UN)

    def status(self) -> tuple[int, int]:
        found = self.path().stat(follow_symlinks=self.rng.random() < 0.5)
        return found.st_mode, stat.S_ISREG(found.st_mode) and found.st_size

    def dated(self) -> bool:
        os.utime(chosen := self.path(), (1, seconds := self.rng.randrange(99)))
        return chosen.stat().st_mtime == seconds

    def in_folder(self) -> object:
        os.chdir(self.path())
        try:
            Path("b").write_bytes(self.data())
            return os.path.relpath(Path.cwd(), self.root), sorted(os.listdir())
        finally:
            os.chdir("/")

    def all_names(self) -> list[str]:
        found = (os.path.relpath(it, self.root) for it in self.root.glob("**/*"))
        return sorted(it for it in found if not it.startswith(self.foreign))


def tool(*words: str | Path) -> int:
    return subprocess.run(words, stderr=subprocess.DEVNULL, check=False).returncode


if __name__ == "__main__":
    root, seed, count, *lacks = sys.argv[1:]
    client = RandomWrites(Path(root), seed, list(map(Lack, lacks)))
    for number in range(int(count)):
        client.step(number)
