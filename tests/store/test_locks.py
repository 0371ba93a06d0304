"""With --writes, packed files can be locked as real ones can, and still never change."""

import sqlite3
import sys

import pytest
import trees
from running import MOUNT, python, run, stoker

FILES = {"cache/table.lock": b"", "cache/stale.lock": b"4242\n", "cache/table": b"0123456789"}

# Prints, for each pair of locks, whether a second process gets one while the first holds the other.
CONTENDERS = """import fcntl, itertools, os, sys
LOCKS = {
    "flock": lambda fd: fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB),
    "shared flock": lambda fd: fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB),
    "head": lambda fd: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 2),
    "shared": lambda fd: fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB),
    "from the end": lambda fd: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0, os.SEEK_END),
    "lockf": lambda fd: (os.lseek(fd, 5, 0), os.lockf(fd, os.F_TLOCK, 0)),
    "test": lambda fd: os.lockf(fd, os.F_TEST, 0),
}
def attempt(path, flags, lock):
    fd = os.open(path, flags)
    try:
        LOCKS[lock](fd)
    except OSError as error:
        return fd, error.errno
    return fd, 0
def in_child(*arguments):
    os.fork() or os._exit(attempt(*arguments)[1])
    return os.wait()[1] >> 8
for name, flags in itertools.product(["table.lock", "table"], [os.O_RDWR, os.O_WRONLY, 0]):
    path = f"{sys.argv[1]}/cache/{name}"
    for first, second in itertools.product(LOCKS, repeat=2):
        fd, outcome = attempt(path, flags, first)
        while_held = in_child(path, flags, second)
        os.close(fd)
        print(name, flags, first, second, outcome, while_held, in_child(path, flags, second))"""


@pytest.fixture
def dataset(tmp_path):
    tree = trees.write(tmp_path / "data", FILES)
    with sqlite3.connect(tree / "labels.db") as database:
        database.execute("create table labels as select 7")
    return tree


@pytest.fixture(params=["snapshot", "checked"])
def mount_point(request, dataset):
    return MOUNT if request.param == "snapshot" else dataset


@pytest.fixture
def writes(tmp_path):
    return f"--writes={tmp_path / 'writes'}"


def test_locks_conflict_as_on_real_files(dataset, pack, writes, mount_point):
    real = run(*python(CONTENDERS, dataset)).stdout.splitlines()
    done = stoker("run", f"--mount={pack}:{mount_point}", writes, *python(CONTENDERS, mount_point))
    assert "table 2 flock flock 0 11 0" in real
    assert done.stdout.splitlines() == real


@pytest.mark.parametrize("name", ["table.lock", "stale.lock"])
def test_a_shell_holds_a_lock_through_a_descriptor(served, writes, name):
    script = f"""lock=$M/cache/{name}
        try() {{ flock -n $lock echo free || echo busy; }}
        exec 9> $lock; flock 9; try; exec 9>&-; try
        flock --no-fork $lock flock -n $lock true || echo busy"""
    assert served(script, writes).stdout.split() == ["busy", "free", "busy"]


def test_a_lock_excludes_another_run(pack, writes):
    outer = [f"--mount={pack}:{MOUNT}", writes, "flock", f"{MOUNT}/cache/table"]
    inner = [f"--mount={pack}:/stoker-test/other", writes, "flock", "-n", "-E7"]
    stoker(
        "run", *outer, "stoker", "run", *inner, "/stoker-test/other/cache/table", "true", status=7
    )


def test_a_lock_in_a_checked_mount_excludes_a_job_without_stoker(dataset, pack):
    mounted = ["stoker", "run", f"--mount={pack}", "flock", "-n", "-E7"]
    run("flock", dataset / "cache/table", *mounted, dataset / "cache/table", "true", status=7)


def test_a_record_lock_outlasts_another_open_of_its_file(dataset, pack):
    """SQLite opens a database many times, and keeps every descriptor so as not to lose its locks."""
    code = f"""import fcntl, os, subprocess, sys
early, locked = open("table"), open("table")
fcntl.lockf(locked, fcntl.LOCK_SH)
late = open("table")
take = "import fcntl; fcntl.lockf(open('table', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
print(subprocess.run(["{sys.executable}", "-c", take], env={{"STOKER_RESTORE_ENV": "0"}}).returncode)"""
    assert stoker("run", f"--mount={pack}", *python(code), cwd=dataset / "cache").stdout == "1\n"


def test_a_file_that_is_open_for_writing_still_never_changes(served, writes):
    changes = ["echo x > table", "echo x >> table", "echo x > table.lock", "/bin/echo x 1<> table"]
    changes += ["cp table table.lock", "tee -a table <<< x", "truncate -s 1 table"]
    changes += [f"""{sys.executable} -c 'open("table", "r+b", 0).write(b"x")'"""]
    script = "".join(f"({change}) > /dev/null && exit 1\n" for change in changes)
    done = served(f"cd $M/cache; {script} cat table table.lock 0<> table -; ls -A ..", writes)
    assert done.stdout.split() == ["01234567890123456789cache", "labels.db"]
    assert "came with cannot change" in done.stderr


def test_without_a_folder_for_writes_a_lock_file_stays_read_only(served):
    assert "Read-only file system" in served("exec 9> $M/cache/table.lock", status=1).stderr


def test_sqlite_still_falls_back_to_reading(pack, writes, mount_point):
    code = f"""import sqlite3
database = sqlite3.connect("{mount_point}/labels.db")
try:
    database.execute("insert into labels values (8)")
except sqlite3.OperationalError as error:
    print(error, database.execute("select * from labels").fetchall())"""
    done = stoker("run", f"--mount={pack}:{mount_point}", writes, *python(code))
    assert done.stdout == "attempt to write a readonly database [(7,)]\n"
