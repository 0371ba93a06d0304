"""The `checkpoint` target."""

import pytest
from projects import Project
from running import on_cluster

SMALL = {"runs": 2, "steps": 4, "every": 2, "batch": 2, "max_files": 6}
CASES = [
    ("none", "", ""),
    ("direct", "slow", ""),
    ("direct", "fast", ""),
    ("buffer", "slow", "fast"),
    ("run-buffer", "slow", "fast"),
]


def check(project):
    rows = project.rows("checkpoint")
    assert [(row["method"], row["tier"], row["buffer"]) for row in rows] == CASES
    assert [row["checkpoints"] for row in rows] == ["0", "2", "2", "2", "2"]
    assert len({row["checkpoint_bytes"] for row in rows[1:]}) == 1
    assert all(0 < float(row["stall_s"]) < float(row["run_s"]) for row in rows[1:])
    assert len({row["run"] for row in project.rows("checkpoint_activity")}) == 10
    page = (project.folder / "reports/report.html").read_text()
    assert "to slow through fast" in page
    assert (project.folder / "reports/figures/checkpoint_activity.png").exists()


def configured(folder, fast):
    project = Project.create(folder / "my project")
    tiers = {"slow": {"path": folder / "slow"}, "fast": {"path": fast, "local": True}}
    project.configure(tiers=tiers, checkpoint=SMALL)
    return project


@pytest.mark.slow
def test_on_a_laptop(tmp_path):
    project = configured(tmp_path, tmp_path / "fast")
    project.snakemake("checkpoint")
    check(project)
    assert [*(tmp_path / "slow").iterdir(), *(tmp_path / "fast").iterdir()] == []


@pytest.mark.long
def test_as_a_job(tmp_path):
    project = configured(tmp_path, "$LOCAL_SCRATCH")
    done = on_cluster(1, "snakemake", "--profile=slurm", "checkpoint", cwd=project.folder)
    check(project)
    assert "left in local scratch" not in done.stderr
