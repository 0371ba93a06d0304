"""streaming_trainer.py webdataset|litdata SHARDS EPOCHS FILES_PER_S

trainer.py, rewritten for a library's loader. It prints the same checksum.
"""

import json
import os
import sys
import time
import zlib
from pathlib import Path

from untimed_imports import RANK, RANKS, load

# It divides a shard. Otherwise nodes share a shard, and LitData repeats its samples in later epochs.
BATCH = 25
# With a second worker on each node, both libraries were slower: the nodes share two cores.
WORKERS = 1


def checksum_of(sample):
    return zlib.crc32(sample["bin"])


def from_webdataset(webdataset, shards):
    """A node keeps its shards in every epoch, so later epochs come from its page cache."""
    urls = sorted(map(str, Path(shards).iterdir()))
    dataset = webdataset.WebDataset(urls, shardshuffle=100, nodesplitter=webdataset.split_by_node)
    batches = dataset.shuffle(1000).map(checksum_of).batched(BATCH, collation_fn=list)
    return webdataset.WebLoader(
        batches, batch_size=None, num_workers=WORKERS, persistent_workers=True
    )


def from_litdata(litdata, shards):
    """It maps the chunks in place, as for any shared drive. A local cache (`local:`) was no faster."""
    dataset = litdata.StreamingDataset(shards, shuffle=True, transform=zlib.crc32)
    return litdata.StreamingDataLoader(
        dataset, batch_size=BATCH, num_workers=WORKERS, collate_fn=list
    )


def main(name, shards, epochs, files_per_s):
    os.environ.update(RANK=str(RANK), GLOBAL_RANK=str(RANK))
    os.environ.update(WORLD_SIZE=str(RANKS), NNODES=str(RANKS))
    library, times = load(name)
    loader = {"webdataset": from_webdataset, "litdata": from_litdata}[name](library, shards)
    checksum = 0
    for _ in range(int(epochs)):
        for sums in loader:
            times.setdefault("first_batch_at", time.time())
            checksum += sum(sums)
            time.sleep(len(sums) / float(files_per_s))
    print(json.dumps({"checksum": checksum, **times}), flush=True)
    # Unloading PyTorch is left out too.
    for worker in sys.modules["multiprocessing"].active_children():
        worker.kill()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
