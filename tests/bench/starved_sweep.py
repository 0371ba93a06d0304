"""Whether a sweep tells the truth about a starved job, and about the commands that cure it."""

import html
import re
import shutil
import sys

import pandas as pd
from harness import CLIENTS, ROOT, quoted, run, write_dataset
from workflows import TIERS, cluster, make_project

SIZES, FITTED, SOURCES = [1, 2, 4, 8, 16], [1, 2, 4], ["shared", "cache", "store"]
FILES, FILE_BYTES, LINK = 1280, 50_000, "100mbit"
# A node takes 120 files a second, and the link carries about twice that.
BATCH, STEP_S = 4, 1 / 30
TRAINER = quoted(sys.executable, CLIENTS / "sweep_trainer.py") + f" {{data}} {BATCH} {STEP_S}"
BY_HAND = {
    "shared": "",
    "cache": 'stoker run --cache "$data" --',
    "store": 'stoker run --mount "$SHARED_FS/d.pack" --local auto --',
}
SCRIPT = f"""export data=$SHARED_FS/data
sweep() {{ snakemake --profile slurm --seconds-between-status-checks 1 "$@"; }}
cp -r "$0" "$data"
sweep pack
tc qdisc replace dev br0 root tbf rate {LINK} burst 128kb latency 50ms
sweep baseline scaling_sweep
sweep results/scaling.csv --config 'scaling={{nodes: {FITTED}}}'
cp results/scaling.csv predicted.csv
sweep scaling_sweep
for nodes in {" ".join(map(str, SIZES))}; do for script in by-hand-*; do
    sbatch --quiet --wait --nodes="$nodes" --ntasks-per-node=1 --output=/dev/null "$script"
done; done"""
JOB = """#!/bin/bash
set -e
srun stoker evict --all "$data" "$SHARED_FS/d.pack"
start=$EPOCHREALTIME
{run} srun {trainer}
echo "{source},$SLURM_NNODES,$start,$EPOCHREALTIME" >>by_hand.csv
"""


def starved_sweep(bench):
    """a job of 3 epochs on 1 to 16 nodes behind one slow link; emulated compute and storage"""
    write_dataset(bench.folder / "starved", FILE_BYTES, FILES, compressible=False)
    job = {"command": TRAINER, "overwrites_nothing": True, "dataset": "d", "batch": BATCH}
    project = make_project(
        bench.folder / "starved-project",
        tiers=TIERS,
        datasets={"d": {"path": "$SHARED_FS/data"}},
        workloads={"job": job | {"cpus_per_rank": 1}},
        scaling={"workloads": "job", "nodes": SIZES, "sources": SOURCES, "repeats": 3}
        | {"predict": SIZES[-1]},
        baseline={"tiers": "shared", "nodes": [2, 4], "runs": 2, "duration": "3s", "size": "16M"}
        | {"files": 200, "file_sizes": "50KB", "read_size": "8M"},
    )
    for source, words in BY_HAND.items():
        text = JOB.format(run=words, trainer=TRAINER.format(data='"$data"'), source=source)
        (project / f"by-hand-{source}").write_text(text)
    run(*cluster(SIZES[-1]), "bash", "-ec", SCRIPT, bench.folder / "starved", cwd=project)
    shutil.copy(project / "reports/figures/scaling-job.png", ROOT / "reports/scaling.png")
    swept = _means(project / "results/scaling.csv")
    _check_times(bench, swept, project / "by_hand.csv")
    _check_verdict(bench, swept, (project / "reports/report.html").read_text())
    _check_predictions(bench, swept, _means(project / "predicted.csv"))


def _means(path):
    rows = pd.read_csv(path)
    if len(failed := rows[rows["status"] != "ok"]):
        raise SystemExit(f"A point failed: {failed['status'].iloc[0]}")
    return rows.groupby(["source", "nodes"]).mean(numeric_only=True)


def _within(bench, label, ours, truth, share):
    text = (
        f"{label}: {ours:,.1f} against {truth:,.1f} ({ours / truth - 1:+.0%}), within {share:.0%}"
    )
    bench.check(text, abs(ours / truth - 1) <= share)


def _check_times(bench, swept, by_hand):
    for source, nodes, start_s, end_s in pd.read_csv(by_hand, header=None).to_numpy():
        label = f"{source} on {nodes}, seconds swept and by hand"
        _within(bench, label, swept["job_s"][source, nodes], end_s - start_s, 0.15)


def _check_verdict(bench, swept, page):
    text = html.unescape(re.sub(r"</?code>", "", page))
    answers = re.findall(r"(?:Is it starved|Does Stoker cure it)\?[^<]*", text)
    print(*(f"  {answer}" for answer in answers), sep="\n")
    bench.check("it is starved by storage", "it is starved by storage" in answers[0])
    bench.check("there is a cure", "is a cure" in answers[1])
    # The curve bends where the slope of one node meets the level of the large sizes.
    rates = swept["samples_per_s"]["shared"]
    fed = re.search(r"feeds about ([\d.]+) node", answers[0])
    bend = rates[SIZES[2:]].median() / rates[1]
    _within(bench, "nodes fed, and the bend", float(fed[1]) if fed else 0, bend, 0.3)


def _check_predictions(bench, swept, predicted):
    for source in SOURCES:
        for column in ("samples_per_s", "later_samples_per_s", "job_s"):
            pair = (table[column][source, SIZES[-1]] for table in (predicted, swept))
            _within(bench, f"{source} on {SIZES[-1]}, {column} predicted and swept", *pair, 0.2)


SECTIONS = [starved_sweep]
