"""The race: Stoker and its alternatives on the same whole jobs. contestants.py has their set-ups."""

import itertools
import statistics

import pandas as pd
from cluster import on_cluster
from harness import ROOT, column, require_environment
from race_figures import NAMES, REWRITTEN, STOKERS, describe, losses
from whole_jobs import LINK_BYTES_PER_S, NODES, ROWS, images, never_worse, traffic

KIND = "measured with emulated compute and storage"


def race(bench):
    """three jobs on 4 cold nodes, from launch to exit; emulated compute and storage"""
    hold(bench, ROWS, rounds=3, name="race", judges=[judge_rivals, judge_stoker])


def quick_race(bench):
    """one round of the race's job of three epochs; emulated compute and storage"""
    hold(bench, ROWS[1:2], rounds=1, name="quick-race", judges=[judge_rivals])


def hold(bench, jobs, rounds, name, judges):
    require_environment("race")
    path, table = ROOT / f"reports/{name}.csv", []
    for dataset, its_jobs in itertools.groupby(jobs, key=lambda job: job[:2]):
        its_jobs = list(its_jobs)
        epochs, rates = (",".join(str(job[n]) for job in its_jobs) for n in (2, 3))
        words = ["race", images(bench, *dataset), epochs, rates, rounds, *NAMES]
        result = on_cluster(NODES, *words, script="racing.py")
        for job, got in zip(its_jobs, result["jobs"], strict=True):
            rows = list(rows_of(job, got, result["prepare_s"]))
            show(pd.DataFrame(rows))
            for judge in judges:
                judge(bench, job, got)
            table += rows
        pd.DataFrame(table).round(3).to_csv(path, index=False)
    print(f"\n  The runs are in {path.relative_to(ROOT)}.")


def ideal_s(count, file_bytes, epochs, rate):
    compute_s = count / NODES / rate
    return max(compute_s, count * file_bytes / LINK_BYTES_PER_S) + (epochs - 1) * compute_s


def rows_of(job, got, prepare_s):
    count, file_bytes, epochs, rate = job
    facts = {"files": count, "file_bytes": file_bytes, "epochs": epochs, "files_per_s": rate}
    for name, runs in got.items():
        for number, run in enumerate(runs, 1):
            yield facts | {
                "contestant": name,
                "round": number,
                "total_s": run["total_s"],
                "ideal_s": ideal_s(*job),
                "first_batch_s": run["first_batch_s"],
                "traffic": run["sent_bytes"] / (count * file_bytes),
                "prepare_s": prepare_s[name],
                "kind": KIND,
            }


def show(rows):
    print(f"\n  {describe(rows)}. The ideal is {rows['ideal_s'].iloc[0]:.1f} s.")
    print(
        f"  {'':<22}{'time':>8}{'range':>16}{'runs':>6}{'first batch':>13}{'traffic':>9}  preparation"
    )
    for name, runs in rows.groupby("contestant", sort=False):
        times_s, middle = runs["total_s"], runs.median(numeric_only=True)
        spread = f"{times_s.min():.1f} to {times_s.max():.1f}"
        print(
            f"  {NAMES[name]:<22}{middle['total_s']:6.1f} s{spread:>16}{len(runs):6}"
            f"{middle['first_batch_s']:11.1f} s{middle['traffic']:9.2f}{middle['prepare_s']:11.1f} s"
        )
    for loss in losses(rows):
        print(f"  LOSS: {loss}")


def judge_rivals(bench, job, got):
    """No alternative that leaves the loader unchanged may beat a pack."""
    checksums = {run["checksum"] for runs in got.values() for run in runs}
    bench.check("every contestant read the same samples", len(checksums) == 1)
    ours = column(got["stoker"], "total_s")
    for name in (name for name in got if name not in STOKERS):
        theirs, least = column(got[name], "total_s"), None if name in REWRITTEN else 1
        bench.ratio(f"{NAMES[name]}, over a pack", theirs, ours[: len(theirs)], "s", least=least)


def judge_stoker(bench, job, got):
    count, file_bytes, epochs, _ = job
    got = {name: got[name] for name in ("direct", *STOKERS)}
    data_bytes, ours, cached = count * file_bytes, got["stoker"], got["cache"]
    never_worse(bench, "time", got, "stoker")
    ideal = [ideal_s(*job)] * len(ours)
    limit = round(1.15 + 1 / ideal[0], 3)
    bench.ratio("time, over the ideal", column(ours, "total_s"), ideal, "s", most=limit)
    first_s = statistics.median(column(ours, "first_batch_s"))
    bench.check(f"the first batch, after {first_s:.2f} s, comes within 1.5 s", first_s <= 1.5)
    traffic(bench, "traffic", column(ours, "sent_bytes"), data_bytes, most=1.15)
    never_worse(bench, "with no pack, time", got, "cache")
    if epochs > 1:
        times = column(got["direct"], "total_s"), column(cached, "total_s")
        bench.ratio("with no pack, the direct job's time over it", *times, "s", least=1.4)
    traffic(bench, "with no pack, traffic", column(cached, "sent_bytes"), data_bytes, most=1.15)


SECTIONS = [race, quick_race]
