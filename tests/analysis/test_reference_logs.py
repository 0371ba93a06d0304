"""Real logs, against what darshan-parser and the programs that made them say."""

import gzip
import json
import shutil

import pytest
from running import REFERENCE, public_files, refusal, stoker, stoker_json

from stoker.analysis.darshan import job, summary
from stoker.errors import StokerError

PUBLIC, GENERATED = "darshan-public", REFERENCE / "darshan-generated"
DXT_NAMES = {
    "read_segments": "reads",
    "write_segments": "writes",
    "read_bytes": "bytes_read",
    "write_bytes": "bytes_written",
}


def parse(*places, under=None):
    return summary.summarize(job.load(places).under(under))


def expectations(folder):
    found = sorted(folder.glob("[a-z]*/expected.json"))
    assert len(found) > 10
    return [(path.parent, json.loads(path.read_text())) for path in found]


def assert_totals(found, expected, where):
    for module in ("POSIX", "STDIO"):
        ours, theirs = found[module.lower()], expected.get(module, {"files": 0, "opens": 0})
        for key in theirs.keys() & ours.keys():
            assert ours[key] == theirs[key], (where, module, key)
        assert ours["read_s"] == pytest.approx(theirs.get("f_read_time", ours["read_s"]), abs=0.01)
        if "read_size_histogram" in theirs:
            assert ours["read_sizes"] == theirs["read_size_histogram"], where
    for key, count in expected.get("DXT_POSIX", {}).items():
        assert found["dxt"][DXT_NAMES.get(key, key)] == count, (where, key)


def test_public_logs_give_their_totals():
    for folder, expected in expectations(public_files(PUBLIC)):
        if expected["parser_exit_code"]:
            with pytest.raises(StokerError, match=r"log\.darshan has Darshan's old format 2"):
                parse(folder)
            continue
        found = parse(folder / "log.darshan")
        assert_totals(found, expected["totals"], folder.name)
        assert (found["nprocs"], found["partial"]) == (expected["nprocs"], expected["partial"])
        assert found["partial_modules"] == sorted(expected["partial_modules"])
        json.dumps(found, allow_nan=False)


def test_each_generated_log_gives_its_totals():
    for folder, expected in expectations(GENERATED):
        for name, facts in expected["logs"].items():
            if "totals" in facts and not facts["parser_exit_code"]:
                whole = job.load([folder / "logs" / name])
                assert_totals(summary.summarize(whole), facts["totals"], name)
                part = whole.under(facts["under_prefix"]["prefix"])
                assert_totals(summary.summarize(part), facts["under_prefix"], name)
                assert whole.partial == facts["partial"]


@pytest.mark.parametrize("gunzip", [False, pytest.param(True, marks=pytest.mark.long)])
def test_each_generated_folder_gives_its_sum(gunzip, tmp_path):
    for folder, expected in expectations(GENERATED):
        truth, logs = json.loads((folder / "truth.json").read_text()), folder / "logs"
        if gunzip:
            if folder.name[0] not in "fg":
                continue
            logs = shutil.copytree(logs, tmp_path / folder.name, copy_function=shutil.copyfile)
            logs.chmod(0o700)
            for packed in logs.glob("*.gz"):
                packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        found = parse(logs, under=truth["prefix"])
        # darshan-parser itself misreads the log of the job that was killed after 1,600 files.
        if expected["matches_truth"] or "1600" in folder.name:
            for key in truth.keys() & found["posix"].keys():
                assert found["posix"][key] == truth[key], (folder.name, key)
        if "1600" not in folder.name:
            assert_totals(found, expected["sum_under_prefix"], folder.name)
        assert found["partial"] == ("partial" in folder.name or "terminate" in folder.name)


def test_counters_alone_give_the_traced_number_of_zero_length_reads():
    for name, count in [("a-smallfiles-1thread-dxt", 2000), ("c-mixed-sizes-dxt", 500)]:
        posix = job.load([GENERATED / name]).under("/data").posix
        assert (posix.zero_reads.sum(), posix.zero_reads_exact.all()) == (count, True)


def test_sizes_shares_and_balance_of_two_ranks():
    found = stoker_json("parse", "darshan", GENERATED / "e-horovod-2rank-mpi-lib", "--under=/data")
    assert [rank["bytes_read"] for rank in found["balance"]["ranks"]] == [87435128, 89119552]
    assert found["balance"]["max_over_mean"] == pytest.approx(2 * 89119552 / 176554680)
    posix = found["posix"]
    assert {k: n for k, n in posix["file_sizes"].items() if n} == {"10K_100K": 1215, "100K_1M": 785}
    assert posix["sequential_share"] == posix["consecutive_share"] == 0.5
    # The slower rank timed its own loop at 0.42 s.
    assert posix["read_mib_per_s"] == pytest.approx(176554680 / 2**20 / 0.42, rel=0.3)


def test_unfinished_logs_are_named_and_a_prefix_is_a_whole_folder():
    logs = GENERATED / "f-workers-fork-terminate/logs"
    done = stoker("parse", "darshan", logs, "--under=/dat")
    assert all(path.name in done.stderr for path in logs.glob("*.darshan_partial"))
    assert (
        "no recorded file is under /dat. Most of the recorded files are under /data" in done.stderr
    )
    assert "PARTIAL" in done.stdout
    assert ["files", "0", "0"] in [line.split() for line in done.stdout.splitlines()]


def test_an_mmap_log_counts_unless_its_process_finished(tmp_path):
    (killed,) = (GENERATED / "g-killed-1400-files/logs").iterdir()
    finished = next(GENERATED.glob("a-*/logs/user_uname_*.darshan"))
    (tmp_path / killed.name).symlink_to(killed)
    (tmp_path / "user_python_id5323-9_12-25-1-1_1.darshan").symlink_to(finished)
    assert parse(tmp_path, under="/data")["posix"]["files"] == 1400
    shutil.copyfile(finished, tmp_path / "user_python_id9-5323_12-25-1-1_1.darshan")
    assert parse(tmp_path, under="/data")["posix"]["files"] == 0


def test_damaged_logs_are_refused_by_name():
    folder = public_files(PUBLIC) / "_damaged"
    for name in json.loads((folder / "expected.json").read_text())["files"]:
        with pytest.raises(StokerError, match=f"{name} is (damaged|not a Darshan log)"):
            parse(folder / name)
    good = public_files(PUBLIC) / "sample"
    line = refusal("stoker", "parse", "darshan", good, folder / "cut-in-posix.darshan")
    assert "cut-in-posix.darshan is damaged: it ends at byte 25,380 of 63,452." in line
