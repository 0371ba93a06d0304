"""The stall of a checkpoint, on a node of the test cluster."""

import statistics
import sys

from harness import CLIENTS, ROOT, column, run_json
from workflows import cluster

# With the packets' headers, this carries 130 MB/s: the paper's disk.
LINK = "1090mbit"
LIMITED = ["bash", "-ec", '"$0" "$1"; exec srun "${@:2}"', ROOT / "scripts/cluster/limit-link"]
ROUNDS = 3


def checkpoints(bench):
    """the stall of saving 300 MB; compute is a pause, and the slow tier a MooseFS at 130 MB/s"""
    client = [sys.executable, CLIENTS / "checkpoint_stalls.py", ROUNDS]
    got = run_json(*cluster(1), *LIMITED, LINK, *client)
    shared = column(got, "shared")
    print(f"  The slow tier took {got[0]['bytes'] / statistics.median(shared) / 1e6:.0f} MB/s.")
    for tier, gain in (("disk", 2), ("memory", 3)):
        buffered = column(got, f"through {tier}")
        bench.ratio(
            f"through {tier}, over {tier} alone", buffered, column(got, tier), "s", most=1.1
        )
        bench.ratio(f"the slow tier, over through {tier}", shared, buffered, "s", least=gain)


SECTIONS = [checkpoints]
