"""Stoker's speed targets, as ratios to a peer in the same run: `make bench [ONLY="NAME..."]`."""

import sys
import tempfile
from pathlib import Path

import cluster
import frameworks
import growth
import packing
import reads
from harness import READBENCH_SOURCE, Bench

SECTIONS = {
    "warm": reads.warm,
    "cold": reads.cold,
    "outside": reads.outside,
    "python": frameworks.python,
    "tensorflow": frameworks.tensorflow,
    "clients": frameworks.clients,
    "packing": packing.packing,
    "staging": packing.staging,
    "growth": growth.growth,
    "remote": cluster.remote,
    "epochs": cluster.epochs,
}


def main():
    chosen = sys.argv[1:] or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}. Use some of: {' '.join(SECTIONS)}")
    if not READBENCH_SOURCE.exists():
        print(f"Skipped: the benchmarks need {READBENCH_SOURCE}.")
        return
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
        bench = Bench(Path(folder))
        for name in chosen:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            SECTIONS[name](bench)
    print(f"\n{bench.met} of {bench.met + bench.missed} targets met. Every figure was measured.")
    sys.exit(bench.missed > 0)


main()
