"""The target `survey`."""

import re

import pytest
from darshan_logs import as_job
from running import REFERENCE

LOG = next((REFERENCE / "darshan-generated").glob("d-checkpoint-dxt/logs/*python*")).read_bytes()


def add(tree, user, job_id):
    tree.mkdir(exist_ok=True)
    path = tree / f"{user}_python_id{job_id}-1_5-1-1-1_1.darshan"
    path.write_bytes(as_job(LOG, job_id, sum(map(ord, user)), 0))


@pytest.mark.slow
def test_it_reads_new_logs_each_time_and_can_hide_the_names(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tree = tmp_path / "site's logs"
    add(tree, "annabel", 881203)
    assert "survey.logs is missing" in project.snakemake("survey", status=1).stderr
    project.configure(survey={"logs": tree})
    project.snakemake("survey")
    assert "annabel" in (project.folder / "reports/report.html").read_text()
    add(tree, "bertram", 881377)
    project.configure(survey={"logs": tree, "hide_names": True})
    project.snakemake()
    assert [row["user"] for row in project.rows("survey")] == ["user-1", "user-2"]
    for path in (*project.folder.glob("re*s/**/*.[chj]*"), project.folder / "logs/survey.log"):
        assert not re.search("annabel|bertram|881203", path.read_text()), path
