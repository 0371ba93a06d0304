"""The target `papers`, and its scorecard."""

import pytest
from running import on_cluster

from stoker.config import loader
from stoker.config.settings import Settings
from stoker.studies.acceptance import claims
from stoker.studies.engine import tables
from stoker.studies.engine.records import JobRecord
from stoker.studies.profile.rows import CaseRun
from stoker.studies.tfdata.ingest import IngestRate

TINY = {
    "datasets": {
        "papers-em": {"files": 16, "scale": 0.05},
        "papers-images": {"files_per_node": 64},
    },
    "baseline": {"runs": 2, "size": "8M", "files": 20},
    "ingest": {"runs": 2, "max_files": 16, "batch": 8},
    "miniapp": {"runs": 2, "max_files": 32, "batch": 8, "batches": 4},
    "checkpoint": {"runs": 2, "small": True},
    "profile": {"runs": 1, "images": {"max_files": 96}, "malware": {"max_files": 12}},
    "compressors": {"max_files": 8},
    "tune": {"check_runs": 2},
    "scaling": {"repeats": 1},
}


def test_a_shape_follows_the_interval_and_a_single_run_only_hints(tmp_path):
    def write(kind, study, *rows):
        record = JobRecord(status="ok", rows={"": list(rows)})
        tables.write(kind.table([record]), tmp_path / f"{study}.csv")

    def ingest(threads, rate):
        rates = {"images_per_s" + end: rate + more for end, more in ends.items()}
        return {"mode": "decode", "threads": threads, "runs": 4, "baseline_share": 0.9, **rates}

    ends = {"": 0, "_min": -2, "_max": 2}
    write(IngestRate, "ingest", ingest(8, 300), ingest(1, 100))
    counts = {"case": "images", "variant": "one-thread", "reads": 90, "zero_length_reads": 30}
    write(CaseRun, "profile", counts | {"wait_share": 0.8})
    card = claims.scorecard(tmp_path).set_index("claim")
    found = card[card["shape"] != "not measured"]
    assert found[["ours", "shape"]].to_numpy().tolist() == [
        ["3x (2.87 to 3.14)", "same"],
        ["90%", "seems to differ"],
        ["80%", "seems the same"],
        ["33.3%", "differs"],
    ]


def test_a_users_own_folder_named_papers_is_left_alone(project):
    (own := project.folder / "papers").mkdir()
    (own / "config.yaml").write_text("mine")
    assert "which holds other files" in project.snakemake("papers", status=1).stderr
    assert [path.read_text() for path in own.iterdir()] == ["mine"]


@pytest.mark.long
def test_a_run_that_is_ended_leaves_no_job_behind(project):
    script = """snakemake --profile slurm papers >&2 &
        until squeue --noheader --format=%j | grep -q measure_; do sleep 0.2; done
        kill -TERM $!; wait $! || echo failed
        squeue --noheader --states=pending,running; pgrep snakemake || echo ended"""
    assert on_cluster(1, "bash", "-c", script, cwd=project.folder).stdout.endswith(
        "failed\nended\n"
    )


@pytest.mark.long
def test_one_command_scores_every_claim_and_replaces_no_result(project):
    sizes = project.folder / "workflow/studies/papers.yaml"
    tiny = loader.validate(Settings, [loader.read(sizes), ("tiny", TINY)])
    sizes.write_text(loader.dump(tiny.model_dump(mode="json", exclude_unset=True)))
    project.configure(tiers={"scratch": {"path": "$SHARED_FS"}})
    script = "snakemake --profile slurm papers --dry-run && snakemake --profile slurm papers"
    options = {"shared_fs": True, "strict": False, "timeout": 1800}
    done = on_cluster(2, "bash", "-c", script, cwd=project.folder, **options)
    assert "measure_bandwidth" in done.stdout and "node-hours" in done.stdout
    rows = project.rows("papers")
    assert [row["claim"] for row in rows] == [claim.text for claim in claims.CLAIMS]
    # squashfuse is optional.
    assert [row for row in rows if not row["ours"] and "FUSE" not in row["claim"]] == []
    assert [path.name for path in project.folder.glob("results/*")] == ["papers.csv"]
    assert rows[-1]["ours"] in (project.folder / "reports/papers.html").read_text()
