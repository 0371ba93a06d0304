"""The race: Stoker and its rivals on whole jobs, scored in lost time. race_jobs.py has their set-ups."""

import statistics
import sys

import pandas as pd
from harness import ROOT, require_environment, run
from race_figures import results
from race_table import JOBS, NAMES, REWRITTEN, UNCHANGED, best, jobs_of
from workflows import cluster

# What `--packs` may add to a first run.
PERSIST_S = 2


def race(bench):
    """five jobs on cold nodes, from launch to exit, in five rounds; emulated storage"""
    hold(bench, ROOT / "reports/race.csv", 5)


def quick_race(bench):
    """one round of three epochs of small files; emulated storage"""
    hold(bench, ROOT / "reports/quick-race.csv", 1, "three_epochs")


def hold(bench, path, rounds, *names):
    require_environment("race")
    nodes = max(job.nodes for job in JOBS.values())
    run(*cluster(nodes), sys.executable, ROOT / "tests/bench/racing.py", path, rounds, *names)
    table = pd.read_csv(path)
    print(results(table))
    for name, runs in jobs_of(table).items():
        print(f"\n  {JOBS[name].title}")
        judge(bench, runs, is_decided_by_storage=name != "steady")
    print(f"\n  The runs are in {path.relative_to(ROOT)}.")


def judge(bench, runs, is_decided_by_storage):
    def of(contestant, key):
        return list(runs[key][runs["contestant"] == contestant])

    bench.check("every contestant had the same result", runs["checksum"].nunique() == 1)
    direct = of("direct", "total_s")
    for ours, allowed_s in (("first", 0.5 + PERSIST_S), ("second", 0.5)):
        limit = round(1.05 + allowed_s / statistics.median(direct), 3)
        bench.ratio(f"{NAMES[ours]}, over direct", of(ours, "total_s"), direct, "s", most=limit)
    for kind, most in ((UNCHANGED, 0.5), (REWRITTEN, 1)):
        if is_decided_by_storage and (rival := best(runs, kind)):
            ours, theirs = (statistics.median(of(it, "lost_s")) for it in ("second", rival))
            label = f"the second loses {ours:.1f} s, at most {most} x the {theirs:.1f} s of {NAMES[rival]}"
            bench.check(label, ours <= most * theirs)


SECTIONS = [race, quick_race]
