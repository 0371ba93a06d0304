"""`--packs`: what the first run pays, and what later ones gain."""

import json
import shutil
import statistics
import sys
import time

from cluster import on_cluster
from harness import CLIENTS, column, interleave, run_json, write_dataset
from whole_jobs import NODES, images

PERSIST_S = 2
COUNTS = {"few": 1000, "tenth": 130_000, "all": 1_300_000}


def packs(bench):
    """24,000 files of 12 KB on 4 cold nodes, read once with no pause; emulated storage"""
    got = on_cluster(NODES, "automatic", images(bench, 24_000, 12_000), script="checking_jobs.py")
    times = {name: column(runs, "total_s") for name, runs in got.items()}
    allowed = [1.15 * direct + PERSIST_S for direct in times["direct"]]
    bench.ratio("the first run, over direct", times["first"], times["direct"], "s")
    bench.ratio("the first run, over 1.15 x direct + 2 s", times["first"], allowed, "s", most=1)
    bench.ratio("direct, over the second run", times["direct"], times["second"], "s", least=1.75)
    bench.ratio("the second, over a pack by hand", times["second"], times["by hand"], "s", most=1.1)
    bench.ratio(
        "the second, over one with 1% changed", times["second"], times["changed"], "s", least=0.9
    )
    sums = {name: column(runs, "checksum") for name, runs in got.items()}
    is_same = sums["direct"] == sums["first"] == sums["second"]
    bench.check(
        "each read what the direct job read", is_same and sums["changed"] == sums["direct again"]
    )


def packs_growth(bench):
    """one node reads 1.3 million files of 64 bytes, over 130,000; local disk; linear growth is 10x"""
    sets = {name: write_dataset(bench.folder / name, 64, n, False) for name, n in COUNTS.items()}
    kept, stats = bench.folder / "packs", bench.folder / "stats.json"

    def reading(data, count):
        options = [f"--cache={data.folder}", f"--packs={kept}", f"--local={bench.folder}/local"]
        reader = [sys.executable, CLIENTS / "read_listed.py", data.folder, data.listing, count]
        start = time.time()
        got = run_json("stoker", "run", *options, f"--stats={stats}", "--", *reader)
        counts = json.loads(stats.read_text())["nodes"][0]["cached"]["packs"]
        return got | counts | {"total_s": time.time() - start, "start_s": got["first_at"] - start}

    def both(data, count):
        shutil.rmtree(kept, ignore_errors=True)
        first = reading(data, count)
        return {"first": first, "second": reading(data, count)}

    got = interleave(
        {name: lambda n=name: both(sets[n], COUNTS[n]) for name in ("tenth", "all")}, 1
    )
    for run in ("first", "second"):
        for key, unit in (("total_s", "s"), ("agent_mb", "MB")):
            large, small = ([one[run][key] for one in got[name]] for name in ("all", "tenth"))
            bench.ratio(f"the {run} run, {key}", large, small, unit, most=11)
    given = statistics.median(one["second"]["read_files"] for one in got["all"])
    bench.check(f"the second run had {given:,} files from the pack", given > 0.95 * COUNTS["all"])
    reading(sets["few"], COUNTS["few"])
    starts = interleave({name: lambda n=name: reading(sets[n], 1) for name in ("all", "few")}, 9)
    times = (column(starts[name], "start_s") for name in ("all", "few"))
    bench.ratio("the first file's arrival, over that of 1,000", *times, "s", most=1.05)
    for data in sets.values():
        shutil.rmtree(data.folder)


SECTIONS = [packs, packs_growth]
