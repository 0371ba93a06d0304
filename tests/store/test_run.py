import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
import trees
from running import MOUNT, TRAIN_PYTHON, compile_client, python, refusal, stoker

CLIENTS = Path(__file__).parent / "clients"


def test_a_pack_appears_at_its_source_after_that_is_gone(dataset, pack, staging, tmp_path):
    dataset.rename(tmp_path / "moved")
    done = stoker("run", "--mount", pack, *staging, "--", "cat", dataset / "hello.txt")
    assert done.stdout == "hello\n"
    assert not (tmp_path / "local").exists()


def test_a_snapshot_hides_the_folder(dataset, pack, tmp_path):
    trees.write(dataset, {"hello.txt": b"edited\n", "new": b""})
    (tmp_path / "alias").symlink_to(dataset)
    script = (
        "cat hello.txt ../alias/hello.txt /$PWD//hello.txt; cd ..; cat ./data/hello.txt; ls alias"
    )
    done = stoker("run", "--snapshot", "--mount", pack, "--", "sh", "-c", script, cwd=dataset)
    assert done.stdout == "hello\n" * 4 + "hello.txt\ntrain\nval\n"


def test_a_link_from_outside_leads_in(served, tmp_path):
    (tmp_path / "link").symlink_to(f"{MOUNT}/hello.txt")
    assert served("cat link; stat -Lc %s link", cwd=tmp_path).stdout == "hello\n6\n"


def test_several_mounts_and_nested_runs(pack, tmp_path):
    other = tmp_path / "a:b.pack"
    stoker("pack", trees.write(tmp_path / "other", {"x": b"other\n"}), "-o", other)
    escaped = str(other).replace(":", r"\:")
    inner = ["stoker", "run", f"--mount={escaped}:/m/c", "--"]
    command = ["sh", "-c", "ls /m; cat /m/a/hello.txt /m/a/../b/x /m/c/x"]
    done = stoker("run", f"--mount={pack}:/m/a", f"--mount={escaped}:/m/b", "--", *inner, *command)
    assert done.stdout == "a\nb\nc\nhello\nother\nother\n"


def test_stats_count_reads_and_the_cache_is_cold(served, staging, pack, tmp_path):
    served("cat $M/hello.txt $M/train/*", *staging, "--cold", f"--stats={tmp_path / 'stats'}")
    stats = json.loads((tmp_path / "stats").read_text())
    (node,) = stats["nodes"]
    stored = sum(path.stat().st_size for path in [pack / "index", *pack.glob("*.part")])
    expected = (stored, 3, 0) if staging else (0, 0, 3)
    assert (node["staged_bytes"], node["local_reads"], node["shared_reads"]) == expected
    assert 700_000 < node["shared_bytes"] <= stored
    assert stats["cache"] == "cold"


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_warm_small_file_needs_no_system_call(dataset, tmp_path, is_checked):
    """It is code, since the open of another file looks for an io_uring now and then."""
    stoker("pack", trees.write(dataset, {"hello.py": b"hello\n"}), "-o", tmp_path / "pack")
    client, at = compile_client(CLIENTS / "no_calls.c", tmp_path), dataset if is_checked else MOUNT
    words = ["run", f"--mount={tmp_path}/pack:{at}", f"--local={tmp_path}", "--stage-first", client]
    assert stoker(*words, f"{at}/hello.py").stdout == "hello\n"
    stoker(*words, tmp_path / "pack/index", status=128 + signal.SIGKILL)


def test_a_static_program_gets_a_warning_and_then_real_files(served, tmp_path):
    client = compile_client(CLIENTS / "no_calls.c", tmp_path, "-static", "-DPLAIN")
    assert "served no read" in served(f"! {client} $M/hello.txt").stderr
    script = f'{client} "$STOKER_DATA/hello.txt"; cat $M/hello.txt'
    assert served(script, "--extract", f"--local={tmp_path / 'local'}").stdout == "hello\n" * 2
    assert not (tmp_path / "local").exists()


def test_without_a_mount_only_the_package_is_added():
    code = "import os, stoker.steps; print(os.environ.get('LD_PRELOAD')); import click"
    done = stoker("run", "--", TRAIN_PYTHON, "-S", "-c", code, status=1)
    assert done.stdout == "None\n"
    assert "No module named 'click'" in done.stderr


def test_statuses(served, pack, dataset):
    served("exit 7", status=7)
    served("kill -SEGV $$", status=128 + signal.SIGSEGV)
    for command, status in (("no-such-command", 127), (dataset / "hello.txt", 126)):
        refusal("stoker", "run", f"--mount={pack}:{MOUNT}", command, status=status)
    assert "is blank" in refusal("stoker", "run", f"--mount={pack}", "--", " ", "a", status=127)


def test_a_pack_is_not_taken_for_a_folder_to_cache(pack):
    assert "Give it to --mount" in refusal("stoker", "run", f"--cache={pack}", "true", status=125)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mount=absent"], "absent does not exist"),
        (["--mount=data.pack:/m", "--mount=data.pack:/m/x"], "overlap"),
        (["--mount=data.pack:/m", "--local=$UNSET_FOLDER/x"], "$UNSET_FOLDER is not set"),
        (["--mount=data.pack:/m", "--writes=/m/w"], "inside a mount"),
        (["--mount=data.pack:data/hello.txt"], "cannot be mounted"),
        (["--local=x"], "Add --mount"),
        (["--mount=data.pack:/m", "--local"], "--local is empty"),
        (["--mont=x"], "No such option"),
    ],
)
def test_bad_options_give_125(pack, tmp_path, options, cause):
    assert cause in refusal("stoker", "run", *options, "--", "true", status=125, cwd=tmp_path)


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGKILL])
def test_signals_reach_the_command_and_nothing_is_left(pack, tmp_path, sent):
    code = "import signal, sys\nfor n in (2, 10, 15): signal.signal(n, lambda n, _: sys.exit(n))\n"
    command = python(code + "print(flush=True); sys.stdin.read()")
    words = ["stoker", "run", f"--mount={pack}:{MOUNT}", f"--local={tmp_path / 'local'}", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(words, **pipes) as running:
        running.stdout.readline()
        time.sleep(0.2)
        running.send_signal(sent)
        assert running.wait(30) == (-sent if sent == signal.SIGKILL else sent)
    deadline = time.monotonic() + 30
    while (tmp_path / "local").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_repack_does_not_disturb_a_run(served, staging, dataset, pack):
    script = (
        f"echo new > {dataset}/hello.txt; stoker pack {dataset} -o {pack} >&2; cat $M/hello.txt"
    )
    assert served(script, *staging).stdout == "hello\n"
