"""What `--buffer` holds back, what it lets through, and how it fails."""

import os
import re
import time
from pathlib import Path

import pytest
import trees
from running import in_mount_namespace, on_cluster, python, refusal, run, stoker

# The folder as a reader outside the job sees it.
OUTSIDE = 'outside() { env STOKER_RESTORE_ENV=0 LD_PRELOAD= "$@"; }\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


def words(folder, *options):
    return ["run", f"--buffer={folder}", f"--local={folder.parent / 'local'}", *options, "--"]


def shell(folder, script, *options, **settings):
    return stoker(
        *words(folder, *options), "bash", "-euc", OUTSIDE + script, cwd=folder, **settings
    )


def test_a_file_appears_only_when_it_is_closed_and_the_old_one_stays_until_then(folder):
    trees.write(folder, {"last": b"old\n"})
    (folder / "last").chmod(0o640)
    done = shell(
        folder, "exec 3>last 4>new; echo fresh >&3; cat last; outside cat last; outside ls"
    )
    assert done.stdout.split() == ["fresh", "old", "last"]
    assert ((folder / "last").read_text(), (folder / "last").stat().st_mode & 0o777) == (
        "fresh\n",
        0o640,
    )
    assert sorted(trees.snapshot(folder)) == ["last", "new"]
    assert f"{folder}/last (6 B) is durable" in done.stderr


def test_a_log_holds_nothing_back_and_keeps_reaching_the_folder(folder):
    script = """exec 3>log; echo first >&3; echo weights >saved
        until outside grep -qs weights saved; do sleep 0.1; done
        until outside grep -qs first log; do sleep 0.1; done; echo second >&3
        until outside grep -qs second log; do sleep 0.1; done; echo third >&3"""
    shell(folder, script, timeout=90)
    assert (folder / "log").read_text().split() == ["first", "second", "third"]


def test_after_the_warning_a_save_is_durable_before_it_returns(folder):
    script = """trap 'head -c 50M /dev/zero >last; outside stat -c %s last; exit' USR1
        for _ in {1..30}; do sleep 1; kill -USR1 $PPID; sleep 1; done"""
    assert shell(folder, script).stdout == f"{50 << 20}\n"


@pytest.mark.parametrize("writer", ["head -c 30M /dev/zero", "dd if=/dev/zero bs=30M count=1"])
def test_a_file_that_is_larger_than_the_local_disk_is_saved(folder, writer):
    script = 'mount -t tmpfs -o size=12m tmpfs "$1"; shift; exec "$@"'
    (local := folder.with_name("local")).mkdir()
    saves = f"for n in 1 2 3; do head -c 5M /dev/zero >small-$n; done; {writer} >large"
    run(
        *in_mount_namespace(script, local, "stoker", *words(folder), "sh", "-ec", saves), cwd=folder
    )
    assert sorted(path.stat().st_size >> 20 for path in folder.iterdir()) == [5, 5, 5, 30]


def test_a_full_folder_fails_the_job_and_deletes_nothing(folder):
    job = "head -c 3M /dev/urandom >step-2; rm step-1; sleep 60"
    script = """mount -t tmpfs -o size=2m tmpfs "$1"; cd "$1"; shift; echo whole >step-1
        "$@" || echo "status $?"; ls -A"""
    done = run(
        *in_mount_namespace(
            script, folder, "stoker", *words(folder), "sh", "-c", f"exec 2>&-; {job} >&-"
        ),
        timeout=50,
    )
    assert done.stdout.splitlines() == ["status 125", "step-1"]
    (line,) = done.stderr.splitlines()
    assert "No space left on device" in line
    (place,) = re.findall(r"Undrained files are in [^:]+:(.*)\.$", line)
    assert Path(place, "1-step-2").stat().st_size == 3 << 20
    stoker("clean", folder.with_name("local"))
    assert Path(place, "1-step-2").exists()


def test_a_read_only_folder_is_refused(folder):
    script = 'mount --bind -o ro "$1" "$1"; shift; exec "$@"'
    assert "read-only" in refusal(
        *in_mount_namespace(script, folder, "stoker", *words(folder), "true"), status=125
    )


