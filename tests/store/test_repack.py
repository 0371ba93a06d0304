"""Packing into an existing pack, and noticing that one is out of date."""

import os
import random
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import trees
from running import MOUNT, refusal, run, stoker, stoker_json

from stoker.store import packs


def partitions(pack):
    return {path.name: path.stat().st_size for path in pack.glob("*.part")}


def stale(pack, source):
    return {(it.change, it.path) for it in packs.differences(pack, source, is_quick=True)}


def test_new_files_in_every_class_are_all_that_is_written(tmp_path):
    data, pack = trees.class_folders(tmp_path / "data", 10, 100), tmp_path / "pack"
    first = stoker_json("pack", data, "-o", pack, "--partition-size=1M")
    old = partitions(pack)
    trees.write(data, {f"train/c{c:03}/00.jpg": os.urandom(8000) for c in range(10)})
    second = stoker_json("pack", data, "-o", pack, "--partition-size=1M", "--prune")
    assert (first["new_bytes"], second["new_bytes"]) == (8_000_000, 80_000)
    assert old.items() < partitions(pack).items()
    assert sum(partitions(pack).values()) == 8_080_000
    stoker("verify", pack, "--source", data)


def bytes_moved():
    """What the kernel has counted for this process and its finished children: read, and written."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"]), int(counts["wchar"])


def test_after_1_percent_of_new_files_a_repack_writes_under_3_percent(tmp_path):
    data, pack = trees.class_folders(tmp_path / "data", 20, 100, size=12_000), tmp_path / "pack"
    time.sleep(0.05)  # A ctime within the clock's last tick is not trusted.
    stored = packs.pack([data], pack, loss_remedy=None).stored_bytes
    trees.write(data, {f"train/c{c:03}/00.jpg": os.urandom(12_000) for c in range(20)})
    before = bytes_moved()
    new_bytes = packs.pack([data], pack, loss_remedy=None).new_bytes
    read, written = (after - first for after, first in zip(bytes_moved(), before, strict=True))
    assert 20 * 12_000 == new_bytes < written <= 0.03 * stored
    # It reads the old index, the new one, and the new files twice: once to choose their codec.
    assert read <= 0.05 * stored


def test_a_rebuild_replaces_no_file_that_a_job_may_have_open(dataset, pack):
    """On NFS, that job's next read would fail."""
    inodes = {path: path.stat().st_ino for path in pack.glob("*.part")}
    stoker("pack", dataset, "-o", pack, "--rebuild")
    assert {path: path.stat().st_ino for path in pack.glob("*.part")} == inodes


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can pack a file that it may not read")
def test_a_repack_opens_no_unchanged_file(dataset, pack):
    (dataset / "hello.txt").chmod(0)
    first = stoker_json("pack", dataset, "-o", pack)
    words = ["setpriv", "--bounding-set=-all", "stoker", "pack", dataset, "-o", pack]
    assert "wrote 0 B" in run(*words).stdout
    assert "Permission denied" in refusal(*words, "--rebuild")
    assert stoker_json("info", pack)["id"] == first["id"]


def test_a_change_that_keeps_size_and_mtime_is_packed(dataset, pack):
    old = stoker_json("info", pack)["id"]
    trees.overwrite_keeping_size_and_mtime(dataset / "hello.txt")
    new = stoker_json("pack", dataset, "-o", pack)
    assert (new["new_bytes"], new["id"] != old) == (6, True)
    stoker("verify", pack, "--source", dataset)


def test_a_quick_comparison_misses_no_change(dataset, pack):
    trees.overwrite_keeping_size_and_mtime(dataset / "train/large.bin")
    (dataset / "hello.txt").rename(dataset / "val/new")
    changes = {("changed", "train/large.bin"), ("removed", "hello.txt"), ("added", "val/new")}
    assert stale(pack, dataset) == changes


