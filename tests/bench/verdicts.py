"""Whether the report recommends the store exactly where it helps, on a noisy machine."""

import re
import sys

import pandas as pd
from harness import CLIENTS, quoted, run
from workflows import DELAY_METADATA, TIERS, cluster, make_project

SWEEPS = 5
ONE_READER = {"epochs": 1, "threads": 1, "cpus_per_rank": 1}
# A file takes about 6 ms. The first job has 15 ms of compute for each, and the second 2 ms.
WORKLOADS = {
    "fed": ONE_READER | {"dataset": "few", "batch": 10, "step_ms": 150},
    "starved": ONE_READER | {"dataset": "many", "batch": 30, "step_ms": 60},
}
# The cluster's end also ends the busy process.
SCRIPT = f"""{DELAY_METADATA}
    {quoted(sys.executable, CLIENTS / "busy.py")} >/dev/null 2>&1 &
    for sweep in $(seq {SWEEPS}); do for name in {" ".join(WORKLOADS)}; do
        rm -rf results/scaling
        salloc --nodes=2 snakemake --cores 1 scaling_sweep --config "scaling={{workloads: $name}}"
        cp results/scaling.csv "$name-$sweep.csv"
        cp reports/report.html "$name-$sweep.html"
    done; done"""


def verdicts(bench):
    """sweeps on 2 nodes beside a core that is busy at random; emulated compute and storage"""
    project = make_project(
        bench.folder / "verdicts",
        tiers=TIERS,
        datasets={
            "few": {"synthetic": "caltech", "files": 500},
            "many": {"synthetic": "caltech", "files": 3000},
        },
        workloads=WORKLOADS,
        scaling={"workloads": list(WORKLOADS), "nodes": 2, "repeats": 3},
    )
    run(*cluster(2), "bash", "-ec", SCRIPT, cwd=project)
    for name in WORKLOADS:
        recommended = 0
        for sweep in range(1, SWEEPS + 1):
            rows = pd.read_csv(project / f"{name}-{sweep}.csv")
            if len(failed := rows[rows["status"] != "ok"]):
                raise SystemExit(f"A point failed: {failed['status'].iloc[0]}")
            page = (project / f"{name}-{sweep}.html").read_text()
            recommended += f"<li>Train {name} through the store" in page
            times = "; ".join(
                f"{source} {' '.join(f'{job_s:.2f}' for job_s in own['job_s'])} s"
                for source, own in rows.groupby("source")
            )
            print(f"  {name}: {times}: {re.search('#section-1.>([^<]*)', page)[1]}")
        label = f"{name}: the store is recommended in {recommended} of {SWEEPS} sweeps"
        bench.check(label, recommended == SWEEPS * (name == "starved"))


SECTIONS = [verdicts]
