"""A cached file follows the job's own changes at once, and survives those from outside."""

import fcntl
import os
import subprocess
import time
import zlib
from contextlib import contextmanager

import pytest
import trees
from running import compile_client, python, run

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
STATIC_WRITER = """#include <stdio.h>
int main(int count, char **words) { return fputs("new", fopen(words[count - 1], "r+")) < 0; }"""
# Answers each line of its input by running it as Python.
OBEYS = """import fcntl, mmap, os, sys, zlib
for line in sys.stdin:
    try:
        print(ascii(eval(line)), flush=True)
    except OSError as error:
        print(error.strerror, flush=True)"""


@contextmanager
def session(cached, *options):
    """A run that stays open, so that the test can act from outside it."""
    words = ["stoker", *cached.words(*options), *python(OBEYS)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, cwd=cached.folder, text=True, **pipes) as process:

        def ask(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip() or process.stderr.read()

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


@pytest.mark.parametrize("access", ["ACCESS_READ", "ACCESS_COPY"])
@pytest.mark.parametrize("writer", ["write()", "os.fork() or os._exit(write()); os.wait()"])
def test_a_mapping_follows_the_jobs_own_write(cached, name, access, writer):
    code = f"""import mmap, os
def write():
    return os.pwrite(os.open("{name}", os.O_WRONLY), b"new", 8192)
with open("{name}") as file:
    view = mmap.mmap(file.fileno(), 0, access=mmap.{access})
is_private = mmap.{access} == mmap.ACCESS_COPY
if is_private:
    view[:3] = b"own"
view[8192]
{writer}
print(view[8192:8195], view[:3] == b"own" or not is_private)"""
    assert cached.run(*python(code), cwd=cached.folder).stdout == "b'new' True\n"


def test_a_mapping_follows_a_write_from_outside(cached, name, monkeypatch):
    monkeypatch.setenv("STOKER_RECHECK_MS", "300")
    with session(cached) as ask:
        ask(f"(view := mmap.mmap(os.open('{name}', 0), 0, prot=mmap.PROT_READ))[0]")
        trees.overwrite_keeping_size_and_mtime(cached.folder / name)
        expected, deadline = zlib.crc32((cached.folder / name).read_bytes()), time.monotonic() + 60
        while ask("zlib.crc32(view)") != str(expected):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_the_job_sees_what_its_static_program_wrote(cached, name, tmp_path):
    source = tmp_path / "writer.c"
    source.write_text(STATIC_WRITER)
    writer = compile_client(source, tmp_path, "-static")
    script = f"head -c3 {name} >/dev/null; {writer} {name}; head -c3 {name}"
    assert cached.shell(script).stdout == "new"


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
def test_a_large_file_that_changes_from_outside_reads_on_from_the_real_one(cached, mode):
    path = cached.folder / "large"
    os.truncate(path, 200 << 20)
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        assert ask(f"os.read({fd}, 8)") == ascii(path.read_bytes()[:8])
        before = path.stat()
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"changed!", 190 << 20)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        path.chmod(mode)
        assert ask(f"os.pread({fd}, 8, 190 << 20)") == "b'changed!'"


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


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_files_beside_a_lock_are_read_as_they_are_now(cached, name, lock):
    """As LMDB maps its data, and as `filelock` guards a counter."""
    with session(cached) as ask:
        ask(f"(view := mmap.mmap(os.open('{name}', 0), 0, prot=mmap.PROT_READ))[0]")
        ask(f"fcntl.{lock}(os.open('guard', os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)")
        trees.overwrite_keeping_size_and_mtime(cached.folder / name)
        now = zlib.crc32((cached.folder / name).read_bytes())
        assert ask(f"zlib.crc32(view), zlib.crc32(open('{name}', 'rb').read())") == str((now, now))


def test_relative_paths_follow_a_working_directory_that_is_renamed(cached):
    script = "cat small >../old; mv ../data ../moved; mkdir ../data; echo new >../data/small; cmp - ../old <small"
    cached.shell("read -r _ <small || true; " + script)


def test_a_folder_that_was_renamed_from_outside_never_seems_empty(cached):
    trees.write(cached.folder, {"folder/file": b""})
    with session(cached) as ask:
        ask("os.stat('folder')")
        (cached.folder / "folder").rename(cached.folder / "moved")
        assert ask("os.listdir('folder')") == "No such file or directory"


def test_a_descriptor_can_be_sent_over_a_socket(cached, name):
    code = f"""import os, socket, zlib
ours, theirs = socket.socketpair()
socket.send_fds(ours, [b"."], [os.open("{name}", os.O_RDONLY)])
print(zlib.crc32(open(socket.recv_fds(theirs, 1, 1)[1][0], "rb").read()))"""
    expected = zlib.crc32((cached.folder / name).read_bytes())
    assert cached.run(*python(code), cwd=cached.folder).stdout == f"{expected}\n"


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
    assert done.stderr.count("many files of a dataset are changing") == 1
