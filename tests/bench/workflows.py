"""Runs the workflow's targets in a project of their own, as the benchmarks of studies need."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from harness import CLIENTS, ROOT, CannotRun, quoted, run

PACKAGES = (
    "slurmctld slurmd slurm-client iproute2 fuse3 moosefs-master moosefs-chunkserver moosefs-client"
)
TIERS = {"shared": {"path": "$SHARED_FS"}, "local": {"path": "$LOCAL_SCRATCH", "local": True}}
LIMIT_LINKS = quoted(ROOT / "scripts/cluster/limit-link", "1040mbit")
# Remounts each node's MooseFS through a relay that adds 1 ms each way.
DELAY_METADATA = f"""{quoted(sys.executable, CLIENTS / "delay.py")} 0.001 >/dev/null 2>&1 &
for pid in $(cat "$CLUSTER_STATE"/n*/pid); do
    nsenter --target "$pid" --mount umount "$SHARED_FS"
    until nsenter --target "$pid" --mount --net mfsmount "$SHARED_FS" -H head -P 9431 -o mfsnice=0
    do sleep 0.2; done
done"""


def cluster(nodes):
    """The words that go before a command on the head of a new test cluster with a MooseFS."""
    program = [ROOT / "scripts/test-cluster", "--shared-fs"]
    check = subprocess.run([*program, "--check"], capture_output=True, text=True, check=False)
    if check.returncode:
        cause = check.stderr.removeprefix("test-cluster: ").partition(". ")[0]
        raise CannotRun(f"{cause}. Run this as root, with Debian's packages {PACKAGES}.")
    return [*program, nodes]


def make_project(folder, **settings):
    run("stoker", "init", folder)
    run("make", "setup", cwd=folder)
    (folder / "config.yaml").write_text(json.dumps(settings, default=str))
    return folder


def run_targets(bench, targets, config, nodes=0, first=""):
    """Return a reader of the tables. With `nodes`, on the test cluster after the lines `first`."""
    project = make_project(Path(tempfile.mkdtemp(dir=bench.folder)), **config)
    if nodes:
        script = (
            f"{first}\nsnakemake --profile slurm --seconds-between-status-checks 2 -- {targets}"
        )
        run(*cluster(nodes), "bash", "-ec", script, cwd=project)
    else:
        run("snakemake", "--cores=all", *targets.split(), cwd=project)
    return lambda name: pd.read_csv(project / f"results/{name}.csv")
