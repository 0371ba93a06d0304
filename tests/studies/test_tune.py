"""The `tune` target and its predictions."""

import json
import math
import random
import re
from dataclasses import replace

import pytest
from projects import Project
from running import on_cluster, run, stoker_json

from stoker.config.plan import Candidate
from stoker.studies.engine.records import JobRecord
from stoker.studies.tune.check import first_to_keep_up
from stoker.studies.tune.prediction import Curve, Schedule, Situation, break_even_epochs

# 1 ms for each file and 10 ms for each MB, against a hundredth of that.
SLOW, FAST = (Curve([0, 1e8], [1e-3 / times, 1.001 / times]) for times in (1, 100))
MIXED = Situation(
    sizes=[(1e4, 0.9), (1e6, 0.1)],
    dataset_bytes=10**9,
    nodes=1,
    room_bytes=10**8,
    files_per_step=10,
    step_s=0.01,
    is_sync=True,
    decode_threads=1,
    local=FAST,
    spread=FAST,
    shared=SLOW,
)
RAW, ZSTD = (
    Candidate(name="none", ratio=1, decode_us=1e-9),
    Candidate(name="zstd", ratio=12, decode_us=100),
)
QUICK = {
    "baseline": {"runs": 2, "files": 40, "file_sizes": ["1K", "64K"]},
    "compressors": {"codecs": ["lz4hc:9", "zstd:3", "xz:0"], "max_bytes": "200K"},
}


def test_staging_small_files_first_is_never_predicted_to_lose():
    assert MIXED.read_s(1, 0) == pytest.approx(0.9 * 1.1e-3 + 0.1 * 11e-3)
    rng = random.Random(0)
    for _ in range(200):
        sizes = sorted((10 ** rng.uniform(2, 8), 0.2) for _ in range(5))
        situation, share = replace(MIXED, sizes=sizes), rng.random()
        small, large = (situation.read_s(1, share, first) for first in (True, False))
        assert situation.read_s(1, 1) < small <= large * (1 + 1e-9) < situation.read_s(1, 0)


def test_a_rejected_codec_is_used_only_where_it_makes_the_data_fit():
    assert MIXED.pick(RAW, [ZSTD]) == ZSTD
    assert replace(MIXED, room_bytes=2 * 10**9).pick(RAW, [ZSTD]) == RAW


def test_a_planned_codec_that_is_too_slow_gives_way_to_one_that_stages_as_much():
    codecs = [RAW, Candidate(name="lz4", ratio=11, decode_us=10), ZSTD]
    slow = {"zstd": 0.93, "lz4": 0.95, "none": 1}
    tight, roomy = (replace(MIXED, room_bytes=n).fallbacks("zstd", codecs) for n in (10**8, 10**10))
    assert (tight, roomy) == (codecs[:0:-1], codecs[::-1])
    assert [first_to_keep_up(ladder, slow, 0).name for ladder in (tight, roomy)] == ["lz4", "none"]
    assert first_to_keep_up(roomy, slow, 0.05) == first_to_keep_up(roomy, {}, 0) == ZSTD


@pytest.mark.parametrize(
    ("after", "epochs"),
    [
        (Schedule(3, 4, 2), 0.5),
        (Schedule(14, 4, 2), 3),
        (Schedule(1, 11, 4), 2),
        (Schedule(7, 4, 6), math.inf),
    ],
)
def test_the_break_even_is_where_the_totals_meet(after, epochs):
    before = Schedule(0, 10, 6)
    assert break_even_epochs(before, after) == epochs
    assert math.isinf(epochs) or before.total_s(epochs) == after.total_s(epochs)


