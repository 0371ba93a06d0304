"""The DAG on a real Slurm."""

import json

import pytest
from projects import Project
from running import ROOT, on_cluster


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path / "project")


def test_the_shipped_config_runs_as_jobs_on_one_two_and_four_nodes(project):
    script = """set -e
        snakemake --profile slurm scaling_sweep \\
            --config "tiers={shared: {path: $SHARED_FS}}" "workloads={digits: {epochs: 1}}"
        cat "$CLUSTER_STATE/jobs.txt" """
    done = on_cluster(4, "bash", "-c", script, shared_fs=True, cwd=project.folder, timeout=900)
    jobs = [
        dict(field.split("=", 1) for field in line.split()) for line in done.stdout.splitlines()
    ]
    points = [job for job in jobs if job["Name"] == "stoker-measure_point"]
    assert sorted(job["NodeCnt"] for job in points) == ["1", "1", "2", "2", "4", "4"]
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}
    assert "left in local scratch" not in done.stderr
    assert {(row["cache"], row["status"]) for row in project.rows()} == {("cold", "ok")}
    for nodes in (1, 2, 4):
        shared, store = (record for record in project.records("slurm") if record["nodes"] == nodes)
        assert len({note["weights"] for note in shared["notes"] + store["notes"]}) == 1
        assert [node["local_reads"] > 0 for node in store["store"]] == [True] * nodes


def test_a_sweep_runs_inside_a_larger_allocation(project):
    overlay = {
        "workloads": {"digits": {"epochs": 1}},
        "scaling": {"nodes": 2, "sources": ["copy", "store"]},
    }
    (project.folder / "overlay.yaml").write_text(json.dumps(overlay))
    sweep = ["snakemake", "--cores=1", "scaling_sweep", "--configfile=overlay.yaml"]
    done = on_cluster(3, "salloc", "--nodes=3", *sweep, cwd=project.folder)
    copy, store = project.records("slurm")
    assert [node["host"] for node in store["store"]] == ["n1", "n2"]
    assert copy["stage_s"] > 0
    assert copy["notes"] == store["notes"]
    assert "left in local scratch" not in done.stderr


def test_a_run_that_could_cost_too_much_submits_nothing(project):
    script = 'snakemake --profile slurm --config max_node_hours=1; cat "$CLUSTER_STATE/jobs.txt"; squeue -h'
    done = on_cluster(1, "bash", "-c", script, cwd=project.folder)
    assert "max_node_hours is 1." in done.stderr
    assert done.stdout == ""
    assert list(project.folder.glob(".snakemake/locks/*")) == []


def test_the_template_stages_and_gives_each_rank_its_variables(pack, dataset, tmp_path):
    rank = (
        'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $(hostname) $(cat "$0")" > "rank-$RANK"'
    )
    submit = ["sbatch", "--wait", "--ntasks-per-node=2", ROOT / "slurm/templates/train.sbatch"]
    dataset.rename(tmp_path / "away")
    on_cluster(2, *submit, pack, "sh", "-c", rank, dataset / "hello.txt", cwd=tmp_path)
    said = [path.read_text() for path in sorted(tmp_path.glob("rank-*"))]
    assert said == [f"{n} {n % 2} 4 n1 n{n // 2 + 1} hello\n" for n in range(4)]
