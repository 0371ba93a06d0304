"""Stoker's speed targets, as ratios to a peer in the same run: `make bench [ONLY="NAME..."]`."""

import importlib
import sys
import tempfile
from pathlib import Path

from harness import Bench, CannotRun

FILES = sorted(Path(__file__).parent.glob("[a-z]*.py"))
MODULES = [path.stem for path in FILES if "\nSECTIONS = " in path.read_text()]
SECTIONS = {
    section.__name__: section
    for module in map(importlib.import_module, MODULES)
    for section in module.SECTIONS
}


def main():
    chosen = sys.argv[1:] or [name for name in SECTIONS if name != "quick_race"]
    if unknown := set(chosen) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}. Use some of: {' '.join(SECTIONS)}")
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
        bench, not_run = Bench(Path(folder)), []
        for name in chosen:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            try:
                SECTIONS[name](bench)
            except CannotRun as lack:
                print(f"  CANNOT RUN: {lack}", flush=True)
                not_run.append(name)
    print(f"\n{bench.met} of {bench.met + bench.missed} targets met.")
    if not_run:
        sys.exit(f"These could not run, for the reasons above: {' '.join(not_run)}")
    sys.exit(bench.missed > 0)


main()