@pytest.mark.slow
def test_data_twice_the_capacity_runs_from_local_storage_once_compressed(tmp_path):
    project = Project.create(tmp_path / "my project")
    project.configure(
        datasets={"scans": {"synthetic": "lung", "files": 200, "scale": 0.02}},
        workloads={"it's": {"step_ms": 20, "dataset": "scans", "batch": 10, "epochs": 2}},
        tune={
            "capacity": "2500K",
            "check": "xz:0",
            "check_runs": 2,
            "runs": 2,
            "max_batch": 20,
            "min_batch_per_gpu": 10,
        },
        **QUICK,
    )
    config = (project.folder / "config.yaml").read_text()
    project.snakemake("tune")
    old, new = (
        stoker_json("info", project.folder / f"packs/scans{end}.pack") for end in ("", "-tuned")
    )
    assert old["bytes"] > 2 * 2500 * 1024 > 2 * new["stored_bytes"]
    assert (
        old["id"]
        == json.loads((project.folder / "results/packs/scans.json").read_text())["pack"]["id"]
    )
    assert (project.folder / "config.yaml").read_text() == config
    before, predicted, after = project.rows("tune")
    assert [row["kind"] for row in (before, predicted, after)] == [
        "emulated",
        "predicted",
        "emulated",
    ]
    assert (after["shared_reads"], after["cache"], before["gain"]) == ("0", "cold", "1")
    assert before["runs"] == after["runs"] == "2"
    assert float(after["gain_low"]) < float(after["gain"]) < float(after["gain_high"])
    # The whole job holds more than its steps: its launch, and for `after` the staging.
    assert float(after["total_s"]) > float(after["stage_s"]) + 2 * 20 * 0.02
    log = (project.folder / "logs/tune/local/prove.log").read_text()
    assert re.findall(r"training it's, (\w+)", log) == ["shared", "store"] * 2
    assert project.rows("tune_codecs")[0]["relative"] == "1"
    plan = stoker_json("plan", project.folder / "results/tune/plan.yaml")
    assert (plan["min_nodes"], plan["max_nodes"]) == (1, 2)
    assert "page cache anyway" in (project.folder / "reports/report.html").read_text()
    assert "100% local" in run("bash", "results/tune/train.sbatch", cwd=project.folder).stderr
    project.snakemake("--configfile=results/tune/overlay.yaml", "--", "pack")
    assert stoker_json("info", project.folder / "packs/scans-tuned.pack")["id"] == new["id"]


@pytest.mark.slow
def test_on_two_nodes_each_job_runs_once_and_only_the_repack_has_one_node(tmp_path):
    """A job that measured `before` again on its one node would make up a gain of 2."""
    project = Project.create(tmp_path / "project")
    project.configure(
        datasets={"photos": {"synthetic": "caltech", "files": 48, "scale": 0.2}},
        workloads={"fed": {"step_ms": 20, "batch": 4, "dataset": "photos", "epochs": 1}},
        tune={"nodes": 2, "max_files": 48, "check": [], "runs": 1},
        **QUICK,
    )
    script = 'snakemake --profile slurm tune && cat "$CLUSTER_STATE/jobs.txt"'
    ended = on_cluster(2, "bash", "-c", script, cwd=project.folder, timeout=1500).stdout
    jobs = re.findall(r"JobId=(\d+) .*Name=stoker-tune_(\w+) .*NodeCnt=(\d+)", ended)
    sizes = [("probe", "2"), ("choose", "2"), ("repack", "1"), ("prove", "2")]
    assert [(step, nodes) for _, step, nodes in jobs] == sizes
    for job_id, step, _ in jobs:
        assert JobRecord.read(project.folder / f"results/tune/slurm/{step}.json").job_id == job_id


@pytest.mark.long
def test_a_built_in_model_is_tuned_as_slurm_jobs_on_two_nodes(tmp_path):
    project = Project.create(tmp_path / "my project")
    project.configure(
        tiers={
            "shared": {"path": "$SHARED_FS"},
            "local": {"path": "$LOCAL_SCRATCH", "local": True},
        },
        datasets={"digits": {"builtin": "mnist"}},
        workloads={
            "w": {
                "model": "cnn",
                "dataset": "digits",
                "batch": 32,
                "epochs": 2,
                "threads": 1,
                "prefetch": 0,
            }
        },
        tune={"nodes": 2, "check": [], "runs": 1},
        **QUICK,
    )
    script = (
        "snakemake --profile slurm tune && sbatch --wait --output=log results/tune/train.sbatch"
    )
    done = on_cluster(
        2, "bash", "-c", script, shared_fs=True, strict=False, cwd=project.folder, timeout=1500
    )
    assert [(row["nodes"], row["kind"]) for row in project.rows("tune")[::2]] == [
        ("2", "measured")
    ] * 2
    assert any(row["text"].startswith("small-files") for row in project.rows("tune_notes"))
    assert "on 2 nodes" in (project.folder / "log").read_text()
    assert "left in local scratch" not in done.stderr
