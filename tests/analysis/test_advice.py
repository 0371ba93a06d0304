"""Each rule fires on a recorded run that has its fault, and is silent after the fix."""

import itertools
import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import REFERENCE, on_cluster, public_files, run, stoker, stoker_json

from stoker.analysis.advice import checkpoints, ranking, startup
from stoker.analysis.advice.training import Training

TRAIN = [sys.executable, str(Path(__file__).parent / "clients/train.py")]
GENERATED = REFERENCE / "darshan-generated"


@pytest.fixture
def data(tmp_path):
    def write(sizes):
        for number, size in enumerate(sizes):
            path = folder / f"class{number % 12}" / f"{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.truncate(path, size)
        return folder

    folder = tmp_path / "it's $(my) data"
    write.folder = folder
    return write


@pytest.fixture
def advised(tmp_path, data):
    """Profiles a command, and returns its findings by rule."""
    numbers = itertools.count()

    def advise(*words):
        out = tmp_path / f"profile{next(numbers)}"
        environment = {"DATA": data.folder, "SLURM_TMPDIR": tmp_path}
        stoker("profile", "--out", out, "--", *words, env=environment)
        advice = ranking.advise([out])
        assert not advice.skipped_rules
        return {finding.rule: finding for finding in advice.findings}

    return advise


def pasted(fix):
    return ["bash", "-c", fix]


def two_ranks(first, second):
    commands = [shlex.join([*TRAIN, f"--shard={shard}"]) for shard in (first, second)]
    return ["bash", "-ec", f"RANK=0 {commands[0]}; RANK=1 {commands[1]}"]


@pytest.mark.parametrize("epochs", [1, 2])
def test_small_files_until_the_store_serves_them(data, advised, epochs):
    data([1000] * 600)
    epoch = shlex.join([*TRAIN, "--no-steps", "--decode=0.001"])
    finding = advised("sh", "-ec", "; ".join([epoch] * epochs))["small-files"]
    assert (finding.figures["files"], finding.figures["median_bytes"]) == (600, 1000)
    assert re.match(r"stoker run --cache .+ --packs \S+/packs -- ", finding.fix.splitlines()[-1])
    assert ("from the second job on" in finding.fix) == (epochs == 1)
    assert "stoker pack" in finding.next_step
    assert not advised(*pasted(finding.fix if epochs == 1 else finding.next_step))


@pytest.mark.parametrize("is_shared", [True, False], ids=["network", "local"])
def test_a_large_file_that_every_rank_reads_gets_the_cache_alone(
    data, advised, monkeypatch, is_shared
):
    if is_shared:
        monkeypatch.setattr(Training, "mount_of", lambda *_: ("/", "lustre"))
    weights = data([70 << 20]) / "class0/0.bin"
    read = shlex.join([sys.executable, "-c", f"open({str(weights)!r}, 'rb').read()"])
    assert not advised("bash", "-ec", f"RANK=0 {read}; RANK=0 {read}")
    finding = advised("bash", "-ec", f"RANK=0 {read}; RANK=1 {read}").get("repeated-reads")
    assert bool(finding) == is_shared
    if finding:
        assert shlex.split(finding.fix, comments=True)[:4] == [
            "stoker",
            "run",
            "--cache",
            str(weights),
        ]
        assert (finding.figures["bytes_read"], finding.next_step) == (140 << 20, "")


@pytest.mark.parametrize(
    "word",
    ['--out=it\'s $(my) "out"', "--out=a\nb", "--out=" + "x" * 1024],
    ids=["quotes", "lines", "long"],
)
def test_a_fix_repeats_the_command_exactly(data, advised, word):
    data([1000] * 600)
    words = [*TRAIN, word, "--no-steps"]
    repeated = advised(*words)["small-files"].fix.partition(" -- ")[-1]
    assert run("bash", "-c", f"printf '%s\\0' {repeated}").stdout.split("\0")[:-1] == words


