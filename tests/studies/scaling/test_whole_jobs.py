"""A point's whole job: its time, its strong scaling, its GPUs, and the source `cache`."""

import os

import pytest
from projects import Project
from running import on_cluster

from stoker.studies.scaling import whole_job

RUN = {"samples_per_s": 100, "utilization": 0.5, "wait_s": 2, "ran_s": 9, "epoch_samples": 1000}
LATER = {"later_samples_per_s": 200, "later_utilization": 1}
NVIDIA_SMI = '#!/bin/sh\nprintf "%s, Stand-in GPU\\n" 60 80\n'


@pytest.mark.parametrize(
    ("run", "was_cut", "expected"),
    [
        ({"samples": 3000}, False, (9, 2, 1)),
        ({"samples": 400}, True, (None, None, 400 / 3000)),
        ({"samples": 400} | LATER, True, (9 + 6 + 10, 2 + 3, 400 / 3000)),
        ({"samples": 400, "staging_left_s": 1} | LATER, True, (9 + 4 + 10, 2 + 2, 400 / 3000)),
        ({"samples": 1500} | LATER, True, (9 + 7.5, 2, 0.5)),
    ],
    ids=["whole", "no later epoch", "cut in the first epoch", "soon staged", "cut later"],
)
def test_what_duration_cut_off_is_added_at_the_measured_rates(run, was_cut, expected):
    figures = whole_job.figures(RUN | run | {"was_cut": was_cut}, 3)
    assert tuple(figures.values()) == pytest.approx(expected)


@pytest.mark.slow
def test_a_strong_sweep_from_the_cache_keeps_the_global_batch_and_counts_gpus(tmp_path):
    project = Project.create(tmp_path / "project")
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    workload = {"step_ms": 160, "batch": 4, "epochs": 1, "dataset": "photos", "gpus_per_node": 2}
    project.configure(
        datasets={"photos": {"synthetic": "caltech", "files": 120, "scale": 0.2}},
        workloads={"w": workload},
        scaling={"workloads": "w", "nodes": [1, 2], "sources": "cache", "mode": "strong"},
    )
    sweep = ["salloc", "--nodes=2", "--gpus-per-node=2", "snakemake", "--cores=1", "scaling_sweep"]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = on_cluster(2, *sweep, cwd=project.folder, env=env)
    assert "left in local scratch" not in done.stderr
    rows = project.rows()
    assert [(r["status"], r["batch"], r["gpus"], r["gpu_utilization"]) for r in rows] == [
        ("ok", "4", "2", "0.7"),
        ("ok", "2", "4", "0.7"),
    ]
    assert [float(row["step_ms"]) for row in rows] == pytest.approx([160, 80], rel=0.01)
    for row, record in zip(rows, project.records("slurm"), strict=True):
        assert record["samples"] == 120
        assert sum(node["cached"]["reads"] for node in record["store"]) == 120
        assert record["startup_s"] + record["timed_s"] - 1 < record["job_s"] < record["elapsed_s"]
        assert float(row["gpu_hours"]) == pytest.approx(2 * float(row["node_hours"]), rel=1e-4)
    page = (project.folder / "reports/report.html").read_text()
    for text in ("Strong scaling: w", "The global batch is 4", "of memory; Stand-in GPU"):
        assert text in page
