"""small_work.py KIND FOLDER: prints the seconds of some work that saves nothing large."""

import os
import subprocess
import sys
import time
from pathlib import Path

os.chdir(sys.argv[2])


def files(count=2000):
    for number in range(count):
        Path(f"{number}.png").write_bytes(bytes(4096))


def rewrites():
    for number in range(1000):
        Path("status.json").write_text(str(number))
        Path("best.tmp").write_text(str(number))
        Path("best.tmp").replace("best.json")


def logs():
    with Path("train.log").open("w", buffering=1) as log:
        for step in range(1000):
            log.writelines(f"step {step} rank {rank}\n" for rank in range(10))
            with Path("metrics.csv").open("a") as table:
                print(step, file=table)


def exists():
    Path("there").touch()
    for _ in range(5000):
        assert (Path("there").exists(), Path("stop").exists()) == (True, False)


def git():
    files(200)
    script = """git init -q; git config user.name bench; git config user.email bench@localhost
        for n in 1 2 3; do echo $n | tee 1?.png; git add -A; git commit -qm $n; git status; done"""
    subprocess.run(["sh", "-ec", script], stdout=subprocess.DEVNULL, check=True)


start = time.perf_counter()
globals()[sys.argv[1]]()
print(time.perf_counter() - start)