def test_small_files_among_large_ones_until_they_are_staged(data, advised):
    data([100_000] * 50 + [5 << 20] * 12)
    finding = advised(*TRAIN, "--no-steps")["stage-small-files"]
    assert "81% of the files read (50) but only 7% of the bytes" in finding.evidence
    assert finding.figures["capacity_bytes"] < 10e6
    assert not advised(*pasted(finding.fix))


def test_one_reader_or_no_prefetching(data, advised):
    data([1000] * 256)
    slow = [*TRAIN, "--decode=0.004", "--compute=0.05"]
    assert advised(*slow, "--threads=1")["single-reader"].figures["readers"] == 1
    in_turn = advised(*slow, "--threads=4", "--in-turn")["single-reader"]
    assert "Nothing prefetches" in in_turn.evidence
    assert not advised(*slow, "--threads=8")


def test_slow_decoding_behind_the_store_is_found_and_gets_no_more_readers_than_cores(
    data, tmp_path
):
    served = [
        "stoker",
        "run",
        f"--cache={data([1000] * 256)}",
        f"--local={tmp_path / 'local'}",
        "--",
    ]
    slow = [*TRAIN, f"--data={data.folder}", "--decode=0.03", "--threads=4", "--batch=8"]
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    stoker("profile", "--out", tmp_path / "out", "--", *one_core, *served, *slow)
    advice = ranking.advise([tmp_path / "out"])
    (finding,) = advice.findings
    assert finding.rule == "slow-decoding" and not advice.command
    assert "num_workers" not in finding.fix and "--cpus-per-task" in finding.fix
    assert advice.time_details.decoding_s == pytest.approx(256 * 0.03 / 4, rel=0.35)


def test_a_long_start_is_no_clean_bill_of_health(data, advised, monkeypatch):
    data([1000] * 8)
    monkeypatch.setattr(startup, "_LONG_START_S", 1)
    late = ["sh", "-c", 'sleep 2; exec "$@"', "sh", *TRAIN, "--batch=2"]
    assert advised(*late)["slow-start"].cost_s > 2


def test_a_loader_that_starts_slowly_in_each_epoch_is_not_blamed_for_decoding(data, tmp_path):
    code = """
import functools, time
from stoker.runtime.timing.reports import Pass
for epoch in range(4):
    current = Pass("mine", is_training=True, workers=1)
    current.timed(functools.partial(time.sleep, 0.4), is_batch=False)
    for _ in range(5):
        current.timed(list)
        time.sleep(0.02)
"""
    stoker("profile", "--out", tmp_path / "out", "--", sys.executable, "-c", code)
    (finding,) = ranking.advise([tmp_path / "out"]).findings
    assert finding.rule == "slow-epoch-start" and finding.cost_s == pytest.approx(1.2, abs=0.2)


@pytest.mark.parametrize("name", ["run", "link"])
def test_saves_that_are_buffered_and_still_slow_get_no_second_buffer(data, advised, tmp_path, name):
    data([1000] * 96)
    (tmp_path / "run").mkdir()
    (tmp_path / "link").symlink_to("run")
    out = tmp_path / name
    buffered = ["stoker", "run", f"--buffer={out}", f"--local={tmp_path / 'local'}", "--"]
    found = advised(
        *buffered, *TRAIN, "--batch=4", "--compute=0.04", f"--out={out}", "--save=inline"
    )
    assert found["slow-saves"].cost_s > 0.6 and "checkpoint-stall" not in found


def test_a_save_whose_close_is_not_seen_gets_no_second_buffer(data, advised, tmp_path):
    """torch.save writes through a C++ stream, which is closed as a stream."""
    code = """import ctypes, os, sys, time
from stoker import steps
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
for step in steps.timed(range(20), samples=1):
    time.sleep(0.02)
    if step == 10:
        stream = ctypes.c_void_p(libc.fopen(os.fsencode(sys.argv[1] + "/last.pt"), b"w"))
        for _ in range(10):
            os.write(libc.fileno(stream), bytes(1 << 20))
            time.sleep(0.05)
        libc.fclose(stream)"""
    (tmp_path / "run").mkdir()
    job = [sys.executable, "-c", code, tmp_path / "run"]
    assert "checkpoint-stall" in advised(*job)
    buffered = ["stoker", "run", f"--buffer={tmp_path}/run", f"--local={tmp_path}/local", "--"]
    assert "checkpoint-stall" not in advised(*buffered, *job)


