"""`stoker survey`, on real logs and on copies of them that other jobs could have left."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from darshan_logs import as_job, rebuilt
from running import REFERENCE, public_files, refusal, stoker, stoker_json

from stoker.report import page
from stoker.studies.survey import jobs, logs, reading

GENERATED = REFERENCE / "darshan-generated"
SAVING = next(GENERATED.glob("d-checkpoint-dxt/logs/*python*")).read_bytes()
STARVED = next(GENERATED.glob("a-*/logs/*python*")).read_bytes()
DAY_S = 24 * 3600


@pytest.fixture(autouse=True)
def own_index(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def add(tree, user, job_id, log=SAVING, day=1, later_s=0):
    path = tree / f"2026/5/{day}/{user}_python_id{job_id}-{later_s}_5-{day}-1-1_1.darshan"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_job(log, job_id, sum(map(ord, user)), day * DAY_S + later_s))
    return path


def test_the_public_logs_in_one_folder_give_one_right_row_for_each_job(tmp_path):
    expected = {}
    for folder in public_files("darshan-public").glob("[a-z]*/"):
        shutil.copyfile(folder / "log.darshan", tmp_path / f"{folder.name}.darshan")
        facts = json.loads((folder / "expected.json").read_text())
        if not facts["parser_exit_code"]:
            expected.setdefault(facts["jobid"], []).append(facts)
    found = stoker_json("survey", tmp_path)
    assert sorted(job["job_id"] for job in found["jobs"]) == sorted(expected)
    assert [one["reason"] for one in found["skipped"]] == ["has Darshan's old format 2.06"]
    for job in found["jobs"]:
        own = expected[job["job_id"]]
        modules = [one["totals"].get(name, {}) for one in own for name in ("POSIX", "STDIO")]
        for key in ("bytes_read", "bytes_written"):
            assert job[key] == sum(module.get(key, 0) for module in modules), job
        files = [module.get("files", 0) for module in modules]
        assert max(files) <= job["files"] <= sum(files)
        assert job["nprocs"] == sum(one["nprocs"] for one in own)
        assert job["program"].split()[0] == own[0]["exe"].split()[0].rpartition("/")[2]
        assert ("partial-log" in job["findings"]) == own[0]["partial"]
        assert 0 <= job["io_s"] <= job["run_s"]
        if len(own) == 1:
            assert job["run_s"] == pytest.approx(own[0]["run_time"], abs=1e-3)
    vpic = found["jobs"][1]
    assert (vpic["start"], vpic["findings"]) == ("2017-03-20T09:07:47+00:00", ["shared-file-bound"])
    # The mean of its 2,048 ranks is 49 s.
    assert vpic["io_s"] == pytest.approx(85.5, abs=0.1)


def test_a_log_that_crashes_the_parser_costs_only_its_own_row(tmp_path):
    paths = [add(tmp_path, "ann", job_id) for job_id in range(1, 7)]
    for path in paths[1:3]:
        path.write_bytes(rebuilt(SAVING, lambda region, data: data[:-5] if region == 1 else data))
    (tmp_path / "cut.darshan_partial").touch()
    os.mkfifo(tmp_path / "pipe.darshan")
    (tmp_path / "gone.darshan").symlink_to("nowhere")
    found = stoker_json("survey", tmp_path)
    assert sorted(job["job_id"] for job in found["jobs"]) == [1, 4, 5, 6]
    reasons = {one["log"]: one["reason"] for one in found["skipped"]}
    assert len(reasons) == 5
    assert all("crashed" in reasons[str(path)] for path in paths[1:3])


def test_a_rerun_reads_only_new_logs_and_gives_what_a_first_run_would(tmp_path):
    tree = tmp_path / "logs"
    kept, removed, copied = (add(tree, "ann", job_id) for job_id in (1, 2, 3))
    whole = copied.read_bytes()
    copied.write_bytes(whole[:-9])
    assert reading.survey([tree]).new_logs == 3
    removed.unlink()
    copied.write_bytes(whole)
    add(tree, "ann", 3, day=2, later_s=-100)
    fresh = reading.survey([tree], tmp_path / "other.sqlite")
    # Reading this again would fail.
    before = kept.stat()
    kept.write_bytes(bytes(before.st_size))
    os.utime(kept, ns=(before.st_atime_ns, before.st_mtime_ns))
    again = reading.survey([tree])
    assert (again.new_logs, again.skipped, again.jobs) == (2, [], fresh.jobs)
    assert [(job.job_id, job.logs) for job in again.jobs] == [("3", 2), ("1", 1)]


def test_logs_join_by_user_and_id_and_their_times_overlap(tmp_path):
    alone = add(tmp_path, "ann_b", 1)
    shutil.copy(alone, tmp_path / "zz copy.darshan")
    add(tmp_path, "bob", 1)
    add(tmp_path, "bob", 1, day=9)
    for job_id, later_s in [(2, 0), (2, 1), (3, 0), (3, 500)]:
        add(tmp_path, "cy", job_id, later_s=later_s)
    steps, together, *single = reading.survey([tmp_path]).jobs[:5]
    steps, together = sorted([steps, together], key=lambda job: job.nprocs)
    assert sorted((job.user, job.logs) for job in single) == [("ann_b", 1), ("bob", 1), ("bob", 1)]
    one = single[0]
    assert (steps.nprocs, together.nprocs, together.files) == (1, 2, one.files)
    assert (steps.run_s, steps.io_s) == pytest.approx((2 * one.run_s, 2 * one.io_s))
    assert together.run_s == pytest.approx(one.run_s + 1)
    assert together.io_s == pytest.approx(one.io_s * together.run_s / one.run_s)
    assert together.bytes_written == steps.bytes_written == 2 * one.bytes_written


def test_a_killed_job_has_a_row_and_a_superseded_log_counts_for_nothing():
    folders = ["g-killed-1400-files", "e-horovod-2rank-nonmpi-lib"]
    found = {job.job_id: job for job in reading.survey([GENERATED / f for f in folders]).jobs}
    assert (found["5323"].findings, found["9921"].logs) == ("small-files", 1)
    assert 0 < found["5323"].io_s <= found["5323"].run_s < 5


def test_a_job_with_too_many_records_keeps_its_totals_and_says_so(tmp_path, monkeypatch):
    for later_s in range(3):
        add(tmp_path, "ann", 1, later_s=later_s)
    (whole,) = reading.survey([tmp_path], tmp_path / "other.sqlite").jobs
    monkeypatch.setattr(jobs, "MOST_RECORDS", 100)
    (capped,) = reading.survey([tmp_path]).jobs
    assert (capped.findings, whole.findings) == ("partial-log", "")
    assert (capped.bytes_written, capped.io_s) == (whole.bytes_written, whole.io_s)


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("/opt/bin/python3.11 -u -W ignore /home/me/train.py --key=1", "python3.11 train.py"),
        ("python -m torch.distributed.run x.py", "python torch.distributed.run"),
        ("python -c token='secret'", "python"),
        ("./ior -o /scratch/x", "ior"),
        ("", ""),
    ],
)
def test_a_program_is_named_without_its_arguments(command, program):
    assert logs.program_of(command) == program


def test_the_report_ranks_jobs_and_users_and_can_hide_their_names(tmp_path):
    tree, users = tmp_path / "logs", ["=<b>\x1b", "whitfield"]
    add(tree, users[0], 424201, STARVED)
    for job_id in (424202, 424203):
        add(tree, users[1], job_id)
    add(tree, users[1], 424204).write_bytes(b"")
    found = json.loads(stoker("survey", tree, "--json", "--out", tmp_path / "results").stdout)
    assert [job["job_id"] for job in found["jobs"]] == [424201, 424202, 424203]
    assert [(one["user"], one["jobs"]) for one in found["users"]] == [
        ("whitfield", 2),
        ("=<b>\\x1b", 1),
    ]
    assert ",'=<b>" in (tmp_path / "results/survey.csv").read_text()
    page.write(tmp_path / "results", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "For job 424201 of =&lt;b&gt;\\x1b: Serve the files from the nodes" in text
    hidden = stoker("survey", tree, "--hide-names", "--out", tmp_path / "results")
    text = "".join(path.read_text() for path in (tmp_path / "results").iterdir())
    text += hidden.stdout + hidden.stderr
    assert "job-3,user-2,program-2" in text
    assert not any(name in text for name in ("whitfield", "<b>", "42420", "checkpoint.py"))


def test_a_terminal_gets_a_progress_bar(tmp_path):
    for job_id in (1, 2):
        add(tmp_path, "ann", job_id)
    screen, terminal = pty.openpty()
    subprocess.run(["stoker", "survey", tmp_path], stderr=terminal, check=True)
    assert b"2/2" in os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)


def test_bad_input_gets_one_line_and_no_table(tmp_path):
    def line(*words):
        return refusal("stoker", "survey", *words, "--out", tmp_path / "results")

    assert "gone does not exist" in line(tmp_path / "gone")
    assert "holds no Darshan log" in line(tmp_path)
    (notes := tmp_path / "notes").write_text("my notes\n" * 50)
    assert f"no log can be read: {notes} is not a Darshan log." in line(notes)
    assert "give another --index" in line(add(tmp_path, "ann", 1), "--index", notes)
    assert notes.read_text() == "my notes\n" * 50
    assert not (tmp_path / "results").exists()
