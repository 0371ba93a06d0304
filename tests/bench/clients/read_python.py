"""read_python.py files|container ROOT LIST, or convert ROOT LIST FOLDER: shuffled whole reads."""

import json
import random
import sys
import time
from pathlib import Path

import lmdb

verb, root, listing, *rest = sys.argv[1:]
names = Path(listing).read_text().splitlines()
random.Random(0).shuffle(names)
paths, keys = [f"{root}/{name}" for name in names], [name.encode() for name in names]


def read_files():
    total = 0
    for path in paths:
        with open(path, "rb") as file:  # noqa: PTH123
            total += len(file.read())
    return total


def read_container():
    with lmdb.open(root, readonly=True, lock=False) as database, database.begin() as reading:
        while True:
            yield sum(len(reading.get(key)) for key in keys)


if verb == "convert":
    with lmdb.open(rest[0], map_size=1 << 32) as database, database.begin(write=True) as writing:
        for key, path in sorted(zip(keys, paths)):
            writing.put(key, Path(path).read_bytes())
else:
    passes, times = iter(read_files, None) if verb == "files" else read_container(), []
    for _ in range(4):
        start, total = time.perf_counter(), next(passes)
        times.append(time.perf_counter() - start)
    print(json.dumps({"files_per_s": len(names) / min(times), "bytes": total}))
