"""`stoker drain`."""

import io
import itertools
import json
import os
import random
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
from running import in_mount_namespace, refusal, run, stoker

from stoker.resume.drain.drainer import Drain


@pytest.fixture
def local(tmp_path):
    (tmp_path / "lo cal").mkdir()
    return tmp_path / "lo cal"


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def drain(local, shared):
    def call(*options, job="1", restarts=0):
        env = {"SLURM_JOB_ID": job, "SLURM_RESTART_COUNT": restarts}
        done = stoker("drain", local, shared, "--settle=0", "--json", *options, env=env)
        return json.loads(done.stdout) | {"said": done.stderr}

    return call


def visible(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and ".stoker-drain" not in str(p))
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_files_folders_and_links_arrive_targets_first_and_come_back(local, shared, drain):
    (local / "latest").symlink_to(local / "step-1")
    time.sleep(0.02)
    (local / "step-1").mkdir()
    (local / "step-1/shard").write_text("one")
    assert drain()["drained"] == ["step-1", "latest"]
    assert drain()["drained"] == []
    shutil.rmtree(local)
    assert drain("--restore", restarts=1)["restored"] == ["latest", "step-1"]
    assert (local / "latest").resolve() == local / "step-1"
    assert (local / "latest/shard").read_text() == "one"


def test_a_restored_file_is_replaced_and_its_last_version_is_at_hand(local, shared, drain):
    shared.mkdir()
    (shared / "last.pt").write_text("one")
    drain("--restore")
    for text in ("two", "six"):
        (local / "last.pt").write_text(text)
        assert drain("--restore")["kept"] == []
        assert visible(shared) == {"last.pt": text}
    assert (shared / ".stoker-drain/previous/last.pt").read_text() == "two"


@pytest.mark.parametrize("is_same_node", [True, False])
def test_without_restore_an_earlier_runs_file_survives(local, shared, drain, is_same_node):
    (local / "last.pt").write_text("a week")
    drain()
    if not is_same_node:
        shutil.rmtree(local)
        local.mkdir()
    (local / "last.pt").write_text("a minute")
    done = drain(restarts=1)
    (kept,) = map(Path, done["kept"])
    assert visible(shared) == {"last.pt": "a minute", kept.name: "a week"}
    assert f"is kept as {kept.name}" in done["said"]


def test_what_a_dead_job_left_neither_wins_nor_is_lost(local, shared, drain):
    for name in ("stale", "torn"):
        (local / name).write_text("old")
    drain()
    (local / "torn").write_text("ha")
    (shared / "stale").write_text("newer")
    drain("--restore", job="2")
    assert sorted(visible(shared).values()) == ["ha", "newer", "old"]
    assert visible(local) == visible(shared)
    assert visible(local)["torn"] == "old"


def test_a_growing_folder_copies_only_what_changed(local, shared, drain):
    (local / "run").mkdir()
    (local / "run/1").write_text("one")
    drain()
    inode = (shared / "run/1").stat().st_ino
    (local / "run/2").write_text("two")
    drain()
    assert visible(shared) == {"run/1": "one", "run/2": "two"}
    assert (shared / "run/1").stat().st_ino == inode


def test_an_open_file_is_waited_for_even_if_it_is_then_renamed(local, shared):
    (local / "other").write_text("done")
    with (local / "last.tmp").open("w") as file:
        file.write("first half")
        file.flush()
        waiting = subprocess.Popen(["stoker", "drain", local, shared, "--settle=0.1"])
        until((shared / "other").exists)
        assert (waiting.poll(), visible(shared)) == (None, {"other": "done"})
        file.write(", second half")
        (local / "last.tmp").rename(local / "last.pt")
    assert waiting.wait(60) == 0
    assert visible(shared) == {"other": "done", "last.pt": "first half, second half"}


def test_a_timeout_names_the_unfinished_entry(local, shared):
    with (local / "log").open("w"):
        said = refusal("stoker", "drain", local, shared, "--settle=0", "--timeout=0")
    assert "log is open for writing" in said


def test_a_watcher_drains_as_it_goes_and_once_more_at_sigterm(local, shared):
    with subprocess.Popen(["stoker", "drain", local, shared, "--watch", "--settle=0.1"]) as watcher:
        try:
            (local / "a").write_text("a")
            until((shared / "a").exists)
            (local / "b").write_text("b")
        finally:
            watcher.terminate()
    assert (watcher.returncode, visible(shared)) == (0, {"a": "a", "b": "b"})


def test_a_torn_zip_never_replaces_a_whole_one(local, shared, drain):
    with zipfile.ZipFile(local / "last.pt", "w") as archive:
        archive.writestr("weights", "x" * 1000)
    drain()
    (local / "last.pt").write_bytes((local / "last.pt").read_bytes()[:500])
    assert "zip file with no end" in refusal("stoker", "drain", local, shared, "--settle=0")
    assert zipfile.is_zipfile(shared / "last.pt")


