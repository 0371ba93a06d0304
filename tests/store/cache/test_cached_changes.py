"""A cached file is never stale, and never mixes two versions."""

import os
import subprocess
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
# Answers each line of its input by running it as Python.
OBEYS = "import os, sys\nfor line in sys.stdin: print(ascii(eval(line)), flush=True)"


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


def test_a_large_file_that_changes_from_outside_fails_its_read(cached):
    path = cached.folder / "large"
    os.truncate(path, 200 << 20)
    with session(cached) as ask:
        fd = ask("os.open('large', os.O_RDONLY)")
        assert ask(f"os.read({fd}, 8)") == ascii(path.read_bytes()[:8])
        with path.open("r+b") as file:
            file.write(b"changed")
        said = ask(f"os.pread({fd}, 8, 190 << 20)")
    assert "changed from outside the job" in said
    assert "Stale file handle" in said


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
