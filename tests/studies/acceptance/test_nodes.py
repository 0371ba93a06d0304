"""Each node's own rate, the naming of a slow one, and what sacct adds to a record."""

import os
import random

import pytest
from running import on_cluster

from stoker.cluster.slurm import client
from stoker.report.sections import nodes
from stoker.studies.engine import node_rates, tables
from stoker.studies.engine.records import JobRecord
from stoker.studies.scaling import node_speeds


def noisy(seed, count, **shares):
    """Five runs of each node, with 5% of noise."""
    draw = random.Random(seed)
    return {
        f"n{n}": [100 * shares.get(f"n{n}", 1) * draw.lognormvariate(0, 0.05) for _ in range(5)]
        for n in range(1, count + 1)
    }


def slow(rates):
    return [row.node for row in node_rates.compare(rates, unit="MiB/s") if row.slow]


@pytest.mark.parametrize("count", [2, 4, 64])
def test_a_node_at_half_the_rate_is_named_and_noise_names_none(count):
    for seed in range(10):
        assert slow(noisy(seed, count)) == []
        assert slow(noisy(seed, count, n2=0.5)) == ["n2"]


def test_a_single_run_names_no_node():
    assert slow({"n1": [100], "n2": [10], "n3": [100]}) == []


def test_ranks_in_lockstep_are_told_apart_by_their_wait_for_input():
    def steps(wait_s):
        return [{"epoch": 0, "end_s": n, "samples": 10, "wait_s": wait_s} for n in range(11)]

    speeds = node_speeds.from_steps([steps(0), steps(0.75)], ["n1", "n2"])
    assert speeds == {"n1": [40] * 5, "n2": [10] * 5}


def test_the_report_names_the_slow_node_and_how_to_avoid_it(tmp_path):
    rows = node_rates.compare(noisy(0, 64, n7=0.5), tier="scratch", test="read", unit="MiB/s")
    record = JobRecord(status="ok", rows={"_nodes": [row.model_dump() for row in rows]})
    tables.write(node_rates.NodeRate.table([record]), tmp_path / "baseline_nodes.csv")
    (section,) = nodes.sections(tmp_path)
    assert section.headlines[0].value == "n7 is slow"
    assert "--exclude=n7`" in section.next_steps[0]


@pytest.mark.parametrize(
    ("output", "figures"),
    [
        ("100|160|1800|billing=8,cpu=4,node=2\n", {"queue_s": 60, "billed_hours": 4}),
        ("100|160|1800|cpu=4,node=2\n", {"queue_s": 60}),
        ("100|Unknown|0|\n", {}),
        ("", {}),
    ],
)
def test_sacct_gives_the_wait_and_the_billed_hours_as_far_as_it_knows_them(output, figures):
    assert client.parse_account(output) == figures


@pytest.mark.long
def test_a_submitted_job_keeps_its_node_and_what_sacct_says(project, tmp_path):
    # The test cluster has no accounting database.
    (sacct := tmp_path / "sacct").write_text("#!/bin/sh\necho '100|160|1800|billing=8,cpu=4'\n")
    sacct.chmod(0o755)
    project.configure(
        datasets={"texts": {"synthetic": "tokamak", "files": 8}},
        compressors={"datasets": "texts", "codecs": "zstd:3"},
    )
    script = "snakemake --profile slurm compressors && snakemake --profile slurm compressors"
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = on_cluster(1, "bash", "-c", script, cwd=project.folder, env=path)
    assert "Nothing to be done" in done.stdout + done.stderr
    record = JobRecord.read(project.folder / "results/compressors/slurm/texts.json")
    assert (record.hosts, record.queue_s, record.billed_hours) == (["n1"], 60, 4)
    assert "billed hours" in (project.folder / "reports/report.html").read_text()