def test_a_pausing_writer_leaves_the_last_whole_version(local, shared, drain):
    (local / "last").mkdir()
    previous = shared / ".stoker-drain/previous/last"
    for shard in "abc":
        (local / "last" / shard).write_text("0")
    drain()
    for step, shard in itertools.product("123", "abc"):
        (local / "last" / shard).write_text(step)
        with (local / "last/log").open("a") as log:
            log.write("a line\n")
        drain()
        assert {(previous / name).read_text() for name in "abc"} == {str(int(step) - 1)}


def test_a_restore_keeps_times_and_order(local, shared, drain):
    names = ["step-900", "step-1000", "step-1100"]
    for seconds, name in enumerate(names):
        (local / name).mkdir()
        os.utime(local / name, (seconds, seconds))
    drain()
    shutil.rmtree(local)
    assert drain("--restore", job="2")["restored"] == names
    found = [(local / name).stat() for name in names]
    assert [status.st_mtime for status in found] == [0, 1, 2]
    assert found[0].st_ctime_ns < found[1].st_ctime_ns < found[2].st_ctime_ns


@pytest.mark.parametrize(("end", "is_whole"), [(b"", True), (b"tail", True), (b"PK\3\4x", False)])
def test_joined_archives_are_whole_unless_the_last_is_cut(local, shared, end, is_whole):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("tensor", "x" * 1000)
    (local / "shard").write_bytes(buffer.getvalue() * 3 + end)
    stoker("drain", local, shared, "--settle=0", status=0 if is_whole else 1)
    assert (shared / "shard").exists() == is_whole


def test_what_a_dead_drain_left_is_cleared(local, shared, drain, monkeypatch):
    left = shared / ".stoker-drain/0123456789abcdef/copying"
    left.mkdir(parents=True)
    (local / "a").write_text("a")
    drain()
    assert left.exists()
    (local / "b").write_text("b")
    later = time.time() + 300
    monkeypatch.setattr(time, "time", lambda: later)
    Drain(local, shared, settle_s=0).finish()
    assert not left.exists()


@pytest.mark.parametrize(("options", "cause"), [("size=64k", "No space"), ("ro", "Read-only")])
def test_a_shared_tier_that_refuses_is_named(local, shared, options, cause):
    (local / "last.pt").write_bytes(bytes(200_000))
    shared.mkdir()
    script = f'mount -t tmpfs -o {options} tmpfs "$2"; stoker drain "$@" || echo $?; ls -A "$2"'
    done = run(*in_mount_namespace(script, local, shared, "--settle=0", "--retry=0.1"))
    assert done.stdout == "1\n"
    assert cause in done.stderr.splitlines()[-1]
    assert f"local copy is kept in {local}" in done.stderr
    assert (local / "last.pt").stat().st_size == 200_000


def test_a_ledger_of_format_1_opens_and_a_newer_one_is_refused(local, shared, drain):
    shared.mkdir()
    for folder, text in ((local, "new"), (shared, "old")):
        (folder / "last.pt").write_text(text)
    os.utime(shared / "last.pt", ns=(5, 5))
    signature = {"local": {".": [32768, 3, 5, 1, 1]}, "shared": {".": [32768, 3, 5]}}
    entries = {"last.pt": {"job": "1.0", **signature}}
    ledger = local / ".stoker-drain.json"
    ledger.write_text(json.dumps({"format_version": 1, "shared": str(shared), "entries": entries}))
    drain()
    assert visible(shared) == {"last.pt": "new"}
    ledger.write_text('{"format_version": 2}')
    assert "Upgrade Stoker" in refusal("stoker", "drain", local, shared)


def test_bad_folders_are_refused(local, shared):
    assert "overlap" in refusal("stoker", "drain", local, local / "inside")
    assert "does not exist" in refusal("stoker", "drain", local.with_name("typo"), shared)


@pytest.mark.parametrize("kills", [4, pytest.param(60, marks=pytest.mark.long)])
def test_a_killed_drain_leaves_a_folder_whole(local, shared, kills):
    (local / "model").mkdir()
    for version, rng in enumerate(map(random.Random, range(kills))):
        for shard in range(20):
            (local / f"model/{shard}").write_text(str(version) * 1000)
        with subprocess.Popen(["stoker", "drain", local, shared, "--settle=0"]) as victim:
            while victim.poll() is None and not any(shared.glob(".stoker-drain/*/copying")):
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.06))
            victim.kill()
        elsewhere = local.with_name(f"node{version}")
        stoker("drain", elsewhere, shared, "--restore")
        restored = visible(elsewhere)
        assert (len(restored), len(set(restored.values()))) in [(20, 1), *[(0, 0)] * (not version)]
        Drain(local, shared, settle_s=0).finish()
        assert visible(shared / "model") == visible(local / "model")
