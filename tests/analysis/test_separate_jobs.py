"""The logs of different jobs are never added up as one."""

import shutil
import sys

import pytest
from running import REFERENCE, on_cluster, refusal, run, stoker, stoker_json

GENERATED = REFERENCE / "darshan-generated"


@pytest.mark.parametrize("command", [["advise"], ["parse", "darshan"]])
def test_two_profiles_are_refused_by_name(tmp_path, dataset, command):
    for name in "ab":
        stoker("profile", "--out", tmp_path / "all" / name, "--", "cat", dataset / "hello.txt")
    line = refusal("stoker", *command, tmp_path / "all")
    assert "2 different jobs" in line and f"{tmp_path}/all/b or {tmp_path}/all/a." in line


def test_a_sites_logs_of_two_jobs_in_one_folder(tmp_path):
    for name in "a-smallfiles-1thread-dxt", "e-horovod-2rank-mpi-lib":
        for log in (GENERATED / name / "logs").iterdir():
            shutil.copyfile(log, tmp_path / log.name)
    assert "2 different jobs" in refusal("stoker", "parse", "darshan", tmp_path)


def test_windows_of_two_jobs_in_one_folder(tmp_path, dataset):
    code = "import sys; from stoker import profile; profile.start('out'); open(sys.argv[1]).read()"
    for number in 9000001, 9000002:
        run(
            sys.executable,
            "-c",
            code,
            dataset / "hello.txt",
            cwd=tmp_path,
            env={"SLURM_JOB_ID": number},
        )
    stoker("profile", "--out", tmp_path / "out", "--convert")
    assert "out/*_id9000002-*.darshan" in refusal("stoker", "advise", tmp_path / "out")
    logs = tmp_path.glob("out/*_id9000002-*.darshan")
    assert stoker_json("parse", "darshan", *logs, "--under", dataset)["posix"]["opens"] == 1


def test_the_tasks_of_one_step_are_one_job_and_the_next_step_is_refused(tmp_path, dataset):
    script = """srun stoker profile --out out -- cat "$0"
        srun stoker profile --out out -- cat "$0" 2>&1 || true"""
    done = on_cluster(
        2, "salloc", "-Q", "-N2", "bash", "-ec", script, dataset / "hello.txt", cwd=tmp_path
    )
    assert done.stdout.count("already holds a profile") == 2
    assert (
        stoker_json("parse", "darshan", tmp_path / "out", "--under", dataset)["posix"]["opens"] == 2
    )
