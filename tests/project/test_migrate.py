"""Projects that earlier releases made and ran, under this version.

Each archive holds what `snakemake --cores 1 scaling_sweep baseline compressors` left under that
commit, and must never be made again. That of 56109f7 also holds the project's own rules.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from projects import Project
from running import ROOT, on_cluster, run, stoker

from stoker.studies.baseline.rows import Rate
from stoker.studies.engine import upgrades
from stoker.studies.scaling import table

RELEASES = ["0af8a8b", "56109f7"]
TABLE = "results/scaling.csv"


def unpack(release, folder):
    with tarfile.open(Path(__file__).with_name(f"project-{release}.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return Project(folder)


def upgraded(release, tmp_path):
    """Return the project after the steps that the changelog gives for it."""
    old = unpack(release, tmp_path / "OLD")
    if release == "56109f7":
        (old.folder / ".envs").symlink_to(ROOT / ".envs")
        return old
    (steps,) = re.findall(
        r"```sh\n(stoker init.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.DOTALL
    )
    run("bash", "-ec", steps, cwd=tmp_path)
    return Project(tmp_path / "NEW")


def measured(paths):
    return {path for path in paths if path.endswith(".json")}


def change(project, old, new):
    config = project.folder / "config.yaml"
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


def rates(project):
    return {(row["workload"], row["source"]): row["samples_per_s"] for row in project.rows()}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.slow
def test_a_project_keeps_its_results_and_measures_only_the_new_store(release, tmp_path):
    project = upgraded(release, tmp_path)
    before, old_rates, baseline = project.files(), rates(project), project.rows("baseline")
    stores = {f"results/scaling/local/{name}/store/1-1.json" for name, _ in old_rates}
    assert measured(project.planned()) == stores
    assert project.files() == before
    assert "the source `staged` takes over" in project.snakemake().stderr
    new_rates = rates(project)
    for (name, source), rate in old_rates.items():
        assert new_rates[name, source.replace("store", "staged")] == rate
        assert new_rates[name, "store"] not in ("", rate)
    assert [row["rate"] for row in project.rows("baseline")] == [row["rate"] for row in baseline]
    after = project.files()
    assert all(after[path] == before[path] for path in before if not path.startswith("results/"))
    again = project.snakemake().stderr
    assert "Nothing to be done" in again and "takes over" not in again
    change(project, "max_files: 20", "max_files: 10")
    assert measured(project.planned()) == {"results/compressors/local/photos.json"}


@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_of_staged_measures_nothing_again(release, tmp_path):
    project = upgraded(release, tmp_path)
    assert measured(project.planned("--config", "scaling={sources: [shared, staged]}")) == set()


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_record_without_a_fingerprint_gets_the_settings_it_was_made_with(has_metadata, tmp_path):
    project = upgraded("0af8a8b", tmp_path)
    if not has_metadata:
        shutil.rmtree(project.folder / ".snakemake")
    change(project, "nodes: [1]", "nodes: [1], sources: [shared, staged]")
    change(project, "step_ms: 5,", "step_ms: 50,")
    points = {f"results/scaling/local/job/{source}/1-1.json" for source in ("shared", "staged")}
    assert measured(project.planned()) == points
    # This run migrates the records, and replaces results/project.json.
    project.snakemake("results/compressors.csv")
    assert json.loads((project.folder / min(points)).read_text())["format_version"] == 2
    assert measured(project.planned()) == points
    change(project, "step_ms: 50,", "step_ms: 5,")
    assert measured(project.planned()) == set()


def test_a_script_that_is_edited_after_the_migration_outdates_its_old_points(tmp_path):
    project = upgraded("56109f7", tmp_path)
    change(project, "[shared, store]", "[shared]")
    project.snakemake("results/scaling.csv")
    with (project.folder / "train.py").open("a") as script:
        script.write("time.sleep(1)\n")
    assert measured(project.planned()) == {"results/scaling/local/own/shared/1-1.json"}


@pytest.mark.slow
def test_the_profile_of_the_last_release_submits_points(tmp_path):
    project = upgraded("56109f7", tmp_path)
    sweep = ["--config", "scaling={workloads: job, sources: store}"]
    on_cluster(1, "snakemake", "--profile=slurm", TABLE, *sweep, cwd=project.folder)
    assert [(row["launcher"], row["status"]) for row in project.rows()] == [("slurm", "ok")]


@pytest.mark.slow
def test_old_tables_are_reported_and_compared_as_they_lie(tmp_path):
    projects = [unpack(release, tmp_path / release) for release in RELEASES]
    before = [project.files() for project in projects]
    for project in projects:
        rows = table.read(project.folder / TABLE)
        assert set(rows["source"]) == {"shared", "staged"} and (rows["job_s"] > 0).all()
        assert set(Rate.read(project.folder / "results", "baseline")["ranks_per_node"]) == {1}
        stoker("internal", "report", cwd=project.folder)
    stoker("compare", *RELEASES, cwd=tmp_path)
    assert "job from staged" in (tmp_path / "reports/compare.html").read_text()
    assert [project.files() for project in projects] == before


def test_an_old_job_that_was_extrapolated_from_its_first_epoch_loses_its_time():
    old = {"source": "cache", "samples_per_s": 10, "epochs": 20, "job_s": 106, "timed_share": 0.02}
    assert upgrades.point(old, 300) == {"job_s": None, "wait_s": None}
    assert upgrades.point(old | {"later_samples_per_s": 900}, 300) == {}
