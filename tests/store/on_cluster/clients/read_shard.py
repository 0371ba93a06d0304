"""read_shard.py ROOT SEED: reads this task's share of one shuffled epoch, on many threads.

Each file is named by its MD5. Prints the names of those that hold something else.
"""

import hashlib
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def check(path):
    with path.open("rb") as file:
        start = file.read(10)
        file.seek(0)
        contents, size = file.read(), os.fstat(file.fileno()).st_size
    is_whole = contents.startswith(start) and len(contents) == size
    if not is_whole or hashlib.md5(contents).hexdigest() != path.name:
        print(path.name, flush=True)


paths = sorted(Path(sys.argv[1]).glob("*/*"))
random.Random(sys.argv[2]).shuffle(paths)
with ThreadPoolExecutor(8) as pool:
    list(pool.map(check, paths[int(os.environ["SLURM_PROCID"]) :: int(os.environ["SLURM_NTASKS"])]))
