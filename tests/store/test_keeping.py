"""What stays in a local folder between runs."""

import json
import os
import time

import pytest
import trees
from running import stoker, stoker_json


@pytest.fixture
def local(tmp_path):
    return trees.write(tmp_path / "local", {"stoker-notes/mine": b"not Stoker's"})


def kept(local):
    return sorted(local.glob("stoker-kept-*/*"))


def test_a_later_run_reuses_what_was_kept_and_clean_removes_it(served, pack, local, tmp_path):
    served("true", f"--local={local}", "--keep")
    assert {path.parent.stat().st_mode & 0o77 for path in kept(local)} == {0}
    stats = tmp_path / "stats"
    options = [f"--local={local}", f"--stats={stats}", "--stage-first"]
    assert served("cat $M/hello.txt", *options).stdout == "hello\n"
    (node,) = json.loads(stats.read_text())["nodes"]
    assert node["shared_bytes"] == (pack / "index").stat().st_size
    assert stoker_json("clean", local)["kept_bytes"] >= node["reused_bytes"] > 700_000
    assert [path.name for path in local.rglob("*")] == ["stoker-notes", "mine"]


def test_a_kept_file_without_a_trailer_is_not_trusted(served, pack, local):
    folder = local / f"stoker-kept-{os.geteuid()}-{os.uname().nodename}"
    folder.mkdir(mode=0o700)
    for partition in pack.glob("*.part"):
        (folder / partition.name).write_bytes(bytes(partition.stat().st_size))
    assert served("cat $M/hello.txt", f"--local={local}", "--stage-first").stdout == "hello\n"


def test_after_a_repack_only_the_new_files_are_fetched(served, dataset, pack, local, tmp_path):
    served("true", f"--local={local}", "--keep")
    stoker("pack", trees.write(dataset, {"train/new": os.urandom(5000)}), "-o", pack)
    served("true", f"--local={local}", "--keep", f"--stats={tmp_path / 'stats'}")
    (node,) = json.loads((tmp_path / "stats").read_text())["nodes"]
    assert node["complete"]
    assert 5000 < node["shared_bytes"] < 20_000


def test_kept_partitions_expire_after_a_week(served, local):
    served("true", f"--local={local}", "--keep")
    old, recent = kept(local)
    for path, days in ((old, 8), (recent, 6)):
        os.utime(path, (0, time.time() - days * 86400))
    served("true", f"--local={local}", "--stage-first")
    assert kept(local) == [recent]


def test_another_packs_kept_partitions_make_room_within_the_capacity(served, local, tmp_path):
    served("true", f"--local={local}", "--keep")
    stoker(
        "pack", trees.write(tmp_path / "b", {"x": os.urandom(600_000)}), "-o", tmp_path / "b.pack"
    )
    stoker(
        "run", f"--mount={tmp_path}/b.pack", f"--local={local}", "--keep", "--capacity=1M", "true"
    )
    assert 600_000 < sum(path.stat().st_size for path in kept(local)) < 750_000


def test_a_killed_runs_folder_is_reclaimed_by_the_next(served, local):
    # Each would clean up after another's death, so they are stopped before the agent dies.
    kill_all = """
        leader=$(pgrep --parent $PPID --exact stoker-leader)
        agent=$(pgrep --parent "$leader" --exact stoker-native)
        kill -STOP $PPID "$leader"
        kill -KILL "$agent" "$leader" $PPID
    """
    served(kill_all, f"--local={local}", status=-9)
    assert len(list(local.iterdir())) > 1
    served("true", f"--local={local}")
    assert [path.name for path in local.iterdir()] == ["stoker-notes"]
