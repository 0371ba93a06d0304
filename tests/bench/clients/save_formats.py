"""save_formats.py FORMAT FOLDER MEGABYTES SAVES [--check]: prints the seconds of each save.

Each save replaces the one before. Without --check it waits until a save is drained, by starting a
program that makes Stoker do that.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

kind, folder, megabytes, saves = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:5])
LAYERS = 12
rng = np.random.default_rng(0)
arrays = {f"w{n}": rng.random(megabytes * 250_000 // LAYERS, "f4") for n in range(LAYERS)}
os.environ |= {"KERAS_BACKEND": "torch", "JAX_PLATFORMS": "cpu"}
warnings.simplefilter("ignore")


def with_torch():
    import torch

    state, path = {n: torch.from_numpy(it) for n, it in arrays.items()}, folder / "model.pt"
    return lambda: torch.save(state, path), lambda: torch.load(path)["w1"]


def with_safetensors():
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    return lambda: save_file(arrays, path), lambda: load_file(path)["w1"]


def with_h5py():
    import h5py

    def save():
        with h5py.File(folder / "model.h5", "w") as file:
            file.update(arrays)

    def load():
        with h5py.File(folder / "model.h5") as file:
            return file["w1"][:]

    return save, load


def with_keras():
    import keras

    layers = [keras.layers.Dense(1, use_bias=False) for _ in arrays]
    given = keras.Input(arrays["w1"].shape)
    model, path = keras.Model(given, [it(given) for it in layers]), folder / "model.keras"
    model.set_weights([it[:, None] for it in arrays.values()])
    return lambda: model.save(path), lambda: keras.models.load_model(path).get_weights()[1][:, 0]


def with_numpy():
    whole, path = np.stack(list(arrays.values())), folder / "model.npy"
    return lambda: np.save(path, whole), lambda: np.load(path)[1]


def with_dcp(is_async=False):
    import torch
    import torch.distributed.checkpoint as dcp

    state, pending = {n: torch.from_numpy(it) for n, it in arrays.items()}, []

    def save():
        pending.append((dcp.async_save if is_async else dcp.save)(state, checkpoint_id=folder))

    def load():
        is_async and pending[-1].result()
        loaded = {"w1": torch.empty(arrays["w1"].shape)}
        dcp.load(loaded, checkpoint_id=folder)
        return loaded["w1"]

    return save, load


def with_dcp_async():
    return with_dcp(is_async=True)


def with_orbax():
    import jax
    import orbax.checkpoint as orbax

    state = jax.device_put(arrays)
    manager = orbax.CheckpointManager(folder, options=orbax.CheckpointManagerOptions(max_to_keep=1))

    def save():
        manager.save((manager.latest_step() or 0) + 1, args=orbax.args.StandardSave(state))
        manager.wait_until_finished()

    restore = orbax.args.StandardRestore(state)
    return save, lambda: manager.restore(manager.latest_step(), args=restore)["w1"]


folder.mkdir(exist_ok=True)
save, load = globals()[f"with_{kind}"]()
stalls = []
for _ in range(saves):
    start = time.perf_counter()
    save()
    stalls.append(time.perf_counter() - start)
    assert (np.asarray(load()) == arrays["w1"]).all()
    if "--check" not in sys.argv:
        subprocess.run(["srun", "--version"], stdout=subprocess.DEVNULL, check=True)
        time.sleep(0.5)
print(json.dumps(stalls))
