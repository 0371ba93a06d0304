"""How the cost of `stoker survey` grows with a centre's logs."""

import json
import runpy
import subprocess
import time

import psutil
from harness import ROOT

LOGS = {"small": 1000, "large": 10_000}
MOST_MB = 1000


def survey(bench):
    """A survey of 10,000 logs over one of 1,000, each log a job; linear growth is 10x"""
    as_job = runpy.run_path(str(ROOT / "tests/darshan_logs.py"))["as_job"]
    found = sorted(ROOT.glob("tests/reference/darshan-generated/*/logs/*_1.darshan"))
    real = [path.read_bytes() for path in found]
    costs = {}
    for name, count in LOGS.items():
        tree = bench.folder / f"logs-{name}"
        for n in range(count):
            path = tree / f"2026/5/{n % 31 + 1}/user{n % 50}_python_id{n}-1_5-1-1-1_1.darshan"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(as_job(real[n % len(real)], n, n % 50, 60 * n))
        costs[name] = surveyed(tree)
    (small_s, _, _), (large_s, peak_mb, first) = costs.values()
    again_s, _, again = surveyed(tree)
    bench.check("each log has its row", len(first["jobs"]) == LOGS["large"])
    bench.ratio("time", [large_s], [small_s], "s", most=11)
    bench.ratio("memory of all its processes, over 1 GB", [peak_mb], [MOST_MB], "MB", most=1)
    bench.ratio("a rerun over the first run", [again_s], [large_s], "s", most=0.1)
    bench.check("the rerun reads no log", (again["new_logs"], again["jobs"]) == (0, first["jobs"]))


def surveyed(tree):
    """Return the seconds, the peak of its processes' summed resident memory, and the result."""
    words = ["stoker", "survey", tree, "--index", tree.with_suffix(".sqlite"), "--json"]
    start, peak = time.perf_counter(), 0
    with tree.with_suffix(".json").open("w+") as output:
        process = psutil.Popen(words, stdout=output, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                family = [process, *process.children()]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.1)
        output.seek(0)
        return time.perf_counter() - start, peak / 1e6, json.load(output)


SECTIONS = [survey]
