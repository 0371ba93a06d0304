"""write_shards.py webdataset|litdata FOLDER OUT: FOLDER's files, shuffled, in a library's format.

There are 32 shards, so that each of the race's eight nodes has four to shuffle. The libraries
advise larger shards, but for larger datasets.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

SHARDS = 32


def for_webdataset(paths, out):
    import webdataset

    out.mkdir()
    pattern, count = str(out / "%03d.tar"), -(-len(paths) // SHARDS)
    with webdataset.ShardWriter(pattern, maxcount=count, verbose=0) as writer:
        for path in paths:
            writer.write({"__key__": path.stem, "bin": path.read_bytes()})


class Reader:
    """Takes numbers. Given paths, LitData would first copy each file."""

    def __init__(self, paths):
        self.paths = paths

    def __call__(self, number):
        return self.paths[number].read_bytes()


def for_litdata(paths, out):
    import litdata

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{scratch}/chunks"
        os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{scratch}/data"
        litdata.optimize(
            fn=Reader(paths),
            inputs=list(range(len(paths))),
            output_dir=str(out),
            chunk_size=-(-len(paths) // SHARDS),
            num_workers=2,
            # Each worker then gets half of the files, and every chunk is full.
            keep_data_ordered=True,
            start_method="fork",
        )


if __name__ == "__main__":
    library, folder, out = sys.argv[1:]
    paths = sorted(Path(at, name) for at, _, names in os.walk(folder) for name in names)
    random.Random(0).shuffle(paths)
    {"webdataset": for_webdataset, "litdata": for_litdata}[library](paths, Path(out))
