"""`stoker drain` beside other nodes, jobs and users."""

import contextlib
import os
import random
import shutil
import signal
import struct
import subprocess
import time

import pytest
from running import in_mount_namespace, on_cluster, refusal, require, run, stoker


@pytest.fixture(autouse=True)
def _in_a_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "1")


@pytest.fixture
def save(tmp_path):
    def call(node, **files):
        (tmp_path / node / "last").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / node / "last" / name).write_text(text)

    return call


def drain(node, *options, job="1"):
    return stoker("drain", node, "shared", "--settle=0", *options, env={"SLURM_JOB_ID": job})


@contextlib.contextmanager
def started(node, *options):
    with subprocess.Popen(["stoker", "drain", node, "shared", "--settle=0", *options]) as process:
        try:
            yield process
        finally:
            process.kill()


def await_path(folder, pattern):
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(FileNotFoundError):
            if any(folder.glob(pattern)):
                return
        assert time.monotonic() < deadline
        time.sleep(0.001)


def held_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_parts_of_two_nodes_make_one_folder_through_saves_and_a_restore(save, tmp_path):
    for job, steps in (("1", "12"), ("2", "34")):
        for node in "ab":
            shutil.rmtree(node, ignore_errors=True)
            drain(node, "--restore", job=job)
        for step in steps:
            for node in "ab":
                save(node, **{node: step, "config": "same"})
                drain(node, job=job)
            assert held_in(tmp_path / "shared/last") == {"a": step, "b": step, "config": "same"}
    assert not any(tmp_path.glob("shared/*.kept-*"))


def test_a_node_removes_only_its_own_files_and_overrules_none_for_good(save, tmp_path):
    save("a", old="a", log="from a")
    drain("a")
    save("b", b="b", log="from b")
    assert "another node wrote the same files" in drain("b").stderr
    (kept,) = tmp_path.glob("shared/last.kept-*")
    assert held_in(kept) == {"old": "a", "log": "from a"}
    (tmp_path / "a/last/old").rename(tmp_path / "a/last/new")
    drain("a")
    assert held_in(tmp_path / "shared/last") == {"new": "a", "b": "b", "log": "from b"}


def test_another_jobs_folder_is_not_mixed_in(save, tmp_path):
    for node in "ab":
        save(node, **{node: node})
        drain(node, job=node)
    assert held_in(tmp_path / "shared/last") == {"b": "b"}


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_folder_waits_for_a_node_that_is_still_writing(save, tmp_path, is_lost):
    save("a", a="a")
    save("b")
    with (tmp_path / "b/last/b").open("w") as shard, started("b") as slow:
        await_path(tmp_path, "shared/.stoker-drain/parts/*/last")
        with started("a") as quick:
            await_path(tmp_path, "shared/.stoker-drain/gathering/*/last")
            drain(tmp_path / "other", "--restore", job="2")
            assert (quick.poll(), (tmp_path / "shared/last").exists()) == (None, False)
            if is_lost:
                slow.kill()
            else:
                shard.close()
            assert (quick.wait(60), slow.wait(60)) == ((1, -9) if is_lost else (0, 0))
    if is_lost:
        assert "last lacks its part from" in refusal("stoker", "drain", "a", "shared", "--settle=0")
        drain("other", job="2")
        assert not any(
            path.name == "last" and path.is_dir() for path in tmp_path.glob("shared/**/*")
        )
    else:
        assert held_in(tmp_path / "shared/last") == {"a": "a", "b": ""}


def test_watchers_on_several_nodes_end_with_every_newest_part(save, tmp_path):
    rng, newest = random.Random(0), {}
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(started(node, "--watch")) for node in "abcd"]
        for node in "abcd":
            await_path(tmp_path, node)
        for step in range(40):
            newest[node := rng.choice("abcd")] = str(step)
            save(node, **{node: str(step)})
            time.sleep(rng.uniform(0, 0.1))
        for watcher in watchers:
            watcher.terminate()
        assert [watcher.wait(60) for watcher in watchers] == [0] * 4
    assert held_in(tmp_path / "shared/last") == newest
    assert not any(tmp_path.glob("shared/*.kept-*"))