def test_a_copied_tree_is_neither_stale_nor_written_again(dataset, pack, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy", copy_function=shutil.copy)
    run("find", copy, "-exec", "touch", "-d", "2001-02-03", "{}", "+")
    assert stale(pack, copy) == set()
    assert stoker_json("pack", copy, "-o", pack)["new_bytes"] == 0


def mutate(tree, rng):
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    for path in rng.sample(files, len(files) // 3):
        action, new = rng.randrange(5), path.with_name(f"new{rng.getrandbits(32)}")
        if action == 0:
            path.unlink()
        elif action == 1:
            trees.overwrite_keeping_size_and_mtime(path)
        elif action == 2:
            new.hardlink_to(path)
        else:
            rng.choice([path, new]).write_bytes(trees.content(rng, rng.choice(trees.SIZES)))


@pytest.mark.parametrize(("seed", "codec"), list(enumerate(["auto", "none", "zstd"])))
def test_random_changes_give_the_tree_and_a_rebuild_gives_fresh_bytes(tmp_path, seed, codec):
    tree, rng = trees.random_tree(tmp_path / "tree", seed, entries=80), random.Random(seed)
    pack, fresh = tmp_path / "pack", tmp_path / "fresh"
    options = {"codec": codec, "partition_bytes": 100 << 10, "prune": True, "loss_remedy": None}
    for turn in range(5):
        mutate(tree, rng)
        packs.pack([tree], pack, **options)
        packs.verify(pack)
        packs.unpack(pack, tmp_path / str(turn))
        assert trees.snapshot(tmp_path / str(turn)) == trees.snapshot(tree)
    assert packs.pack([tree], pack, rebuild=True, **options).unused_bytes == 0
    packs.pack([tree], fresh, **options)
    assert (pack / "index").read_bytes() == (fresh / "index").read_bytes()
    assert partitions(pack) == partitions(fresh)


def test_reused_files_keep_their_dictionary(tmp_path):
    def texts(folder, seed):
        rng = random.Random(seed)
        phrases = [rng.randbytes(20).hex().encode() for _ in range(100)]
        return {f"{folder}/{n}": b" ".join(rng.sample(phrases, 12)) for n in range(1000)}

    data, pack = trees.write(tmp_path / "data", texts("a", 0)), tmp_path / "pack"
    assert stoker_json("pack", data, "-o", pack)["codecs"] == {"zstd-dictionary": 1000}
    for files in (texts("b", 1), {"noise": os.urandom(999)}):
        stoker("pack", trees.write(data, files), "-o", pack)
        stoker("verify", pack, "--source", data)


def test_other_options_reach_the_unchanged_files(dataset, pack):
    moved = stoker_json("pack", dataset, "-o", pack, "--broadcast=train")
    assert moved["new_bytes"] > 700_000
    assert "another --codec" in stoker("pack", dataset, "-o", pack, "--codec=none").stderr
    assert stoker_json("info", pack)["codecs"] == {"none": 4}
    words = ["pack", dataset, "-o", pack, "--codec=none", "--partition-size=100K"]
    assert stoker_json(*words)["partitions"] > 7


@pytest.mark.parametrize("damage", [Path.unlink, trees.overwrite_keeping_size_and_mtime])
@pytest.mark.parametrize("options", [[], ["--rebuild"]])
def test_a_repack_mends_a_damaged_partition(dataset, pack, damage, options):
    damage(next(pack.glob("*.part")))
    stoker("pack", dataset, "-o", pack, *options)
    stoker("verify", pack, "--source", dataset)


@pytest.mark.parametrize("codec", ["brotli", "lz4", "xz", "zstd"])
def test_a_pack_of_the_first_release_can_be_repacked_into(tmp_path, codec):
    pack = shutil.copytree(Path(__file__).parent / "format-1" / codec, tmp_path / "pack")
    stoker("unpack", pack, tmp_path / "data")
    assert stale(pack, tmp_path / "data") == set()
    stoker("pack", tmp_path / "data", "-o", pack)
    assert stoker_json("pack", tmp_path / "data", "-o", pack)["new_bytes"] == 0
    stoker("verify", pack, "--source", tmp_path / "data")


def test_a_job_reads_the_old_pack_through_a_repack(dataset, pack, staging):
    script = f'cat {MOUNT}/hello.txt; echo new >"$1/hello.txt"; rm "$1/train/large.bin"; '
    script += f'stoker pack "$1" -o "$2" --allow-loss >&2; cat {MOUNT}/hello.txt {MOUNT}/train/l*'
    expected = b"hello\n" * 2 + (dataset / "train/large.bin").read_bytes()
    words = ["run", f"--mount={pack}:{MOUNT}", *staging, "--", "sh", "-ec", script, "sh"]
    assert subprocess.check_output(["stoker", *words, dataset, pack]) == expected


def test_info_gives_the_command_once_a_rebuild_pays(tmp_path):
    data, pack = trees.class_folders(tmp_path / "my data", 20, 5), tmp_path / "pack"
    words = ["pack", data, "-o", pack, "--exclude=c019", "--codec=none", "--partition-size=1M"]
    stoker(*words)
    shutil.rmtree(data / "train/c000")
    assert stoker_json(*words, "--allow-loss")["unused_bytes"] == 40_000
    assert "--rebuild" not in stoker("info", pack).stdout
    shutil.rmtree(data / "train/c007")
    stoker(*words, "--allow-loss")
    run(*shlex.split(stoker("info", pack).stdout.splitlines()[-1]))
    assert list(partitions(pack).values()) == [17 * 40_000]
    assert not stoker_json("info", pack)["rebuild_pays"]


def test_every_check_leaves_out_what_was_excluded(dataset, pack):
    patterns = ["*.txt", f"{dataset}/val", ".git/"]
    words = ["pack", dataset, "-o", pack, *(f"--exclude={pattern}" for pattern in patterns)]
    assert '".git/" matches nothing' in stoker(*words).stderr
    assert stoker_json("info", pack)["files"] == 1
    trees.write(dataset, {"train/new.txt": b"", "train/.git/HEAD": b"", "val/new": b""})
    stoker("verify", pack, "--source", dataset)
    trees.write(dataset, {"train/val": b""})
    assert stale(pack, dataset) == {("added", "train/val")}
    assert 'had --exclude "*.txt"' in stoker("pack", dataset, "-o", pack).stderr


@contextmanager
def packer_at_work(pack, *options):
    """Start a packer that waits for an archive on its standard input."""
    words = ["stoker", "pack", "-", "-o", pack, *options]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, start_new_session=True, **pipes) as packer:
        while not list(pack.glob(".draft-*")):
            assert packer.poll() is None
            time.sleep(0.01)
        yield packer


def hide_flock(pack):
    """Make the lock look as it does from another node where locks are node-local."""
    (pack / "other").write_text("n1\nanother kernel\n")
    (pack / "other").rename(pack / ".pack-lock")
    return pack / ".pack-lock"


def test_a_second_packer_is_refused_and_a_killed_one_is_replaced(dataset, pack):
    with packer_at_work(pack) as first:
        assert "by another `stoker pack` on " in refusal("stoker", "pack", dataset, "-o", pack)
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
    stoker("pack", dataset, "-o", pack)
    assert not list(pack.glob(".*"))


def test_without_flock_a_heartbeat_keeps_a_second_packer_out(dataset, pack):
    with packer_at_work(pack) as first:
        first_beat = (pack / ".pack-lock").stat().st_mtime_ns
        deadline = time.monotonic() + 60
        while (pack / ".pack-lock").stat().st_mtime_ns == first_beat:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        first.terminate()
        first.stderr.read()
    lock = hide_flock(pack)
    words = ["stoker", "pack", dataset, "-o", pack]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as second:
        while second.poll() is None:
            lock.touch()
            time.sleep(0.05)
        assert "by another `stoker pack` on n1" in second.stderr.read()


def test_a_packer_that_lost_its_lock_cannot_harm_the_pack(dataset, pack):
    archive = subprocess.check_output(["tar", "-cC", dataset, "hello.txt"])
    with packer_at_work(pack, "--prune") as first:
        os.utime(hide_flock(pack), (0, 0))
        stoker("pack", trees.write(dataset, {"new": b"new"}), "-o", pack)
        _, said = first.communicate(archive)
    assert (first.returncode, b"took over" in said) == (1, True)
    stoker("verify", pack, "--source", dataset)
