"""Many epochs over a listing, in which a file's first read takes 50 ms and later ones 2 ms."""

import sys
import time
from pathlib import Path

from stoker import steps

assert not list(Path(sys.argv[2]).iterdir()), "it would resume"
Path(sys.argv[2], "checkpoint").touch()
paths, seen = sorted(Path(sys.argv[1]).glob("*/*")), set()


def read():
    for path in paths:
        time.sleep(0.002 if path in seen else 0.05)
        seen.add(path)
        yield path.read_bytes()


for _ in range(20):
    for _ in steps.timed(read(), samples=1):
        time.sleep(0.018)
