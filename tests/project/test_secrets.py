"""A secret in `setup` or in a command reaches the training, and nothing that the workflow keeps."""

import json
import shutil
import sys

import pytest
from projects import Project
from running import on_cluster, run

TABLE = "results/scaling.csv"
TRAIN = """
import glob, os, sys, time
given = [*sys.argv[3:], os.environ["WANDB_API_KEY"]]
assert [word[-11:] for word in given[1:]] == ["swordfish-1", "swordfish-2", "swordfish-3"]
print(*given)
assert os.environ["MODE"] == "good", f"cannot log in with {given[-1]}"
for path in glob.glob(sys.argv[1] + "/*/*"):
    open(path, "rb").read()
    time.sleep(0.01)
"""
ENVIRONMENT = {"HF_TOKEN": "swordfish-1"}


def configure(project, mode="good", key="swordfish-3"):
    command = f"{sys.executable} train.py {{data}} {{out}} --token $HF_TOKEN --api-key=swordfish-2"
    workload = {"command": command, "dataset": "photos", "batch": 4, "epochs": 1}
    project.configure(
        datasets={"photos": {"synthetic": "caltech", "files": 400, "scale": 0.02}},
        workloads={"job": workload | {"setup": [f"export MODE={mode} WANDB_API_KEY={key}"]}},
        scaling={"workloads": "job", "nodes": 1, "sources": ["shared"], "profile": True},
    )


def holders(project, *outputs):
    files = (path for path in project.folder.rglob("*") if path.is_file())
    files = (path for path in files if ".envs" not in path.parts and path.parent != project.folder)
    found = [str(path) for path in files if b"swordfish" in path.read_bytes()]
    return found + [text for text in outputs if "swordfish" in text]


@pytest.fixture
def project(tmp_path):
    project = Project.create(tmp_path / "project")
    (project.folder / "train.py").write_text(TRAIN)
    return project


@pytest.mark.slow
def test_a_sweep_keeps_no_secret_and_still_notices_a_change(project, tmp_path):
    configure(project)
    done = project.snakemake("--printshellcmds", "scaling_sweep", env=ENVIRONMENT)
    (record,) = project.records("local")
    assert record["status"] == "ok" and "MODE=good" in json.dumps(record["fingerprint"])
    assert not holders(project, done.stdout, done.stderr)
    assert "WANDB_API_KEY=" in (project.folder / "reports/report.html").read_text()
    moved = Project(shutil.copytree(project.folder, tmp_path / "moved", symlinks=True))
    assert not moved.planned(TABLE)
    # An earlier release kept the whole setting.
    path = moved.folder / "results/scaling/local/job/shared/1-1.json"
    old = json.loads(
        path.read_text()
        .replace("<secret:WANDB_API_KEY>", "swordfish-3")
        .replace("<secret:API_KEY>", "swordfish-2")
    )
    del old["fingerprint"]["digests"]
    path.write_text(json.dumps(old | {"format_version": 1}))
    moved.snakemake(TABLE, env=ENVIRONMENT)
    assert moved.records("local")[0]["started_at"] == record["started_at"] and not holders(moved)
    for change in {"mode": "other"}, {"key": "swordfish-4"}:
        configure(moved, **change)
        assert "results/scaling/local/job/shared/1-1.json" in moved.planned(TABLE)


@pytest.mark.slow
def test_a_failed_slurm_job_keeps_no_secret(project):
    configure(project, mode="bad")
    words = ["snakemake", "--profile=slurm", TABLE]
    done = on_cluster(1, *words, cwd=project.folder, env=ENVIRONMENT, status=1)
    (record,) = project.records("slurm")
    assert record["status"].endswith("cannot log in with <secret:WANDB_API_KEY>")
    assert not holders(project, done.stdout, done.stderr)


def test_a_job_without_its_held_settings_says_so(tmp_path):
    job = json.dumps({"spec": "<secret:$STOKER_HELD_0a>"})
    said = run("stoker", "internal", "run-job", job, status=None, cwd=tmp_path)
    assert said.returncode and "Start it through snakemake" in said.stderr
