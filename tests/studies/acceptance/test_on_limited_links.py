"""Expectations, trends and slow nodes, on a MooseFS behind limited links (emulated storage)."""

import csv
import re

import pytest
from running import ROOT, on_cluster

pytestmark = pytest.mark.long

LIMIT = ROOT / "scripts/cluster/limit-link"
TIERS = {"shared": {"path": "$SHARED_FS"}}
BASELINE = {"runs": 4, "files": 5, "file_sizes": [], "transfer_size": "1M"}
MEASURE = "snakemake --profile slurm --forceall --"


def measure(project, nodes, script):
    """Run the script, in which `keep NAME` sets the results and the report aside."""
    keep = 'keep() { mkdir "$1"; cp -r results reports "$1"; }'
    words = ["bash", "-ec", f"{keep}\n{script}"]
    options = {"shared_fs": True, "strict": False, "timeout": 1500}
    return on_cluster(nodes, *words, cwd=project.folder, **options)


def slow_nodes(folder, study):
    with (folder / f"results/{study}_nodes.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert {row["node"] for row in rows} == {"n1", "n2", "n3"}
    named = re.findall(
        r">([^<>]*) (?:is|are) slow</a>", (folder / "reports/report.html").read_text()
    )
    assert named == list({row["node"] for row in rows if row["slow"] == "1"})
    return named


def test_an_expectation_passes_and_then_fails_once_the_link_is_halved(project):
    reads = {"figure": "baseline.rate", "where": {"test": "read"}, "min": "45 MB/s"}
    baseline = BASELINE | {"nodes": 1, "size": "64M"}
    project.configure(tiers=TIERS, baseline=baseline, expect={"reads": reads})
    script = f"""{LIMIT} 520mbit; {MEASURE} baseline; {MEASURE} baseline
        {LIMIT} 260mbit; {MEASURE} baseline || echo "status $?" """
    done = measure(project, 1, script)
    verdicts = re.findall(r"^stoker: (\w+): reads", done.stderr, re.MULTILINE)
    assert verdicts == ["pass", "pass", "fail"]
    assert done.stdout.splitlines()[-1] == "status 1"
    with (project.folder / "reports/figures/trends.csv").open() as table:
        trend = [float(row["value"]) for row in csv.DictReader(table) if row["figure"] == "reads"]
    assert trend == pytest.approx([62, 62, 31], rel=0.15)
    assert (
        "reads (shared, read, 1 node) fell from"
        in (project.folder / "reports/report.html").read_text()
    )


@pytest.mark.parametrize("study", ["baseline", "scaling"])
def test_a_limited_node_is_named_and_otherwise_none_in_five_runs(study, project):
    project.configure(
        tiers=TIERS,
        baseline=BASELINE | {"nodes": 3, "size": "24M"},
        datasets={"images": {"synthetic": "imagenet", "files": 2400, "codec": "none"}},
        workloads={"starved": {"step_ms": 20, "dataset": "images", "batch": 16, "epochs": 1}},
        scaling={"workloads": "starved", "nodes": 3, "sources": "shared"},
    )
    first, again = "", f"{MEASURE} baseline"
    if study == "scaling":
        first = "snakemake --profile slurm pack"
        again = "snakemake --profile slurm --forcerun measure_point -- scaling_sweep"
    script = f"""{first}
        {LIMIT} 260mbit; for run in 1 2 3 4 5; do {again}; keep "even-$run"; done
        {LIMIT} 130mbit n2; {again}"""
    measure(project, 3, script)
    assert [slow_nodes(run, study) for run in project.folder.glob("even-*")] == [[]] * 5
    assert slow_nodes(project.folder, study) == ["n2"]
