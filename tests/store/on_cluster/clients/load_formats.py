"""load_formats.py make|read FOLDER: data in the usual formats, and the usual loaders."""

import hashlib
import os
import sys
from pathlib import Path

import datasets
import h5py
import lmdb
import numpy as np
import torch
import webdataset
import zarr
from filelock import FileLock
from transformers import AutoModel, BertConfig, BertModel


def make(folder):
    rows = np.random.default_rng(0).random((4000, 256), dtype="f4")
    torch.manual_seed(0)
    shape = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    BertModel(BertConfig(intermediate_size=256, **shape)).save_pretrained(folder / "model/blobs")
    for blob in list((folder / "model/blobs").iterdir()):
        nameless = blob.rename(blob.with_name(hashlib.md5(blob.read_bytes()).hexdigest()))
        (folder / "model/snapshots/main").mkdir(parents=True, exist_ok=True)
        (folder / "model/snapshots/main" / blob.name).symlink_to(f"../../blobs/{nameless.name}")
    datasets.Dataset.from_dict({"x": rows}).save_to_disk(folder / "arrow", num_shards=2)
    (folder / "hdf5").mkdir()
    with h5py.File(folder / "hdf5/rows.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=(50, 256))
    zarr.create_array(folder / "chunks", data=rows, chunks=(100, 256))
    with lmdb.open(str(folder / "database"), map_size=1 << 26) as db, db.begin(write=True) as txn:
        for number, row in enumerate(rows):
            txn.put(b"%d" % number, row.tobytes())
    (folder / "shards").mkdir()
    with webdataset.ShardWriter(f"{folder}/shards/%d.tar", maxcount=1000, verbose=0) as shards:
        for number, row in enumerate(rows):
            shards.write({"__key__": str(number), "npy": row})


def model(path):
    loaded = AutoModel.from_pretrained(path / "snapshots/main").eval()
    return loaded(torch.arange(20)[None]).last_hidden_state.detach().numpy()


def arrow(path):
    # One rank maps, and the other finds its cache file.
    with FileLock(path / "map.lock"):
        mapped = datasets.load_from_disk(path).map(lambda row: {"total": sum(row["x"])})
    return np.array([*mapped["total"], len(list(path.glob("cache-*.arrow")))])


def hdf5(path):
    with h5py.File(path / "rows.h5") as file:
        return np.stack([file["x"][number * 37 % 4000] for number in range(500)])


def chunks(path):
    return zarr.open_array(path, mode="r")[:]


def database(path):
    with lmdb.open(str(path), readonly=True, lock=False) as db, db.begin() as txn:
        return np.stack([np.frombuffer(value, "f4") for _, value in txn.cursor()])


def shards(path):
    split = {"nodesplitter": webdataset.split_by_node, "shardshuffle": False}
    samples = webdataset.WebDataset(f"{path}/{{0..3}}.tar", **split).decode().to_tuple("npy")
    return np.stack([row for (row,) in torch.utils.data.DataLoader(samples, None, num_workers=2)])


action, top = sys.argv[1], Path(sys.argv[2])
if action == "make":
    make(top)
else:
    for load in (model, arrow, hdf5, chunks, database, shards):
        digest = hashlib.md5(load(top / load.__name__).tobytes()).hexdigest()
        os.write(1, f"{load.__name__} {os.uname().nodename} {digest}\n".encode())
