"""The main job, in a project whose path has a space."""

import shutil

import pytest
from projects import Project
from running import refusal, run, stoker

DEMO = ["--configfile", "workflow/studies/demo.yaml"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("demo") / "my project")
    project.repeat_once()
    run("make", "demo", cwd=project.folder)
    return project


def test_each_source_has_a_measured_cold_row_at_one_and_two_ranks(demo):
    rows = demo.rows()
    points = [(row["source"], row["ranks"]) for row in rows]
    assert points == [("shared", "1"), ("shared", "2"), ("store", "1"), ("store", "2")]
    states = {(row["kind"], row["cache"], row["status"], row["launcher"]) for row in rows}
    assert states == {("measured", "cold", "ok", "local")}
    assert all(float(row["val_accuracy"]) > 0.85 for row in rows)


def test_weights_are_the_same_from_each_source_and_on_each_rank(demo):
    weights = {1: [], 2: []}
    for record in demo.records("local"):
        weights[record["ranks"]] += [note["weights"] for note in record["notes"]]
    assert weights[1] == [weights[1][0]] * 2
    assert weights[2] == [weights[2][0]] * 4
    assert weights[1][0] != weights[2][0]


def test_a_second_run_does_nothing(demo):
    assert "Nothing to be done" in run("make", "demo", cwd=demo.folder).stderr


def test_local_records_do_not_stand_in_for_slurm_points(demo):
    planned = demo.snakemake("--profile=slurm", "--dry-run", *DEMO, "--", "scaling_sweep").stdout
    assert planned.count("rule measure_point") == 4


def test_a_repack_reruns_the_points(demo):
    planned = demo.snakemake(
        "--dry-run", *DEMO, "--forcerun", "results/packs/mnist.json", "--", "all"
    )
    assert planned.stdout.count("rule measure_point") == 4


def test_the_report_needs_only_results(demo, tmp_path):
    stoker("init", tmp_path)
    (tmp_path / "config.yaml").unlink()
    shutil.copytree(demo.folder / "results", tmp_path / "results")
    run("make", "report", cwd=tmp_path)
    page = (tmp_path / "reports/report.html").read_text()
    assert page == (demo.folder / "reports/report.html").read_text()
    assert "data:image/svg+xml" in page


def test_the_store_trains_after_the_source_has_moved_away(demo, tmp_path):
    record = demo.folder / "results/scaling/local/digits/store/1-1.json"
    before = demo.records("local")[2]["notes"]
    shutil.move(demo.folder / "data", tmp_path / "away")
    record.unlink()
    demo.snakemake(*DEMO, "--", record.relative_to(demo.folder))
    assert not (demo.folder / "data").exists()
    assert demo.records("local")[2]["notes"] == before


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    assert "Makefile exists" in refusal("stoker", "init", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
