import json
import random
import re
import statistics
from pathlib import Path

import pytest
from running import REFERENCE, public_files, refusal, stoker, stoker_json

from stoker.errors import StokerError
from stoker.studies.baseline import ior_output

TEXT, JSON = (
    (Path(__file__).parent / "ior" / name).read_text() for name in ("text.txt", "json.txt")
)
CAUSES = {
    "fail-bad-option": "invalid argument: --no-such-option",
    "fail-bad-path": "No such file or directory",
    "fail-block-not-multiple": "must be a multiple of transfer size",
    "fail-disk-full": "No space left on device",
    "fail-odirect-unaligned": "Invalid argument",
    "fail-read-missing-file": "No such file or directory",
    "killed": "stopped after",
    "v3.3.0-csv": "prints none as CSV",
}


def rates(text):
    return ior_output.summarise(ior_output.parse(text, "log"))


@pytest.mark.parametrize("collection", ["ior", "ior-public"])
def test_each_reference_gives_its_medians_or_its_refusal(collection):
    folder = REFERENCE / collection if collection == "ior" else public_files(collection)
    cases = sorted(folder.glob("*/expected.json"))
    assert len(cases) >= 7
    for case in cases:
        expected = json.loads(case.read_text())
        text = case.with_name(expected.get("result_file", "stdout.txt")).read_text()
        if expected["format"] == "mdtest":
            means = {name: row["mean"] for name, row in expected["ops_per_s"].items()}
            assert ior_output.parse_mdtest(text) == means
        elif expected.get("status", "ok") == "ok":
            assert rates(text) == {
                name: {
                    "mib_per_s": figures["mib_s"],
                    "median_mib_per_s": pytest.approx(
                        figures["median_drop_first"] or figures["mib_s"][0]
                    ),
                }
                for name, figures in expected["operations"].items()
            }, case
        else:
            (cause,) = (cause for name, cause in CAUSES.items() if name in case.parent.name)
            with pytest.raises(StokerError, match=cause):
                rates(text)


@pytest.mark.parametrize("text", [TEXT, JSON], ids=["text", "json"])
@pytest.mark.parametrize("prefix", ["", "0: ", "[2026-01-02 03:04:05] "])
def test_a_job_log_around_the_output_changes_nothing(text, prefix, tmp_path):
    noise = ["ERROR: module foo is unknown", "read 3 files in 2 s", "tasks: 9", "Finished: set-up"]
    lines = [*noise, *text.splitlines(), *noise[:2]]
    (tmp_path / "job.log").write_bytes(
        "".join(f"{prefix}{line}\r\n" for line in lines).encode() + b"\xff"
    )
    parsed = stoker_json("parse", "ior", tmp_path / "job.log")
    assert parsed.pop("runs")[0]["tasks"] == 1
    assert parsed == rates(text)


@pytest.mark.parametrize("text", [TEXT, JSON], ids=["text", "json"])
def test_output_cut_anywhere_is_refused_or_gives_the_same_rates(text):
    refused = 0
    for length in random.Random(0).sample(range(len(text)), 300):
        try:
            assert rates(text[:length]) == rates(text)
        except StokerError:
            refused += 1
    assert refused > 150


def test_several_runs_are_also_given_apart(tmp_path):
    (tmp_path / "job.log").write_text(TEXT + JSON)
    parsed = stoker_json("parse", "ior", tmp_path / "job.log")
    assert [run["read"] for run in parsed["runs"]] == [rates(TEXT)["read"], rates(JSON)["read"]]
    assert parsed["read"]["median_mib_per_s"] == statistics.median(parsed["read"]["mib_per_s"][1:])


def script_of(text):
    """The output of a script that runs the test in `text`, and then one with smaller transfers."""
    is_json = text.startswith("{")
    start = text.index('    {\n    "TestID"' if is_json else "TestID")
    end = text.index('"summary"' if is_json else "Summary of all")
    second = text[start:end].replace("1 MiB", "4096 bytes").replace("879.89", "1.5")
    return (text[:end] + second + text[end:]).replace("ior -a POSIX", "ior -f tests.ior")


