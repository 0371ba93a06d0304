"""When the workflow packs, warns and refuses."""

import json
import shlex
import shutil

import pytest
import trees
from projects import Project
from running import refusal, run, stoker_json


@pytest.fixture
def project(tmp_path, dataset):
    project = Project.create(tmp_path / "project")
    configure(project, datasets={"a $(b)": {"path": str(dataset)}}, tiers={"t": {"path": "tier"}})
    return project


def configure(project, **settings):
    (project.folder / "config.yaml").write_text(json.dumps(settings))


def packed_files(project):
    (pack,) = (project.folder / "tier").iterdir()
    return stoker_json("info", pack)["files"]


def test_a_changed_dataset_gets_a_warning_with_a_command_that_repacks(project, dataset):
    project.snakemake("pack")
    (dataset / "new").touch()
    said = project.snakemake("pack").stderr
    assert "Nothing to be done" in said
    assert packed_files(project) == 4
    (warning,) = (line for line in said.splitlines() if "differs from its pack" in line)
    run(*shlex.split(warning.split("Run: ")[1]), cwd=project.folder)
    assert packed_files(project) == 5


def test_a_sweep_never_measures_a_stale_pack(project, dataset):
    workloads = {"w": {"model": "cnn", "dataset": "d", "batch": 1}}
    scaling = {"workloads": "w", "nodes": 1}
    configure(project, datasets={"d": {"path": str(dataset)}}, workloads=workloads, scaling=scaling)
    project.snakemake("pack")
    trees.overwrite_keeping_size_and_mtime(dataset / "hello.txt")
    said = project.snakemake("scaling_sweep", status=1).stderr
    assert "1 changed (such as hello.txt)" in said
    assert "would measure a stale pack" in said


def test_a_stamp_whose_pack_is_gone_is_out_of_date(project):
    project.snakemake("pack")
    shutil.rmtree(project.folder / "tier")
    project.snakemake("pack")
    assert packed_files(project) == 4


@pytest.mark.slow
def test_a_repack_after_a_purge_waits_for_consent(project, dataset):
    project.snakemake("pack")
    shutil.rmtree(dataset / "train")
    said = project.snakemake("pack", "--forceall", status=1).stderr
    (line,) = (line for line in said.splitlines() if "would lose 2 of its 4 files" in line)
    assert packed_files(project) == 4
    project.snakemake("pack", *shlex.split(line.split("or add ")[1].rstrip(".")))
    assert packed_files(project) == 2
    assert "Nothing to be done" in project.snakemake("pack").stderr


@pytest.mark.slow
def test_a_list_may_drop_files_but_not_those_that_were_purged(project, dataset, tmp_path):
    listing, names = tmp_path / "list", ["hello.txt", "train/digits.txt", "train/large.bin"]
    listed = {"file_list": str(listing), "path": str(dataset)}
    configure(project, datasets={"d": listed})
    pack = project.folder / "packs/d.pack"
    for count in (3, 2):
        listing.write_text("\n".join(names[:count]))
        listing.chmod(0o600)
        project.snakemake("pack")
    for private in (project.folder / "data/d", pack / "index"):
        assert private.stat().st_mode & 0o077 == 0
    (dataset / names[1]).unlink()
    assert "would lose 1 of its 2" in project.snakemake("pack", "--forceall", status=1).stderr
    listing.write_text(names[0])
    assert "of its 2 files" in project.snakemake("pack", status=1).stderr
    project.snakemake("pack", "--config", "allow_loss=d")
    assert stoker_json("info", pack)["files"] == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"datasets": {"d": {"path": "absent"}}},
            "absent does not exist. Correct datasets.d.path.",
        ),
        ({"dataset": {}}, 'config.yaml: dataset is not a known key. Did you mean "datasets"?'),
        ({"site": "genric"}, 'Did you mean "generic"?'),
    ],
)
def test_a_bad_config_gives_one_line_and_no_output(project, settings, cause):
    configure(project, **settings)
    assert cause in refusal("snakemake", "--cores=1", "pack", cwd=project.folder)
    assert not (project.folder / "results").exists()


@pytest.mark.slow
def test_a_failed_point_is_a_row_with_its_cause_and_can_run_again(project, pack):
    workloads = {"w": {"model": "cnn", "dataset": "d", "batch": 1}}
    scaling = {"workloads": "w", "nodes": 1}
    configure(project, datasets={"d": {"pack": str(pack)}}, workloads=workloads, scaling=scaling)
    project.snakemake("scaling_sweep", status=1)
    (row,) = project.rows()
    assert (row["source"], row["samples_per_s"]) == ("store", "")
    assert ".png files in class folders" in row["status"]
    again = project.snakemake("scaling_sweep", "--dry-run", "--config", "retry_failed=true")
    assert "rule measure_point" in again.stdout


def test_a_store_point_that_bypasses_the_store_fails(project, pack):
    workloads = {"w": {"model": "cnn", "dataset": "d", "batch": 1, "python": "true"}}
    scaling = {"workloads": "w", "nodes": 1}
    configure(project, datasets={"d": {"pack": str(pack)}}, workloads=workloads, scaling=scaling)
    project.snakemake("scaling_sweep", status=1)
    assert project.rows()[0]["status"] == "the store served no read"


def test_the_workflow_passes_snakemakes_lint(project):
    assert "good condition" in project.snakemake("--lint").stderr
