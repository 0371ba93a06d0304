"""Which points are named or skipped before they cost an allocation."""

import re
import sys

import pytest
from projects import Project
from running import on_cluster, run

from stoker.config import loader
from stoker.config.settings import Settings
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.project.freshness import Freshness
from stoker.project.planned import PlannedJobs
from stoker.studies.engine import running
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import Fingerprint, JobRecord
from stoker.studies.scaling import study

EMULATED = {"step_ms": 100, "batch": 10}
COMMAND = {"command": "train {out}", "batch": 10}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def points(workload, nodes, dataset=None, sweep=None, **more):
    """Plan a sweep of 10,000 small files on Slurm, and return its jobs by their nodes."""
    settings = {
        "datasets": {"d": {"synthetic": "caltech"} | (dataset or {"files": 10_000})},
        "workloads": {"w": workload | {"dataset": "d"}},
        "scaling": {"workloads": "w", "nodes": nodes, "sources": "cache"} | (sweep or {}),
    }
    given = loader.validate(Settings, [("test", settings | more)])
    planner = Planner(given, Site(python=sys.executable), "slurm")
    return {job.shape.nodes: job for job in study.plan(planner)}


def measure(job, **figures):
    job.spec.make_record(outcome="ok", fingerprint=job.fingerprint(), **figures).write(job.record)


@pytest.mark.parametrize(
    ("workload", "nodes", "cause", "is_skipped"),
    [
        (EMULATED, [32], None, False),
        (EMULATED, [501], "needs 10,020 samples for two steps on 501 ranks", True),
        (EMULATED | {"files_per_sample": 600}, [1], "the dataset has 17", True),
        ({"emulate": "unet3d"}, [1], "needs 14 samples", True),
        (EMULATED, [40], "25 steps in about 2.5 s, too short to time", True),
        (EMULATED | {"step_ms": 1}, [16], "too short to time", False),
        (EMULATED | {"duration": "2s"}, [32], "stops after 2 s", True),
        (EMULATED | {"time": "2min"}, [1], "needs at least 3.0 min", True),
        (EMULATED | {"time": "2min", "epochs": 1}, [1], "may need 3.0 min", False),
        (EMULATED | {"python": "/absent/python"}, [1], "which is missing", True),
        (EMULATED | {"python": "/absent/python", "setup": "mount-it"}, [1], "is missing", False),
        (EMULATED | {"python": "env/python", "setup": "module load x"}, [1], "is missing", True),
        (COMMAND, [1000], None, False),
        (COMMAND, [1001], "or give files_per_sample", True),
        (COMMAND | {"batch": 6000}, [1, 2], "for one step", True),
        (COMMAND | {"batch": 20_000}, [1, 2], "for one step", False),
        (COMMAND | {"files_per_sample": 0.001}, [1001], None, False),
    ],
)
def test_what_the_config_alone_shows(workload, nodes, cause, is_skipped):
    job = points(workload, nodes)[nodes[-1]]
    causes = [one.cause for one in job.spec.obstacles()]
    assert [cause in text for text in causes] == [True] * bool(cause)
    assert running.settle(job) == is_skipped
    assert not is_skipped or cause in JobRecord.read(job.record).status


def test_a_commands_large_files_are_not_taken_for_samples():
    assert (
        points(COMMAND, [512], {"files": 100, "scale": 1, "synthetic": "astronomy"})[
            512
        ].spec.obstacles()
        == []
    )


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({"samples_per_s": 400, "utilization": 0.99}, "about 1.5 s, too short"),
        ({"samples_per_s": 400, "utilization": 0.5}, None),
        ({"samples_per_s": 400, "utilization": 0.99, "timed_s": 100}, None),
        ({"samples_per_s": 400, "throughput": "inferred"}, None),
        ({"samples_per_s": 4, "utilization": 1, "step_ms": 1e4, "startup_s": 1700}, "at least"),
    ],
    ids=["fed", "starved", "shards", "inferred", "slow to start"],
)
def test_what_a_smaller_point_shows(figures, cause):
    jobs = points(COMMAND, [4, 64])
    measure(jobs[4], **figures)
    reason = running.reason_to_skip(jobs[64])
    assert cause in reason if cause else reason is None
    assert jobs[64].spec.obstacles(pending={jobs[4].record}) == []


def test_a_size_that_its_queue_rules_out_does_not_take_the_larger_ones_with_it():
    jobs = points(EMULATED, [1, 2], queues={"max_nodes": 1, "max_time": "10min"})
    assert [running.settle(job) for job in jobs.values()] == [True, False]


