"""rotating_saves.py FOLDER: an unchanged script that saves 300 MB four times, and keeps one.

A pause stands in for the steps between checkpoints. Prints the median times of a save and a removal.
"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

SAVES, PAUSE_S = 4, 3.2
BLOCK, BLOCKS = os.urandom(10_000_000), 30

top, saves_s, removals_s = Path(sys.argv[1]), [], []
for step in range(SAVES):
    time.sleep(PAUSE_S if step else 0)
    start = time.perf_counter()
    (top / str(step)).mkdir(parents=True)
    with (top / f"{step}/weights").open("wb") as file:
        file.writelines([BLOCK] * BLOCKS)
        file.flush()
        os.fsync(file.fileno())
    saves_s.append(time.perf_counter() - start)
    if step:
        shutil.rmtree(top / str(step - 1))
        removals_s.append(time.perf_counter() - start - saves_s[-1])
print(json.dumps({"save_s": statistics.median(saves_s), "remove_s": statistics.median(removals_s)}))
