"""What it costs to show a job its real folder: checked packs against snapshots, and requests."""

from cluster import on_cluster
from harness import SIZES, column, interleave, run_json
from reads import SECONDS, check_same_contents
from whole_jobs import NODES, images, never_worse

SCRIPT = "checking_jobs.py"

# Enough for the median to resolve a loss of 5%.
CLOSE_ROUNDS = 15


def checked(bench):
    """24,000 files of 12 KB on 4 cold nodes, read once with no pause; emulated storage"""
    got = on_cluster(NODES, "epoch", images(bench, 24_000, 12_000), script=SCRIPT)
    for label, runs, most in (("as packed", got["same"], 1.2), ("1% changed", got["changed"], 1.3)):
        times = column(runs["checked"], "total_s"), column(runs["snapshot"], "total_s")
        bench.ratio(f"{label}, checked over a snapshot", *times, "s", most=most)
        sums = {run["checksum"] for name in ("checked", "direct") for run in runs[name]}
        bench.check("it read what the direct job read", len(sums) == 1)
    never_worse(bench, "--cache", got["same"], "cache")


def checked_warm(bench):
    """warm reads from a staged pack that is checked, over those from a snapshot"""
    for size in SIZES:
        data = bench.dataset(size)

        def reader(*options, data=data):
            run = ["stoker", "run", f"--mount={data.pack()}", f"--local={bench.folder}/local"]
            reading = [bench.readbench, data.folder, data.listing, SECONDS]
            return lambda: run_json(*run, "--stage-first", *options, "--", *reading)

        got = interleave({"checked": reader(), "snapshot": reader("--snapshot")}, CLOSE_ROUNDS)
        check_same_contents(got)
        rates = column(got["checked"], "steady"), column(got["snapshot"], "steady")
        bench.ratio(f"{size}, steady", *rates, "files/s", least=0.95)


def checked_growth(bench):
    """1.3 million empty files in 1,300 folders on MooseFS, which 4 cold nodes each list"""
    got = on_cluster(NODES, "many_files", script=SCRIPT)
    for label, key, peer, most in (
        ("the start, over a snapshot's", "first_batch_s", "snapshot", 1.05),
        ("the listing, over a direct one", "listing_s", "direct", 1),
    ):
        bench.ratio(label, column(got["checked"], key), column(got[peer], key), "s", most=most)


def walk_requests(bench):
    """requests to MooseFS's master when ranks list and stat 24,000 files, over one direct rank's"""
    got = on_cluster(8, "walks", images(bench, 24_000, 12_000), script=SCRIPT)
    bench.ratio("32 ranks on 8 nodes, direct", got["direct"], got["one"], "requests")
    bench.ratio("the same under --cache", got["cache"], got["one"], "requests", most=1.5)


SECTIONS = [checked, checked_warm, checked_growth, walk_requests]