@pytest.mark.parametrize("text", [TEXT, JSON], ids=["text", "json"])
def test_the_tests_of_a_script_stay_apart(text, tmp_path):
    (tmp_path / "job.log").write_text(script_of(text))
    done = stoker("parse", "ior", tmp_path / "job.log", "--json")
    runs = json.loads(done.stdout)["runs"]
    assert [run["transfer_size"] for run in runs] == ["1 MiB", "4096 bytes"]
    assert [run["read"] for run in runs] == [rates(text)["read"]] * 2
    assert "2 tests, which `write` and `read` pool" in done.stderr


def test_a_script_that_ends_between_two_tests_is_refused():
    script = script_of(TEXT)
    with pytest.raises(StokerError, match="was stopped"):
        rates(script[: script.rindex("TestID")])


@pytest.mark.parametrize(
    "line",
    [
        "WARNING: Incorrect data on read (4 errors found).",
        "WARNING: incorrect data on write (1 errors found).",
        "[3] FAILED comparison of buffer containing 8-byte ints:",
    ],
)
def test_a_failed_data_check_is_refused(line):
    with pytest.raises(StokerError, match="data check failed"):
        rates(TEXT.replace("write     1003", f"{line}\nwrite     1003"))


@pytest.mark.parametrize(
    "line",
    [
        "ior ERROR: cannot get the stripe size, (aiori-POSIX.c:90)",
        "WARNING: fsync(7) failed",
        "ERROR: could not load a plugin, errno 2",
    ],
)
def test_a_complaint_refuses_only_a_run_that_did_not_finish(line, capsys):
    text = TEXT.replace("write     1003", f"{line}\nwrite     1003")
    assert rates(text) == rates(TEXT)
    assert line.partition(": ")[2] in capsys.readouterr().err
    with pytest.raises(StokerError, match="IOR failed"):
        rates(text[: text.index("Summary of all")])


def test_a_time_limit_is_named_and_other_files_are_refused(tmp_path):
    ending = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n"
    (tmp_path / "job.log").write_text(TEXT[: TEXT.index("write     1003")] + ending)
    line = refusal("stoker", "parse", "ior", tmp_path / "job.log")
    assert "after 2 of 6 repetitions" in line
    assert "DUE TO TIME LIMIT" in line
    assert "holds no IOR results" in refusal(
        "stoker", "parse", "ior", Path(__file__).parents[3] / "pyproject.toml"
    )


@pytest.mark.parametrize(
    "text",
    [
        "access,bw(MiB/s),iter\nwrite,1.5,0\nread,20,0\nTotal,21.5,0\n",
        "Results\n\nAccess;BW(MiB/s);iter\nWrite;1,5;0\n;;\nRead;2E+01;0\n",
        '"iter","bw(MiB/s)","access"\n"0","1.5","write"\n"0","20","read"\n',
        "0: access,bw(MiB/s),iter\n0: WARNING: a, b\n0: write,1.5,0\n0: \x1b[1mread\x1b[0m,20,0\n",
    ],
)
def test_csv_as_it_is_saved_gives_the_same_rates(text):
    assert {name: rate["mib_per_s"] for name, rate in rates(text).items()} == {
        "write": [1.5],
        "read": [20],
    }


def test_json_may_spell_a_rate_with_an_exponent():
    respelt, count = re.subn(r'("bwMiB": *[\d.]+)', r"\1E+00", JSON)
    assert count and rates(respelt) == rates(JSON)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"access": "read"', '"access": "raed"', "the access 'raed' is neither"),
        (r'"bwMiB": [\d.]+', '"bwMiB": inf', "'inf' is no rate"),
    ],
)
def test_a_repetition_in_json_is_not_dropped_in_silence(old, new, cause):
    with pytest.raises(StokerError, match=cause):
        rates(re.sub(old, new, JSON, count=1))


def test_a_rate_that_is_no_number_is_named():
    with pytest.raises(StokerError, match=r"line 2: '1\.234,5' is no rate"):
        rates("access;bw(MiB/s)\nwrite;1.234,5\n")


def test_a_csv_row_of_another_access_is_not_dropped_in_silence():
    with pytest.raises(StokerError, match="line 2: the access 'wirte' is neither"):
        rates("access,bw(MiB/s),iter\nwirte,1.5,0\nread,20,0\n")
