"""`--cache`, where it differs from a pack."""

import json
import os
import statistics
import sys
import time

import numpy as np
from cluster import on_cluster
from harness import CLIENTS, column, interleave, run
from whole_jobs import images, never_worse


def cached_tokens(bench):
    """a loader on 2 nodes that maps 1 GB anew for each batch, and reads little of it"""
    folder = bench.folder / "cached-tokens"
    folder.mkdir()
    (folder / "train.bin").write_bytes(np.random.default_rng(0).bytes(10**9))
    if got := on_cluster(2, "tokens", folder, script="whole_jobs_on_cluster.py"):
        never_worse(bench, "time", got, "cache")


def cached_warm(bench):
    """one epoch of 24,000 files that are in the page cache already, which leaves nothing to gain"""
    trainer = [sys.executable, CLIENTS / "trainer.py"]
    folder = images(bench, 24_000, 12_000)

    def job(*before):
        run("sh", "-c", 'find "$0" -type f -exec cat {} + >/dev/null', folder)
        start = time.perf_counter()
        result = json.loads(run(*before, *trainer, folder, 1, 6000))
        return result | {"total_s": time.perf_counter() - start}

    cache = ["stoker", "run", f"--cache={folder}", "--local=/dev/shm", "--"]
    never_worse(
        bench, "time", interleave({"direct": job, "cache": lambda: job(*cache)}, 3), "cache"
    )


def cached_growth(bench):
    """the start of a run and the walk of --stage-first, as a cached folder grows to 1.3 million files"""
    folders = {count: tiny_files(bench, count) for count in (1000, 130_000, 1_300_000)}
    few, some, many = folders

    def measure(count, *options):
        stats = bench.folder / "stats.json"
        cache = [f"--cache={folders[count]}", f"--local={bench.folder}/local", f"--stats={stats}"]
        start = time.time()
        script = 'date +%s.%N; cat "$0"/0/0 >/dev/null; '
        script += "grep VmHWM /proc/$(pgrep -P $PPID -x stoker-native)/status"
        words = ["stoker", "run", *cache, *options, "--", "sh", "-c", script, folders[count]]
        began, _, peak_kb, _ = run(*words).split()
        (node,) = json.loads(stats.read_text())["nodes"]
        fetched = node["cached"]["small_files"][0][0]
        return {"start_s": float(began) - start, "agent_mb": int(peak_kb) / 1000, "files": fetched}

    got = interleave({count: lambda count=count: measure(count) for count in (few, many)}, 9)
    starts = column(got[many], "start_s"), column(got[few], "start_s")
    bench.ratio("the start, 1.3 million files over 1,000", *starts, "s", most=1.1)
    bench.check("only the file that is read is fetched", set(column(got[many], "files")) == {1})
    small, large = (measure(count, "--stage-first") for count in (some, many))
    bench.check("the walk fetches every file", (small["files"], large["files"]) == (some, many))
    for key, label, unit in (("start_s", "time", "s"), ("agent_mb", "memory", "MB")):
        bench.ratio(
            f"the walk's {label}, for 10 times the files", [large[key]], [small[key]], unit, most=11
        )
    rate = statistics.fmean(walk["files"] / walk["start_s"] for walk in (small, large))
    bench.check(f"the walk's {rate:,.0f} files a second are at most 5,000", rate <= 5000)


def tiny_files(bench, count):
    """Hard links, which are quick to make. The cache goes by paths, so it fetches each."""
    top = bench.folder / f"tiny-{count}"
    for folder in range(count // 1000):
        (top / str(folder)).mkdir(parents=True)
        (top / f"{folder}/0").write_bytes(b"x" * 100)
        for number in range(1, 1000):
            os.link(top / f"{folder}/0", top / f"{folder}/{number}")
    return top


SECTIONS = [cached_tokens, cached_warm, cached_growth]
