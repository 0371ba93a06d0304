"""A cached file is never stale, and never mixes two versions."""

import fcntl
import os
import random
import subprocess
import zlib
from contextlib import contextmanager

import pytest
import trees
from running import python, run

CHANGES = {
    "overwrite": "printf new >{0}",
    "append": "printf more >>{0}",
    "in place": "touch -r {0} time; printf X | dd of={0} conv=notrunc; touch -r time {0}",
    "truncate": "truncate --size=5 {0}",
    "replace": "printf new >next; mv next {0}",
    "remove": "rm {0}",
    "through a hard link": "ln {0} twin; printf new >twin",
    "through a link from outside": "ln -s data/{0} ../alias; printf new >../alias",
    "swap the folder": "cd ..; mv data old; mkdir data; printf new >data/{0}; cd data",
}
# Each moves a file's times, and leaves the bytes that it had.
HARMLESS = {
    "touch": "touch large",
    "chmod": "chmod 600 large",
    "replace": "echo new >next; mv next large",
    "remove": "rm large",
    "a link that comes and goes": "ln large twin; rm twin",
    "append": "printf more >>large",
}
# Answers each line of its input by running it as Python.
OBEYS = """import fcntl, mmap, os, sys, zlib
for line in sys.stdin:
    try:
        print(ascii(eval(line)), flush=True)
    except OSError as error:
        print(error.strerror, flush=True)"""
STALE = "Stale file handle"