@pytest.mark.parametrize("fate", ["stalled", "killed", "killed on another node"])
def test_a_copy_is_cleared_once_its_drain_is_dead(save, tmp_path, fate):
    save("a", **{str(number): "x" for number in range(1500)})
    (tmp_path / "b").mkdir()
    copies = "shared/.stoker-drain/*/copying/last/*"
    with started("a") as first:
        await_path(tmp_path, copies)
        first.send_signal(signal.SIGSTOP)
        (lease,) = tmp_path.glob("shared/.stoker-drain/*/*.lease")
        if fate != "stalled":
            first.kill()
            first.wait()
        if fate == "killed on another node":
            lease = lease.rename(lease.with_name("job.elsewhere.lease"))
            os.utime(lease, (time.time() + 60,) * 2)
            drain("b", job="2")
            assert any(tmp_path.glob(copies))
        if fate != "killed":
            os.utime(lease, (time.time() - 25,) * 2)
        drain("b", job="2")
        assert any(tmp_path.glob(copies)) == (fate == "stalled")
        first.send_signal(signal.SIGCONT)
        assert first.wait(120) == (0 if fate == "stalled" else -9)


def test_a_drain_starts_though_a_killed_copy_fills_the_quota(save):
    save("a", weights="x" * 600_000)
    script = """mkdir shared; mount -t tmpfs -o size=1m tmpfs shared
        left=shared/.stoker-drain/0123456789abcdef; mkdir -p $left/copying
        touch -d '1 minute ago' $left/job.elsewhere.lease
        cat /dev/zero >$left/copying/last || stoker drain a shared --settle=0 --retry=0.1
        cmp a/last/weights shared/last/weights"""
    run(*in_mount_namespace(script))


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o1777, 0o1777)])
def test_the_local_folder_is_private_unless_it_is_for_all(tmp_path, before, after):
    if before:
        (tmp_path / "a").mkdir()
        (tmp_path / "a").chmod(before)
    drain("a", "--restore")
    assert (tmp_path / "a").stat().st_mode & 0o7777 == after


@pytest.mark.parametrize(
    ("umask", "has_acl", "is_restored"),
    [(0o022, False, False), (0o077, False, True), (0o022, True, False), (0o077, True, True)],
)
def test_shared_gets_the_modes_of_a_direct_save(tmp_path, umask, has_acl, is_restored):
    for folder in (tmp_path / "shared", tmp_path / "direct"):
        folder.mkdir()
        folder.chmod(0o2775)
        if has_acl:
            # The owner and the group may do all, and others nothing.
            entries = [
                struct.pack("<HHi", *each, -1) for each in ((1, 7), (4, 7), (16, 7), (32, 0))
            ]
            with contextlib.suppress(OSError):
                os.setxattr(folder, "system.posix_acl_default", b"\2\0\0\0" + b"".join(entries))
            require(os.listxattr(folder), "This file system has no ACLs.")
    script = """if "$1"; then stoker drain a shared --restore; fi
        for out in a direct; do (mkdir -p $out/last/secret; cd $out/last; touch usual key open
            chmod 700 secret; chmod 600 key; chmod 666 open); done
        stoker drain a shared --settle=0"""
    run("sh", "-ec", script, "sh", str(is_restored).lower(), umask=umask)
    direct, drained = (
        {path.name: oct(path.stat().st_mode) for path in tmp_path.glob(f"{name}/last/*")}
        | {"last": oct((tmp_path / name / "last").stat().st_mode)}
        for name in ("direct", "shared")
    )
    assert (len(drained), drained) == (5, direct)


@pytest.mark.long
def test_nodes_that_drain_at_once_on_a_network_file_system_lose_no_part(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID")
    node = """mkdir -p "$LOCAL_SCRATCH/out/last"; cd "$LOCAL_SCRATCH/out"
        echo "$1" >"last/$SLURM_NODEID"
        stoker drain . "$SHARED_FS/run" --settle=0 >/dev/null"""
    job = """for step in $(seq 10); do
            srun sh -ec "$1" sh "$step"; sleep 1.5; cat "$SHARED_FS"/run/*/*
        done
        srun sh -c 'rm -r "$LOCAL_SCRATCH/out"'"""
    words = ["salloc", "--nodes=4", "sh", "-ec", job, "sh", node]
    said = on_cluster(4, *words, shared_fs=True, strict=False, timeout=300).stdout
    assert said.split() == [str(step) for step in range(1, 11) for _ in range(4)]
