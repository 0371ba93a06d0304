"""Whole jobs from launch to exit, with Stoker and without. A sleep stands in for the compute."""

import statistics

import numpy as np
from cluster import on_cluster
from harness import column, write_dataset

NODES = 4
# Files, and their bytes.
IMAGES = 8000, 112_000
TOKEN_FILE_BYTES = 10**9


def many_nodes(bench):
    """the traffic of 8,000 files of 112 KB on 16 nodes, over two epochs"""
    count, file_bytes = IMAGES
    folder = images(bench, count, file_bytes)
    got = on_cluster(16, "epochs", folder, 2, 55, script="whole_jobs_on_cluster.py")
    for name, way in (("stoker", "pack"), ("cache", "cache")):
        never_worse(bench, f"{way}, time", got, name)
        sent = column(got[name], "sent_bytes")
        traffic(bench, f"{way}, traffic", sent, count * file_bytes, most=1.15)


def half_room(bench):
    """the third and fourth epochs' traffic, when 4 nodes together have room for half of the data"""
    count, file_bytes = IMAGES
    folder, data_bytes = images(bench, count, file_bytes), count * file_bytes
    got = on_cluster(
        NODES, "half_room", folder, data_bytes // 2 // NODES, script="whole_jobs_on_cluster.py"
    )
    # The nodes' page caches hold some of the shared pack, and flatter the link's figure.
    for label, key in (("read from the shared pack", "shared"), ("traffic", "sent")):
        later_bytes = (got["4"][f"{key}_bytes"] - got["2"][f"{key}_bytes"]) / 2
        traffic(bench, f"a later epoch, {label}", [later_bytes], data_bytes, most=0.55)


def mappings(bench):
    """a loader on 2 nodes that maps 1 GB of tokens anew for each batch, from a default pack"""
    folder = bench.folder / "tokens"
    folder.mkdir()
    rng = np.random.default_rng(0)
    with (folder / "train.bin").open("wb") as file:
        for _ in range(100):
            (rng.zipf(1.3, TOKEN_FILE_BYTES // 200) % 50_000).astype("u2").tofile(file)
    capacity = TOKEN_FILE_BYTES * 6 // 10
    got = on_cluster(2, "mappings", folder, capacity, script="whole_jobs_on_cluster.py")
    for way, (one, eight) in got["memory"].items():
        never_worse(bench, f"{way}, time", got["jobs"], way)
        label = f"{way}, memory of 8 workers over that of 1"
        bench.ratio(label, [eight / 1e6], [one / 1e6], "MB", most=1.1)


def images(bench, count, file_bytes):
    folder = bench.folder / f"images-{count}-{file_bytes}"
    if not folder.exists():
        write_dataset(folder, file_bytes, count, compressible=False)
    return folder


def never_worse(bench, label, got, name):
    """At most 1.05 times the direct job's time, plus 0.5 s."""
    # DLIO prints no checksum.
    assert len({run.get("checksum") for runs in got.values() for run in runs}) == 1
    ours, direct = column(got[name], "total_s"), column(got["direct"], "total_s")
    limit = round(1.05 + 0.5 / statistics.median(direct), 3)
    bench.ratio(f"{label}, over the direct job's", ours, direct, "s", most=limit)


def traffic(bench, label, sent_bytes, data_bytes, most=None):
    sent_mb = [sent / 1e6 for sent in sent_bytes]
    bench.ratio(label, sent_mb, [data_bytes / 1e6] * len(sent_mb), "MB", most=most)


SECTIONS = [many_nodes, half_room, mappings]
