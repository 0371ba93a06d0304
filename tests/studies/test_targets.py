"""`baseline`, `ingest` and `miniapp`, on a user's own images, some of them bad."""

import itertools
import json

import pytest
from projects import Project
from running import on_cluster

from stoker.studies.datasets import synthetic
from stoker.studies.datasets.recipes import Synthetic

BAD = {"class000/cut.jpg", "class001/notes.txt", "empty"}
TARGETS = ["baseline", "ingest", "miniapp"]


def configured(folder, tiers, baseline=None, ingest=None, miniapp=None):
    images = folder / "images"
    synthetic.write(Synthetic(shape="caltech", files=24), images)
    (images / "class000/cut.jpg").write_bytes(
        (images / "class000/00000000.jpg").read_bytes()[:2000]
    )
    (images / "class001/notes.txt").write_text("not an image")
    (images / "empty").mkdir()
    project = Project.create(folder / "my project")
    runs = {"dataset": "=mine", "runs": 2, "batch": 8, "threads": 2}
    project.configure(
        tiers=tiers,
        datasets={"=mine": {"path": images}},
        baseline={"runs": 2, "size": "8M", "files": 20, "file_sizes": ["1K", "256K"]}
        | (baseline or {}),
        ingest=runs | (ingest or {}),
        miniapp=runs | {"batches": []} | (miniapp or {}),
    )
    return project


def check(project, ingested, trained):
    reads = [row for row in project.rows("baseline") if row["test"].endswith("read")]
    for rows in (reads, *map(project.rows, ("baseline_reads", "ingest", "miniapp"))):
        assert {(row["cache"], row["kind"]) for row in rows} == {("cold", "measured")}
    assert {
        (row["tier"], row["source"], row["mode"], row["skipped"], row["synthetic"])
        for row in project.rows("ingest")
    } == {
        (tier, source, *mode, "0")
        for tier in ingested
        for source in ("files", "store")
        for mode in (("decode", "2"), ("read", "0"))
    }
    costs = [
        (row["tier"], row["prefetch"], row["io_cost_s"] != "") for row in project.rows("miniapp")
    ]
    assert costs == [(tier, *case) for tier in trained for case in (("0", False), ("1", True))]
    page = (project.folder / "reports/report.html").read_text()
    for study in ("ingest", "miniapp"):
        assert {row["path"] for row in project.rows(f"{study}_skipped")} == BAD
        assert project.rows(f"{study}_activity")
    assert [page.count(name) for name in BAD - {"empty"}] == [2, 2]
    records = [json.loads(path.read_text()) for path in project.folder.glob("results/*/*/*.json")]
    spans = sorted((r["started_at"], r["started_at"] + r["elapsed_s"]) for r in records)
    assert all(before[1] < after[0] for before, after in itertools.pairwise(spans))


@pytest.mark.slow
def test_on_a_laptop(tmp_path):
    project = configured(tmp_path, {"disk": {"path": tmp_path / "tier", "local": True}})
    project.snakemake(*TARGETS)
    check(project, ["disk"], ["disk"])
    assert list((tmp_path / "tier").iterdir()) == []
    assert {path.suffix for path in project.folder.glob("reports/figures/ingest.*")} == {
        ".csv",
        ".pdf",
        ".png",
    }
    assert "Nothing to be done" in project.snakemake(*TARGETS).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    "start",
    ["snakemake --profile slurm", "salloc --nodes=2 snakemake --cores=2"],
    ids=["jobs", "salloc"],
)
def test_on_a_cluster_with_a_shared_and_a_local_tier(start, tmp_path):
    tiers = {"shared": {"path": "$SHARED_FS"}, "local": {"path": "$LOCAL_SCRATCH", "local": True}}
    project = configured(tmp_path, tiers)
    script = f'{start} {" ".join(TARGETS)} >&2 && ls -A "$SHARED_FS"'
    done = on_cluster(2, "bash", "-c", script, shared_fs=True, cwd=project.folder, timeout=1500)
    check(project, tiers, tiers)
    places = {(row["tier"], row["nodes"]) for row in project.rows("baseline_reads")}
    assert places == set(itertools.product(tiers, "12"))
    assert done.stdout == ""
    assert "left in local scratch" not in done.stderr
