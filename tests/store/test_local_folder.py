"""What runs do with a node's local folder: find it, share it, and do without it."""

import json
import random
import subprocess

import pytest
import trees
from running import MOUNT, in_mount_namespace, python, run, stoker

RUNS = 4
DATA_BYTES = 8_000_000


@pytest.fixture
def packs(tmp_path):
    """Two packs of different files."""
    for name in "ab":
        rng = random.Random(name)
        files = {str(n): rng.randbytes(DATA_BYTES // 80) for n in range(80)}
        source = trees.write(tmp_path / f"{name}.data", files)
        stoker("pack", source, "-o", tmp_path / name, "--partition-size=1M")
    return tmp_path


def on_small_disk(folder, size, script):
    """Runs a shell script in `folder`, whose `disk` is a file system of `size`."""
    (folder / "disk").mkdir()
    words = in_mount_namespace(f"mount -t tmpfs -o size={size} none disk\n{script}")
    return run(*words, cwd=folder, env={"M": MOUNT})


def node_of(stats):
    return json.loads(stats.read_text())["nodes"][0]


def test_concurrent_runs_share_one_copy_which_outlives_the_first(packs):
    def start(number):
        options = [f"--mount=a:{MOUNT}", "--local=local", f"--stats={number}"]
        script = f"cat {MOUNT}/* | wc -c; read _; cat {MOUNT}/* | wc -c"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(["stoker", "run", *options, "sh", "-c", script], cwd=packs, **pipes)

    runs = [start(number) for number in range(RUNS)]
    assert [int(each.stdout.readline()) for each in runs] == [DATA_BYTES] * RUNS
    held_bytes = int(run("du", "-sB1", packs / "local").stdout.split()[0])
    assert [int(each.communicate("\n")[0]) for each in runs] == [DATA_BYTES] * RUNS
    assert DATA_BYTES < held_bytes < 1.2 * DATA_BYTES
    assert sum(node_of(packs / str(n))["shared_bytes"] for n in range(RUNS)) < 1.2 * DATA_BYTES
    assert not list(packs.glob("local/*"))


def test_runs_of_different_packs_share_one_budget(packs):
    script = """staged='stoker run --local disk --stage-first'
        $staged --mount a:/a -- $staged --mount b:/b --stats inner -- sh -ec '
            cat /a/* /b/* | wc -c; head -c 2000000 /dev/zero >disk/own'"""
    done = on_small_disk(packs, "14m", script)
    assert int(done.stdout) == 2 * DATA_BYTES
    assert 0 < node_of(packs / "inner")["staged_bytes"] < DATA_BYTES / 2
    assert "what your other runs leave in" in done.stderr


def test_a_full_disk_does_not_stop_a_job(packs):
    script = """! cat /dev/zero >disk/filler 2>/dev/null
        stoker run --mount "a:$M" --local disk -- sh -c 'cat "$M"/* | wc -c'"""
    done = on_small_disk(packs, "1m", script)
    assert int(done.stdout) == DATA_BYTES
    assert "disk is full" in done.stderr


def test_auto_prefers_the_jobs_own_folder_and_never_takes_memory(packs):
    (packs / "job").mkdir()
    script = """export LOCAL_SCRATCH=$PWD/job SLURM_TMPDIR=$PWD/disk
        stoker run --mount "a:$M" --local auto --stage-first -- sh -c 'ls disk job/*/*.part'"""
    listed = on_small_disk(packs, "100m", script).stdout
    assert ".part" in listed
    assert listed.endswith("disk:\n")


def test_auto_is_one_folder_for_runs_checkpoints_and_profiles(packs):
    (packs / "job").mkdir()
    save = (
        "import stoker.checkpoint as c, os; kept = c.Checkpoints('run'); print(*os.listdir('job'))"
    )
    words = [
        "run",
        f"--mount=a:{MOUNT}",
        "--local=auto",
        "stoker",
        "profile",
        "--out=profile",
        "--",
    ]
    listed = stoker(*words, *python(save), cwd=packs, env={"LSCRATCH": packs / "job"}).stdout
    for start in ("stoker-staged-", "stoker-checkpoints-", "stoker-profile-"):
        assert start in listed


def test_auto_steps_aside_on_a_node_without_a_disk(packs):
    script = """mount -t tmpfs none /tmp; unset TMPDIR
        stoker run --mount "a:$M" --local auto --stats stats -- sh -c 'cat "$M"/* | wc -c'"""
    done = on_small_disk(packs, "1m", script)
    assert (int(done.stdout), node_of(packs / "stats")["staged_bytes"]) == (DATA_BYTES, 0)
    assert "--local /dev/shm" in done.stderr
