import pytest
import trees
from running import MOUNT, python, stoker


@pytest.fixture(params=["snapshot", "checked"])
def mount_point(request, dataset):
    return MOUNT if request.param == "snapshot" else dataset


def test_without_a_folder_writing_fails_with_one_hint(served):
    done = served("touch $M/a $M/b $M/hello.txt", status=1)
    assert done.stderr.count("Read-only file system") == 3
    assert done.stderr.count("--writes") == 1


def test_new_files_land_in_the_folder_and_show_under_the_mount(served, mount_point, tmp_path):
    script = """cd $M/train
        echo one > cache.tmp; mv cache.tmp cache; echo two >> cache
        mkdir -p new/deep; cp ../hello.txt new/deep/; touch gone; rm gone
        made=$(mktemp -p $M); rm "$made"
        cat new/../digits.txt | wc -l; realpath new/deep; find . -type f | sort"""
    expected = ["1000", f"{mount_point}/train/new/deep", "./cache", "./digits.txt", "./large.bin"]
    writes = f"--writes={tmp_path / 'writes'}"
    assert served(script, writes).stdout.splitlines() == [*expected, "./new/deep/hello.txt"]
    assert (tmp_path / "writes/train/cache").read_text() == "one\ntwo\n"
    assert served("cat $M/train/cache", writes).stdout == "one\ntwo\n"


def test_packed_files_never_change(dataset, pack, tmp_path):
    before = trees.snapshot(dataset)
    script = """touch new
        for change in 'rm hello.txt' 'mv new hello.txt' 'mv hello.txt x' 'chmod 0 hello.txt' \\
            'truncate -s0 hello.txt' 'rmdir val' 'ln -sf x hello.txt'; do $change && exit 1; done
        cat hello.txt"""
    words = ["run", "--mount", pack, f"--writes={tmp_path / 'w'}", "sh", "-c", script]
    assert stoker(*words, cwd=dataset).stdout == "hello\n"
    assert trees.snapshot(dataset) == before


def test_the_folder_wins_over_what_the_source_has_gained(dataset, pack, tmp_path):
    trees.write(dataset, dict.fromkeys(["log", "rewritten", "replaced"], b"source\n"))
    before = trees.snapshot(dataset)
    script = """echo job >>log; echo job >rewritten; echo job >next; mv next replaced
        cat log rewritten replaced; ls | grep -c log"""
    words = ["run", "--mount", pack, f"--writes={tmp_path / 'w'}", "sh", "-ec", script]
    assert stoker(*words, cwd=dataset).stdout.split() == ["source", "job", "job", "job", "1"]
    assert trees.snapshot(dataset) == before
    stoker("pack", dataset, "-o", pack)
    assert stoker(*words[:-1], "! rm log; cat log", cwd=dataset).stdout == "source\njob\n"


def test_a_folder_beside_a_mount_with_missing_ancestors_can_be_made(pack, tmp_path):
    code = "import os, sys; os.makedirs(sys.argv[1]); open(sys.argv[1] + '/x', 'w').write('x')"
    stoker("run", f"--mount={pack}:{tmp_path}/a/b/data", *python(code, tmp_path / "a/b/out/deep"))
    assert (tmp_path / "a/b/out/deep/x").read_text() == "x"
