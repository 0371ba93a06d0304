"""The `profile` target, at a tiny size."""

import html
import shutil
from pathlib import Path

import pytest
from projects import Project
from running import ROOT, on_cluster, stoker_json

from stoker.analysis import digest
from stoker.errors import StokerError

GOLDEN = Path(__file__).parent / "digest-1.json"
SMALL = {"batch": 4, "threads": 4, "stream_batch": 4, "overhead_batch": 2}


def configured(folder, **profile):
    project = Project.create(folder)
    project.configure(
        datasets={
            "photos": {"synthetic": "caltech", "files": 48},
            "programs": {"synthetic": "malware", "files": 40, "scale": 0.05},
        },
        profile={
            "images": {"dataset": "photos", **SMALL},
            "malware": {"dataset": "programs", "stage_under": "100kB", **SMALL},
            **profile,
        },
    )
    return project


@pytest.mark.slow
def test_the_cases_count_the_true_io_and_reach_the_report(tmp_path):
    project = configured(tmp_path / "project", cases=["stream", "malware"])
    (project.folder / "results/profiles").mkdir(parents=True)
    shutil.copy(GOLDEN, project.folder / "results/profiles")
    project.snakemake("profile")
    runs = {(row["case"], row["variant"]): row for row in project.rows("profile")}
    staged = runs["malware", "staged"]
    assert {(r["files"], r["reads"], r["zero_length_reads"]) for r in runs.values()} == {
        ("40", "80", "40")
    }
    assert 0 < float(staged["staged_byte_share"]) < float(staged["staged_file_share"]) < 1
    assert [row["case"] for row in project.rows("profile_windows")] == 2 * ["images"] + 2 * [
        "malware"
    ]
    page = html.unescape((project.folder / "reports/report.html").read_text())
    for text in ("files and bytes staged", "Advice: shared, malware, staged", "a <b>point</b>"):
        assert text in page
    assert digest.read(GOLDEN).findings[0].fix in page
    assert not list(project.folder.glob("data/stoker-test-*"))


def test_a_newer_or_damaged_digest_is_refused(tmp_path):
    for text, cause in [('{"format_version": 3}', "newer version"), ("[", "damaged")]:
        (tmp_path / "digest.json").write_text(text)
        with pytest.raises(StokerError, match=cause):
            digest.read(tmp_path / "digest.json")


@pytest.mark.long
def test_alexnet_its_checkpoints_and_the_overhead_as_a_slurm_job(tmp_path):
    project = configured(tmp_path / "project", cases=["images", "checkpoint", "overhead"], runs=1)
    on_cluster(1, "snakemake", "--profile=slurm", "profile", cwd=project.folder)
    runs = {(row["case"], row["variant"]): row for row in project.rows("profile")}
    for variant in ("one-thread", "threads"):
        row = runs["images", variant]
        assert (row["files"], row["reads"], row["zero_length_reads"]) == ("48", "96", "48")
    saves = runs["checkpoint", "saves"]
    assert saves["steps"] == "10"
    assert int(saves["stdio_bytes_written"]) > 10 * 500_000
    kept = stoker_json("parse", "darshan", project.folder / "results" / saves["logs"])
    assert kept["stdio"]["writes"] == int(saves["stdio_writes"])
    rows = project.rows("profile_overhead")
    assert len({(row["case"], row["recording"]) for row in rows}) == 8
    for row in rows:
        added = float(row["recorded_s"]) / float(row["plain_s"]) - 1
        assert float(row["overhead"]) == pytest.approx(added, abs=1e-4)
    # A single run gives no interval to draw.
    assert not (project.folder / "reports/figures/profile-overhead.pdf").exists()
    overlay = ROOT / "workflow/studies/tf-darshan.yaml"
    assert "measure" in project.snakemake("profile", "--dry-run", "--configfile", overlay).stdout
