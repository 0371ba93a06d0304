"""The half of the race that runs on the head of a test cluster of 8 nodes.

    scripts/test-cluster --shared-fs 8 python tests/bench/racing.py CSV ROUNDS [JOB...]

It adds each run to CSV as it ends.
"""

import csv
import os
import sys
from pathlib import Path

from harness import run
from link import limit_link, limit_writes
from race_jobs import ENTRIES, publish_environment
from race_table import COLUMNS, JOBS, REWRITTEN, UNCHANGED

# A rival that takes so many times as long as the best of its kind decides nothing, and runs only once.
HOPELESS = 2


def race(path, rounds, name):
    entry, times_s = ENTRIES[name](), {}

    def is_hopeless(contestant):
        kind = next((it for it in (UNCHANGED, REWRITTEN) if contestant in it), ())
        best_s = min((times_s[it] for it in kind if it in times_s), default=float("inf"))
        return contestant != "direct" and times_s[contestant] > HOPELESS * best_s

    for number in range(1, rounds + 1):
        for contestant, measure in entry.contestants.items():
            if number == 1 or not is_hopeless(contestant):
                got = measure()
                times_s.setdefault(contestant, got["total_s"])
                facts = {"job": name, "contestant": contestant, "round": number}
                with path.open("a", newline="") as file:
                    row = got | facts | {"data_bytes": entry.data_bytes}
                    csv.DictWriter(file, COLUMNS, extrasaction="ignore").writerow(row)


def main(path, rounds, *names):
    if names[:1] == ("--allocated",):
        return race(Path(path), int(rounds), names[1])
    Path(path).write_text(",".join(COLUMNS) + "\n")
    # All ranks share this machine's cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    limit_link()
    limit_writes()
    publish_environment()
    for name in names or JOBS:
        again = [sys.executable, __file__, path, rounds, "--allocated", name]
        run("salloc", f"--nodes={JOBS[name].nodes}", *again)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
