"""The store over several nodes of the test cluster. Its nodes share this machine's cores."""

import statistics
import sys

from harness import CLIENTS, ROOT, column, run_json
from workflows import cluster


def on_cluster(nodes, *words, script="in_cluster.py"):
    inside = [sys.executable, ROOT / "tests/bench" / script]
    return run_json(*cluster(nodes), "salloc", f"--nodes={nodes}", *inside, *words)


def remote(bench):
    """reads of 112 KB from another node, against a bare TCP request and reply of that size"""
    data, bare = bench.dataset("112 KB"), bench.compile(CLIENTS / "bare_tcp.c")
    got = on_cluster(2, "remote", bench.readbench, data.folder, data.listing, bare)
    rates = column(got["store"], "steady"), got["bare"]
    bench.ratio("remote reads", *rates, "a second", least=0.7)
    peak_mb = max(column(got["store"], "agent_mb"))
    bench.check(f"the serving agent's peak memory, {peak_mb:.1f} MB, is under 50 MB", peak_mb < 50)


def launch(bench):
    """what `stoker run` adds to `srun true` on 4 nodes"""
    got = on_cluster(4, "launch")
    for name, times in got.items():
        if name != "plain":
            added_s = statistics.median(a - b for a, b in zip(times, got["plain"], strict=True))
            bench.ratio(name, times, got["plain"], "s")
            bench.check(f"{name} adds {added_s:.3f} s, at most 0.2", added_s <= 0.2)


SECTIONS = [remote, launch]