def test_a_job_that_failed_is_not_called_healthy(data, tmp_path):
    data([1000] * 96)
    job = ["sh", "-c", f"{shlex.join(TRAIN)}; exit 3"]
    stoker("profile", "--out", tmp_path / "out", "--", *job, env={"DATA": data.folder}, status=3)
    said = stoker("advise", tmp_path / "out").stdout
    assert "ended with status 3" in said and "No findings" not in said


def test_too_many_readers_of_large_files(data, advised):
    data([8 << 20] * 32)
    reading = [*TRAIN, "--no-steps", "--decode=0.02"]
    assert advised(*reading, "--threads=16")["too-many-readers"].figures["readers"] > 8
    assert not advised(*reading, "--threads=4")


def test_ranks_that_all_list_the_tree_and_read_unequal_shares(data, advised):
    data([1000] * 240)
    found = advised(*two_ranks("0:1", "0:4"))
    assert found["rank-imbalance"].figures == {"rank": 0, "max_over_mean": pytest.approx(1.6, 0.05)}
    assert found["metadata-storm"].figures == {"ranks": 2, "folders": 13, "listings": 26}
    store_commands = pasted(found["metadata-storm"].fix)[-1].partition(" -- ")[0]
    fixed = advised("bash", "-c", f"{store_commands} -- {shlex.join(two_ranks('0:2', '1:2'))}")
    assert not fixed.keys() & {"rank-imbalance", "metadata-storm"}


def test_a_save_that_stops_the_steps(data, advised, tmp_path):
    data([1000] * 96)
    saving = [*TRAIN, "--batch=4", "--compute=0.04", f"--out={tmp_path}"]
    assert advised(*saving, "--save=inline")["checkpoint-stall"].cost_s > 0.6
    assert "checkpoint-stall" not in advised(*saving, "--save=background")


@pytest.mark.long
def test_a_script_that_reports_no_steps(data, advised, tmp_path):
    data([1 << 20] * 240)
    plain = [*TRAIN, "--no-steps"]
    assert "single-reader" in advised(*plain, "--threads=1")
    assert not advised(*plain, "--threads=8", "--decode=0.001")
    saving = [*plain, "--batch=8", "--compute=0.04", f"--out={tmp_path}"]
    assert "reads of samples" in advised(*saving, "--save=inline")["checkpoint-stall"].evidence
    assert "checkpoint-stall" not in advised(*saving, "--save=background")


@pytest.mark.parametrize(
    ("gaps", "writes", "lost_s"),
    [
        ([1, 1, 3, 1, 1], [(3, 5, 0.5)], 2),
        ([3, 3, 3, 3], [(1, 3, 2), (4, 6, 2), (7, 9, 2), (10, 12, 2)], 8),
        ([1, 1, 1, 1, 1, 1, 1], [(1.5, 4.5, 3)], 0),
        ([1, 3, 1, 1, 3, 1], [(2, 9, 4)], 4),
    ],
    ids=["one save", "a save each step", "in the background", "one file saved twice"],
)
def test_the_time_lost_to_saves(gaps, writes, lost_s):
    table = pd.DataFrame(writes, columns=["start_s", "end_s", "busy_s"])
    assert checkpoints.stall_s(np.cumsum([0.0, *gaps]), table) == pytest.approx(lost_s)


@pytest.mark.parametrize(
    ("step_s", "write", "lost_s"),
    [(1, (4.5, 9.5, 2), 0), (3, (5, 7, 2), 2)],
    ids=["beside", "inline"],
)
def test_the_pause_between_batches_of_reads_is_no_stall(step_s, write, lost_s):
    batches_s = np.cumsum([0, 1, 1, 1, 1, 1, step_s, 1, 1, 1, 1, 1])
    reads_s = np.add.outer(batches_s, np.arange(8) / 1000).ravel()
    table = pd.DataFrame([write], columns=["start_s", "end_s", "busy_s"])
    assert checkpoints.stall_s(reads_s, table, in_bursts=True) == pytest.approx(lost_s, abs=0.02)


