"""A pack that is mounted over its source shows that folder as it is now."""

import json
import shlex
import shutil

import pytest
import trees
from running import MOUNT, in_mount_namespace, python, refusal, run, stoker, stoker_json

LOOK = "ls -AU . train val; stat -c '%n %i %a %s %Y' * train/*; find . -type f -exec md5sum {} +"
EDITS = {
    "in place": "printf H | dd of=hello.txt conv=notrunc",
    "with the mtime restored": "touch -r hello.txt ../t; echo HELLO >hello.txt; touch -r ../t hello.txt",
    "by rename": "cp -p train/digits.txt next; mv next train/large.bin",
    "a new file and folder": "mkdir train/more; echo new >train/more/file",
    "a mode": "chmod 600 hello.txt; chmod 700 val",
    "a file that became a link": "ln -sf train/digits.txt hello.txt",
    "two files swapped": "mv hello.txt t; mv train/digits.txt hello.txt; mv t train/digits.txt",
    "a copy of the tree": "cd ..; cp -a data copy; rm -r data; mv copy data",
}


def mounted(pack, *words, **options):
    return stoker("run", f"--mount={pack}", *words, **options)


@pytest.mark.parametrize("edit", EDITS)
def test_the_job_sees_each_edit(dataset, pack, staging, edit):
    run("sh", "-ec", EDITS[edit], cwd=dataset)
    done = mounted(pack, *staging, "sh", "-c", LOOK, cwd=dataset)
    assert done.stdout == run("sh", "-c", LOOK, cwd=dataset).stdout


@pytest.mark.parametrize("edit", EDITS)
def test_an_extracted_pack_has_each_edit(dataset, pack, tmp_path, edit):
    run("sh", "-ec", EDITS[edit], cwd=dataset)
    script = f'diff -r --no-dereference "$STOKER_DATA" {dataset}'
    outside = ["env", "STOKER_RESTORE_ENV=0", "LD_PRELOAD=", "sh", "-c", script]
    mounted(pack, "--extract", f"--local={tmp_path}/local", *outside)


def test_unchanged_files_come_from_the_pack_and_a_repack_is_named_once_it_pays(tmp_path):
    data, pack = trees.class_folders(tmp_path / "my data", 2, 100), tmp_path / "pack"
    stoker("pack", data, "-o", pack, "--codec=lz4")

    def said_after_editing(count):
        trees.write(data, {f"train/c000/{number}.jpg": b"new" for number in range(count)})
        options = [f"--local={tmp_path}/local", f"--stats={tmp_path}/stats.json"]
        done = mounted(pack, *options, "sh", "-c", "cat train/*/* >/dev/null", cwd=data)
        (node,) = json.loads((tmp_path / "stats.json").read_text())["nodes"]
        assert (node["cached"]["unpacked_reads"], node["local_reads"]) == (count, 200)
        return done.stderr

    assert "differs" not in said_after_editing(0)
    assert said_after_editing(2).endswith("so 2 reads (6 B) came from the folder.\n")
    repack = shlex.split(said_after_editing(30).partition("A repack would pay: ")[2])
    assert stoker_json(*repack[1:])["new_bytes"] <= 90


@pytest.mark.parametrize("gone", ["hello.txt", "train"])
@pytest.mark.parametrize("options", [[], ["--stage-first"]])
def test_a_purge_stops_the_run(dataset, pack, gone, options):
    run("rm", "-r", dataset / gone)
    job = ["sh", "-c", "ls >/dev/null; exec sleep 60"]
    line = refusal("stoker", "run", f"--mount={pack}", *options, *job, cwd=dataset, status=125)
    assert all(word in line for word in (gone, "--snapshot", "stoker pack --allow-loss"))
    assert gone in mounted(pack, "--snapshot", "ls", dataset).stdout


def test_a_folder_that_is_swapped_from_outside_during_the_run_is_no_purge(tmp_path):
    """An environment is checked only as the job enters its folders."""
    files = {"conda-meta/history": b"", "top/lib/deep/old": b"x"}
    source = trees.write(tmp_path / "source", files)
    other = trees.write(tmp_path / "other", {"deep/new": b"x"})
    stoker("pack", source, "-o", tmp_path / "pack")
    outside = "STOKER_RESTORE_ENV=0 LD_PRELOAD="
    swap = f"mv {source}/top/lib {tmp_path}/old; mv {other} {source}/top/lib"
    script = f"sleep 0.1; {outside} sh -ec '{swap}'; ls {source}/top/lib/deep; sleep 0.3"
    assert mounted(tmp_path / "pack", "sh", "-ec", script).stdout == "new\n"


def test_a_source_without_files_counts_as_gone(dataset, pack):
    (dataset / "link").symlink_to("hello.txt")
    run("find", dataset, "-type", "f", "-delete")
    assert mounted(pack, "cat", dataset / "hello.txt").stdout == "hello\n"


def test_a_source_that_may_not_be_read_counts_as_gone(dataset, pack):
    dataset.chmod(0)
    as_user = ["unshare", "--map-user=1000", "--map-group=1000", "stoker", "run", f"--mount={pack}"]
    done = run(*in_mount_namespace('exec "$@"', *as_user, "cat", dataset / "hello.txt"))
    dataset.chmod(0o700)
    assert (done.stdout, "may not be read" in done.stderr) == ("hello\n", True)


def test_another_folder_is_hidden_with_a_notice(dataset, pack, tmp_path):
    other = trees.write(tmp_path / "other", {"hello.txt": b"other"})
    done = mounted(f"{pack}:{other}", "cat", other / "hello.txt")
    assert (done.stdout, "is not the pack's source" in done.stderr) == ("hello\n", True)


def test_what_was_excluded_stays_hidden(dataset, tmp_path):
    trees.write(dataset, {"old.tmp": b"old", "logs/a": b"log"})
    stoker("pack", dataset, "-o", tmp_path / "pack", "--exclude=*.tmp", "--exclude=logs/")
    trees.write(dataset, {"train/new.tmp": b"new", "val/logs": b"a file"})
    script = "find . -type f | sort; cat old.tmp train/new.tmp logs/a; test -e logs || echo hidden"
    done = mounted(tmp_path / "pack", "sh", "-c", script, cwd=dataset)
    shown = ["./hello.txt", "./train/digits.txt", "./train/large.bin", "./val/empty", "./val/logs"]
    assert done.stdout.split() == [*shown, "hidden"]


def test_a_command_that_only_submits_jobs_is_told_so(pack, tmp_path):
    sbatch = shutil.copy(shutil.which("true"), tmp_path / "sbatch")
    for at in ("", f":{MOUNT}"):
        said = mounted(f"{pack}{at}", "sh", "-c", f"{sbatch}; {sbatch}").stderr
        assert "only submitted 2 jobs" in said


def test_the_closing_line_admits_what_went_round(dataset, pack, tmp_path):
    code = """import os, time
time.sleep(0.05)
os.system("head -c 2000000 /dev/zero | env STOKER_RESTORE_ENV=0 LD_PRELOAD= tee late >/dev/null")
open("late", "rb").read(), open("train/large.bin", "rb").read()"""
    said = mounted(pack, f"--local={tmp_path}/local", *python(code), cwd=dataset).stderr
    assert "served 25% of 2.7 MB in 2 reads" in said
    assert "went round Stoker: 2 MB in files that changed during the run" in said


def test_snapshot_needs_a_mount():
    assert "add --mount" in refusal("stoker", "run", "--snapshot", "true", status=125)