def test_the_job_may_create_and_remove_the_folder_itself(tmp_path):
    script = "mkdir run; echo a >run/a; rm -r run; mkdir -p run/in; echo b >run/in/b"
    stoker(*words(tmp_path / "run"), "sh", "-ec", script, cwd=tmp_path)
    assert list(trees.snapshot(tmp_path)) == ["run", "run/in", "run/in/b"]


def test_a_program_that_the_job_has_just_written_runs(folder):
    assert shell(folder, "mkdir bin; cp /bin/echo bin/; bin/echo ran").stdout == "ran\n"


def test_a_temporary_file_can_be_renamed_behind_the_librarys_back(folder):
    code = """import ctypes, os
os.mkdir("step-1")
fd = os.open("step-1/.tmpAbCdEf", os.O_RDWR | os.O_CREAT | os.O_EXCL)
os.write(fd, b"weights")
print(ctypes.CDLL("libc.so.6").rename(b"step-1/.tmpAbCdEf", b"step-1/model"), open("step-1/model").read())"""
    assert stoker(*words(folder), *python(code), cwd=folder).stdout == "0 weights\n"


def test_a_copy_keeps_its_time(folder):
    shell(folder, "echo a >../a; touch -d @1000 ../a; cp -p ../a a; cp -a ../a b")
    assert [path.stat().st_mtime for path in folder.iterdir()] == [1000, 1000]


def test_a_run_that_writes_elsewhere_is_told(folder):
    assert f"wrote nothing in {folder}" in shell(folder, "echo a >../a").stderr


def test_a_rename_across_the_edge_keeps_the_contents(folder):
    shell(folder, "echo a >a; mv a ../a; echo b >../b; mv ../b b; ln -s ../a out; cat out b >c")
    assert (folder / "c").read_text() == "a\nb\n"


@pytest.mark.parametrize("cached", ["..", "data"])
def test_it_works_inside_and_around_a_cached_folder(folder, cached):
    data = trees.write((folder / cached).resolve(), {"sample": b"sample"})
    done = shell(folder, f"cat {data}/sample {data}/sample >saved", f"--cache={data}")
    assert (folder / "saved").read_text() == "samplesample"
    assert re.search("served 100% of .* in 2 reads", done.stderr)
    assert "drained 1 file" in done.stderr


def test_the_drafts_of_a_dead_run_are_cleared(folder):
    dead, live = (trees.write(folder / f".stoker-buffer-{n}", {"0": b"part"}) for n in "01")
    os.utime(dead, (0, time.time() - 600))
    shell(folder, "sleep 0.3")
    assert (dead.exists(), live.exists()) == (False, True)


def test_without_a_local_disk_the_job_writes_straight_to_the_folder(folder):
    script = """mount -t tmpfs tmpfs /tmp; exec env -u TMPDIR "$@" """
    job = [
        "stoker",
        "run",
        f"--buffer={folder}",
        "--",
        "sh",
        "-c",
        "echo a >a; printenv LD_PRELOAD; :",
    ]
    done = run(*in_mount_namespace(script, *job), cwd=folder)
    assert (done.stdout, (folder / "a").read_text()) == ("", "a\n")
    assert "--local /dev/shm" in done.stderr


LOCKER = """import fcntl, os, sys, time
try:
    os.close(os.open("only", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    print("created")
except FileExistsError:
    pass
lock = open("lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("locked", flush=True)
    while not os.path.exists("refused"):
        time.sleep(0.05)
except BlockingIOError:
    open("refused", "w").close()
"""


def test_locks_and_exclusive_creation_exclude_other_nodes(folder):
    trees.write(folder, {"lock": b"an earlier owner"})
    buffer = ["stoker", "run", "--buffer=.", "--local=$LOCAL_SCRATCH", "--"]
    job = ["salloc", "-Q", "-N2", *buffer, "srun", *python(LOCKER)]
    assert sorted(on_cluster(2, *job, cwd=folder, timeout=90).stdout.split()) == [
        "created",
        "locked",
    ]
