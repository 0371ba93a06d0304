"""load_weights.py FILE [streamer]: loads every tensor of a safetensors file, and prints a checksum."""

import json
import os
import sys
import zlib


def with_safetensors(path):
    import safetensors

    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        return {"checksum": sum(zlib.crc32(file.get_tensor(name)) for name in names)}


def with_streamer(path):
    import untimed_imports

    runai, times = untimed_imports.load("runai_model_streamer")
    with runai.SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        checksum = sum(zlib.crc32(tensor.numpy()) for _, tensor in streamer.get_tensors())
    return {"checksum": checksum, **times}


load = with_streamer if sys.argv[2:] else with_safetensors
print(json.dumps(load(sys.argv[1])), flush=True)
# Unloading PyTorch is left out too.
os._exit(0)