@contextmanager
def session(cached, *options):
    """A run that stays open, so that the test can act from outside it."""
    words = ["stoker", *cached.words(*options), *python(OBEYS)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, cwd=cached.folder, text=True, **pipes) as process:

        def ask(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip() or process.stderr.read()

        ask.errors = process.stderr
        yield ask


@pytest.mark.parametrize("change", CHANGES)
def test_the_job_sees_its_own_change(cached, name, change):
    path = cached.folder / name
    script = f"md5sum {path}; {CHANGES[change].format(name)}; md5sum {path} || true"
    before = run("md5sum", path).stdout
    seen = cached.shell(script).stdout
    after = run("md5sum", path, status=None).stdout
    assert (seen, before != after) == (before + after, True)
    assert cached.counts["reads"] == 1


def test_an_open_descriptor_follows_the_jobs_own_write(cached, name):
    code = f"""import os, subprocess
fd = os.open("{name}", os.O_RDONLY)
os.read(fd, 1)
subprocess.run("printf 012345 >{name}", shell=True)
print(os.read(fd, 9), os.fstat(fd).st_size)"""
    assert cached.run(*python(code), cwd=cached.folder).stdout == "b'12345' 6\n"


def test_runs_share_a_file_only_while_its_ctime_is_the_same(cached, name):
    path = cached.folder / name
    with session(cached) as ask:
        assert ask(f"len(open('{name}', 'rb').read())") == str(path.stat().st_size)
        assert cached.run("md5sum", path).stdout == run("md5sum", path).stdout
        assert cached.counts["fetched_bytes"] == 0
        trees.overwrite_keeping_size_and_mtime(path)
        assert cached.run("md5sum", path).stdout == run("md5sum", path).stdout
        assert cached.counts["fetched_bytes"] == path.stat().st_size


def test_a_small_file_keeps_the_version_that_was_opened(cached):
    end = (cached.folder / "small").read_bytes()[-8:]
    with session(cached) as ask:
        fd = ask("os.open('small', os.O_RDONLY)")
        trees.overwrite_keeping_size_and_mtime(cached.folder / "small")
        assert ask(f"os.pread({fd}, 8, 20_000 - 8)") == ascii(end)


@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_a_large_file_that_changes_from_outside_fails_its_read(cached, mode):
    path = cached.folder / "large"
    os.truncate(path, 200 << 20)
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        assert ask(f"os.read({fd}, 8)") == ascii(path.read_bytes()[:8])
        before = path.stat()
        with path.open("r+b") as file:
            file.write(b"changed")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        path.chmod(mode)
        assert ask(f"os.pread({fd}, 8, 190 << 20)") == STALE
        assert "changed from outside the job" in ask.errors.readline()


@pytest.mark.parametrize("way", ["os.pread({}, 200 << 20, 0)", "mmap.mmap({}, 200 << 20, prot=1)"])
@pytest.mark.parametrize("change", HARMLESS)
def test_a_large_file_whose_times_move_is_still_read(cached, change, way):
    path = cached.folder / "large"
    os.truncate(path, 200 << 20)
    contents = path.read_bytes()
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        assert ask(f"os.read({fd}, 8)") == ascii(contents[:8])
        run("bash", "-ec", HARMLESS[change], cwd=cached.folder)
        assert ask(f"zlib.crc32({way.format(fd)})") == str(zlib.crc32(contents))
        assert ask(f"os.read({fd}, 8)") == ascii(contents[8:16])
    assert (cached.counts["reads"], cached.counts["bypasses"]) == (1, 1)


@pytest.mark.parametrize("change", HARMLESS)
def test_a_file_whose_times_move_is_not_fetched_over_and_over(cached, change):
    os.truncate(cached.folder / "large", 100 << 20)
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        ask(f"os.read({fd}, 8)")
        run("bash", "-ec", HARMLESS[change], cwd=cached.folder)
        assert ask(f"sum(len(os.read({fd}, 1 << 15)) for _ in range(3000))") == str(3000 << 15)
    assert cached.counts["fetched_bytes"] < 100 << 20


def test_an_agent_fetches_an_outdated_file_in_vain_only_once(cached):
    os.truncate(cached.folder / "large", 400 << 20)
    with session(cached) as ask:
        fds = ask("[os.open('large', os.O_RDONLY) for _ in range(90)]")
        ask(f"[os.read(fd, 8) for fd in {fds}]")
        (cached.folder / "large").touch()
        far = f"[os.pread(fd, 1 << 20, (99 - n) << 22) for n, fd in enumerate({fds})]"
        assert ask(f"sum(map(len, {far}))") == str(90 << 20)
    assert cached.counts["fetched_bytes"] < 45 << 20


@pytest.mark.parametrize("seed", range(12))
def test_a_read_fails_only_if_bytes_that_were_read_have_changed(cached, seed):
    """The cache fills up, so the reads come from it at first, and then from the real file."""
    beyond_readahead = 38_000_000
    rng, path, size = random.Random(seed), cached.folder / "large", 40_000_001
    path.write_bytes(contents := rng.randbytes(size))
    reads = [(rng.randrange(1, 3 << 19), rng.randrange(20_000_000)) for _ in range(30)]
    reads += [(99, size - 99)]
    length, offset = reads[[0, -1, rng.randrange(30), 0][seed % 4]]
    is_seen = seed % 4 < 3
    changed = offset + rng.randrange(length) if is_seen else beyond_readahead
    with session(cached, "--capacity=12M") as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        for length, offset in reads:
            got = ask(f"zlib.crc32(os.pread({fd}, {length}, {offset}))")
            assert got == str(zlib.crc32(contents[offset : offset + length]))
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), bytes([contents[changed] ^ 1]), changed)
        expected = STALE if is_seen else ascii(path.read_bytes()[beyond_readahead:][:8])
        assert ask(f"os.pread({fd}, 8, {beyond_readahead})") == expected
    assert 0 < cached.counts["read_bytes"] < sum(length for length, _ in reads)
    assert (cached.counts["reads"], cached.counts["bypasses"]) == (1, 1)


def test_a_touched_file_still_takes_real_locks(cached, name):
    with session(cached) as ask, (cached.folder / name).open() as file:
        fd = ask(f"os.open('{name}', os.O_RDONLY)")
        (cached.folder / name).touch()
        assert ask(f"fcntl.flock({fd}, fcntl.LOCK_SH)") == "None"
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_large_file_that_is_replaced_from_outside_stays_whole(cached):
    old = (cached.folder / "large").read_bytes()
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        assert ask(f"os.read({fd}, 8)") == ascii(old[:8])
        trees.write(cached.folder, {"next": bytes(len(old))})
        (cached.folder / "next").replace(cached.folder / "large")
        assert ask(f"os.pread({fd}, 8, {len(old) - 8})") == ascii(old[-8:])


def test_a_job_that_changes_thousands_of_files_still_reads_what_it_wrote(cached):
    trees.write(cached.folder, {f"many/{n}": b"old" for n in range(4200)})
    code = """from pathlib import Path
paths = list(Path("many").iterdir())
print({path.read_text() for path in paths})
[path.write_text("new") for path in paths]
print({path.read_text() for path in paths})"""
    done = cached.run(*python(code), cwd=cached.folder)
    assert done.stdout == "{'old'}\n{'new'}\n"
    assert done.stderr.count("the job changes many files") == 1
