"""second_job.py FOLDER STOP: saves, rotates and appends to a table, until the file STOP exists."""

import itertools
import sys
import time
from pathlib import Path

folder, stop = map(Path, sys.argv[1:])
for step in itertools.count():
    (folder / f"second-{step}").write_bytes(b"2" * 4_300_000)
    with (folder / "second.csv").open("a") as table:
        print(step, file=table)
    (folder / f"second-{step - 1}").unlink(missing_ok=True)
    if stop.exists():
        break
    time.sleep(0.2)
