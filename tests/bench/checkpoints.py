"""The stall of a checkpoint, on a node of the test cluster."""

import json
import statistics
import sys

from harness import CLIENTS, ROOT, column, quoted, run, run_json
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


def buffer(bench):
    """the same save from an unchanged script, under --buffer with --local /dev/shm"""
    saver = quoted(sys.executable, CLIENTS / "rotating_saves.py")
    script = f"""for _ in $(seq {ROUNDS}); do
        {saver} /dev/shm/saves; rm -r /dev/shm/saves
        {saver} "$SHARED_FS/saves"; rm -r "$SHARED_FS/saves"
        stoker run --buffer "$SHARED_FS/saves" --local /dev/shm -- {saver} "$SHARED_FS/saves"
        [[ $(stat -c %s "$SHARED_FS"/saves/*/*) == 300000000 ]]; rm -r "$SHARED_FS/saves"
    done"""
    printed = run(*cluster(1), *LIMITED, LINK, "bash", "-ec", script).splitlines()
    memory, shared, ours = ([json.loads(line) for line in printed[n::3]] for n in range(3))
    saves = column(ours, "save_s")
    bench.ratio("a save, over one to /dev/shm", saves, column(memory, "save_s"), "s", most=1.2)
    bench.ratio("a save to the slow tier, over it", column(shared, "save_s"), saves, "s", least=3)
    removals = column(ours, "remove_s"), column(memory, "remove_s")
    bench.ratio("removing the last one, over that in /dev/shm", *removals, "s", most=1.2)


SECTIONS = [checkpoints, buffer]