def test_a_sites_logs_get_the_rules_that_need_no_side_file():
    expected = {
        "a-smallfiles-1thread-dxt": ["small-files"],
        "b-partial-default-limits": ["partial-log", "small-files"],
        "b-partial-imports-fill-table": ["partial-log"],
        "c-mixed-sizes-dxt": ["stage-small-files"],
        "e-horovod-2rank-mpi-lib": ["small-files"],
        "f-workers-fork-join": [],
        "f-workers-fork-terminate": ["partial-log"],
    }
    for name, rules in expected.items():
        advice = ranking.advise([GENERATED / name], "/data")
        assert [finding.rule for finding in advice.findings] == rules, name
        assert "single-reader" in advice.skipped_rules
    done = stoker("advise", GENERATED / "c-mixed-sizes-dxt", "--under=/data")
    text = " ".join(done.stdout.split())
    assert "40% of the files read (200) but only 8% of the bytes" in text
    assert "500 of 1,600 reads are zero-length" in text
    assert "skipped single-reader" in done.stderr


def test_public_logs_are_called_partial_only_if_they_are():
    for folder in public_files("darshan-public").glob("[a-u]*/"):
        rules = {finding.rule for finding in ranking.advise([folder]).findings}
        assert ("partial-log" in rules) == ("partial" in folder.name)


@pytest.mark.long
def test_terminated_workers_leave_the_recorder_no_partial_log(data, tmp_path):
    """The same kind of run left Darshan's partial logs in f-workers-fork-terminate."""
    code = (
        "import multiprocessing, pathlib, sys\n"
        "with multiprocessing.Pool(2) as pool:\n"
        "    pool.map(pathlib.Path.read_bytes, pathlib.Path(sys.argv[1]).rglob('*.bin'))"
    )
    stoker("profile", "--out", tmp_path / "out", "--", sys.executable, "-c", code, data([9] * 40))
    assert stoker_json("advise", tmp_path / "out")["findings"] == []


@pytest.mark.long
def test_imports_and_saves_on_a_network_file_system(data, tmp_path):
    script = """
        export DATA=$1 FAST=$(mktemp -d -p /dev/shm) PYTHONPATH=$SHARED_FS/site-packages
        trap 'rm -r "$FAST"' EXIT
        shift
        mkdir -p "$PYTHONPATH/big" "$SHARED_FS/saves"
        for n in $(seq 150); do
            echo "x = $n" > "$PYTHONPATH/big/m$n.py"
            echo "import big.m$n"
        done > "$PYTHONPATH/big/__init__.py"
        advised() { stoker profile --out "$1" -- "${@:2}"; stoker advise "$1" --json > "$1.json"; }
        advised imports "$1" -B -m big.m1
        advised served bash -c "$(stoker advise imports | tail -n 1)"
        for save in plain drained; do
            advised $save "$@" --batch=4 --compute=0.25 --save=$save --out="$SHARED_FS/saves"
        done
    """
    limited = 'scripts=$1; shift; "$scripts/cluster/limit-link" 200mbit; exec srun bash -ec "$@"'
    words = ["bash", "-ec", limited, "-", Path(__file__).parents[2] / "scripts", script, "-"]
    on_cluster(1, *words, data([1000] * 64), *TRAIN, shared_fs=True, strict=False, cwd=tmp_path)
    rules = {
        name: [f["rule"] for f in json.loads((tmp_path / f"{name}.json").read_text())["findings"]]
        for name in ("imports", "served", "plain", "drained")
    }
    assert rules == {
        "imports": ["python-imports"],
        "served": [],
        "plain": ["checkpoint-stall"],
        "drained": [],
    }