def test_a_copy_and_a_capacity_are_held_against_the_room_that_the_baseline_found(tmp_path):
    def obstacles(nodes, **sweep):
        return points(EMULATED, [nodes], sweep=sweep)[nodes].spec.obstacles()

    assert obstacles(32, sources="copy") == []
    settings = {"machine": {"site": "local"}, "tier": {"path": Site().local}}
    record = JobRecord(fingerprint=Fingerprint(project="", settings=settings), room_bytes=10**7)
    record.write(tmp_path / "results/baseline/slurm/local+1+bandwidth.json")
    ((cause, is_skipped, _),) = obstacles(32, sources="copy")
    assert "had room for 10 MB" in cause and is_skipped
    assert "Lower scaling.capacity" in obstacles(32, capacity="1G")[0].cause
    assert "has room for 2 MB of" in obstacles(2, capacity="1MB")[0].cause


@pytest.mark.parametrize(("mode", "files"), [("weak", [200, 800]), ("strong", [200, 200])])
def test_a_dataset_grows_in_weak_scaling_only(mode, files):
    jobs = points(EMULATED | {"batch": 8}, [2, 8], {"files_per_node": 100}, {"mode": mode})
    assert [job.spec.point.dataset.recipe.files for job in jobs.values()] == files
    assert set(jobs[2].inputs) <= {*jobs[8].inputs, *jobs[8].after}


@pytest.mark.parametrize(
    ("dataset", "message"),
    [({"files_per_node": 5, "files": 5}, "Keep one"), ({"files_per_node": 10**8}, "the limit is")],
)
def test_a_growth_that_cannot_work_is_refused(dataset, message):
    with pytest.raises(StokerError, match=message):
        points(EMULATED, [4], dataset)


@pytest.mark.slow
def test_each_point_of_a_growing_dataset_reads_its_own(tmp_path):
    project = Project.create(tmp_path / "project")
    project.configure(
        datasets={"d": {"synthetic": "tokamak", "files_per_node": 30}},
        workloads={"w": {"step_ms": 5, "batch": 10, "epochs": 1, "dataset": "d"}},
        scaling={"workloads": "w", "nodes": [1, 2], "sources": "store"},
    )
    project.snakemake("results/scaling.csv")
    assert [(r["dataset_files"], r["samples"]) for r in project.records("local")] == [
        (30, 30),
        (60, 60),
    ]


def test_a_dry_run_names_skipped_sources_and_missing_room_ahead_of_its_listing(tmp_path):
    project = Project.create(tmp_path / "project")
    project.configure(
        datasets={"d": {"synthetic": "astronomy", "files": 10**8, "scale": 100}},
        workloads={"w": {"step_ms": 100, "batch": 10**5, "dataset": "d"}},
        scaling={"workloads": "w", "nodes": [8, 512]},
    )
    words = "snakemake --profile=slurm --dry-run scaling_sweep 2>&1"
    said = run("sh", "-c", words, cwd=project.folder).stdout
    ahead, _, rest = said.partition("Job stats")
    assert "measure_point-w-store-512-1 needs 102,400,000 samples" in ahead
    assert "on 512 nodes, the source shared is skipped" in ahead
    assert "the data and packs need up to 120 PB" in ahead
    assert rest.endswith("4 jobs, at most 16.0 node-hours.\n")


@pytest.mark.slow
def test_a_point_is_not_submitted_if_the_pack_of_the_same_run_is_too_small(tmp_path):
    project = Project.create(tmp_path / "project")
    for number in range(30):
        (tmp_path / "files").mkdir(exist_ok=True)
        (tmp_path / "files" / str(number)).write_text("sample")
    workload = {"step_ms": 5, "batch": 10, "epochs": 1, "dataset": "d"}
    settings = {"datasets": {"d": {"path": tmp_path / "files"}}, "workloads": {"w": workload}}
    project.configure(**settings, scaling={"workloads": "w", "nodes": [1, 2], "sources": "shared"})
    script = 'snakemake --profile slurm results/scaling.csv && cat "$CLUSTER_STATE/jobs.txt"'
    done = on_cluster(2, "bash", "-c", script, cwd=project.folder)
    assert re.findall(r"Name=stoker-(measure\S*)", done.stdout) == ["measure_point-w-shared-1-1"]
    assert "measure_point-w-shared-2-1 was skipped" in done.stderr
    ok, skipped = (row["status"] for row in project.rows())
    assert ok == "ok" and skipped.startswith("skipped: it needs 40 samples for two steps")
    assert project.planned("--profile=slurm", "results/scaling.csv") == set()
    project.configure(**settings, scaling={"workloads": "w", "nodes": 2, "sources": "shared"})
    assert "every point was skipped" in project.snakemake("results/scaling.csv", status=1).stderr


def test_a_short_point_that_was_measured_keeps_its_record_and_can_be_forced():
    job = points(EMULATED, [64])[64]
    measure(job, samples_per_s=1.0)
    for is_forced in (False, True):
        freshness = Freshness(PlannedJobs(None), False, lambda _, answer=is_forced: answer)
        alone = job.model_copy(update={"inputs": []})
        assert bool(freshness.reason(alone)) == is_forced
    assert running.reason_to_skip(job) and not running.reason_to_skip(freshness.to_run(alone))
