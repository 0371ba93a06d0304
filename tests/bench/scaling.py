"""Sweeps on the test cluster, whose nodes share this machine's cores and disk."""

import csv
import re
import sys

from harness import PEERS, ROOT, SIZES, quoted, run, seconds
from workflows import cluster, make_project

# A job of 16 nodes may open too few files to evict all that the smaller ones left.
EVICT_ALL = 'srun --nodes=4 stoker evict --all "$SHARED_FS/data"'
# Seven steps for each of 16 nodes, so that no file is read twice.
EMULATED = {"step_ms": 800, "batch": 128, "epochs": 1, "dataset": "d", "cpus_per_rank": 2}
# FanStore's comparison, in which the first epoch does not wait for staging.
SOURCES = ["shared", "staged"]
FILES = 16 * 128 * 7
WRITE = f"""import os, pathlib, sys
sys.path.insert(0, {str(ROOT / "tests/bench")!r})
from harness import write_dataset
write_dataset(pathlib.Path(os.environ["SHARED_FS"], "data"), {SIZES["112 KB"][0]}, {FILES}, False)
"""


def on_cluster(project, nodes, script):
    run(*cluster(nodes), "bash", "-ec", script, sys.executable, WRITE, cwd=project)


def read_rows(path):
    with path.open() as table:
        rows = list(csv.DictReader(table))
    if failed := [row["status"] for row in rows if row["status"] != "ok"]:
        raise SystemExit(f"A point failed: {failed[0]}")
    return {(row["source"], int(row["nodes"])): row for row in rows}


def sweep_emulator(folder, script, **scaling):
    """The pack is spread over groups of nodes, so most reads from the store are remote."""
    project = make_project(
        folder,
        tiers={"shared": {"path": "$SHARED_FS"}},
        datasets={"d": {"path": "$SHARED_FS/data", "codec": "none", "partition_size": "16M"}},
        workloads={"w": EMULATED | {"duration": "5s"}},
        scaling={"workloads": "w", "sources": SOURCES, "capacity": "450M", **scaling},
        baseline={"nodes": [2, 4], "runs": 3, "duration": "1s", "size": "16M", "files": 300}
        | {"file_sizes": "112K", "read_size": "64M"},
    )
    start = '"$0" -c "$1"; target() { salloc --nodes=16 --exclusive snakemake --cores 1 "$@"; }'
    on_cluster(project, 16, f"{start}\n{script}")
    return project


def weak_scaling(bench):
    """the emulator on 16 nodes over MooseFS, with files of 112 KB and a cold cache"""
    script = f"""target results/scaling.csv --config 'scaling={{nodes: 1}}'
        {EVICT_ALL}
        target scaling_sweep"""
    project = sweep_emulator(bench.folder / "weak", script, nodes=[1, 16])
    rows = read_rows(project / "results/scaling.csv")
    ideal = 16 * max(float(rows[source, 1]["samples_per_s"]) for source in SOURCES)
    for source, target in (("staged", {"least": 0.95}), ("shared", {"most": 0.5})):
        rate = float(rows[source, 16]["samples_per_s"])
        bench.ratio(f"efficiency from {source}", [rate], [ideal], "samples/s", **target)
    bench.check("every cache was cold", {row["cache"] for row in rows.values()} == {"cold"})


def inference(bench):
    """inferred throughput against an unchanged, endless DDP script's own count"""
    command = quoted(PEERS / "python") + " examples/torch_ddp.py --data {data} --out {out} --small"
    own = {"command": f"{command} --batch 16 --workers 1", "batch": 16, "duration": "20s"}
    own["timing"] = False
    project = make_project(
        bench.folder / "ddp",
        site="mine.yaml",
        datasets={"d": {"synthetic": "caltech", "files": 4000}},
        workloads={"w": own | {"dataset": "d", "cpus_per_rank": 1}},
        scaling={"workloads": "w", "nodes": [1, 2, 4], "sources": "store"},
    )
    script = """(cd .. && stoker doctor --draft ddp/mine.yaml)
        snakemake --profile slurm scaling_sweep"""
    on_cluster(project, 4, script)
    for (_, nodes), row in read_rows(project / "results/scaling.csv").items():
        log = (project / f"logs/scaling/slurm/w/store/{nodes}-1.log").read_text()
        # Its first lines are its own warm-up.
        _, _, first, *_, last = re.findall(r"(\d+) samples in ([\d.]+) s", log)
        counted = (int(last[0]) - int(first[0])) / (float(last[1]) - float(first[1]))
        inferred = float(row["samples_per_s"])
        label = f"{nodes} node(s): {inferred:,.0f} against {counted:,.0f} samples/s, within 10%"
        bench.check(label, row["throughput"] == "inferred" and abs(inferred / counted - 1) <= 0.1)


def dry_run(bench):
    """a dry run of 1 to 512 nodes, two sources and three repeats"""
    project = make_project(
        bench.folder / "dry",
        datasets={"d": {"builtin": "mnist"}},
        workloads={"w": EMULATED},
        scaling={"workloads": "w", "nodes": [2**n for n in range(10)], "repeats": 3}
        | {"max_shared_nodes": 512},
    )
    sweep = "snakemake --profile slurm --dry-run scaling_sweep"
    taken = seconds("sh", "-c", f'cd "$0" && {sweep}', project)
    bench.check(f"60 points are planned in {taken:.1f} s, under 10 s", taken < 10)


SECTIONS = [weak_scaling, inference, dry_run]
