"""loader_cost.py ROOT bytes|jpeg: an unchanged DataLoader, which makes a pass for each input line.

It prints the pass's CPU seconds, with those of its worker.
"""

import io
import json
import os
import resource
import sys
import zlib
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

PATHS, DECODES = sorted(map(str, Path(sys.argv[1]).glob("*/*"))), sys.argv[2] == "jpeg"


class Files(Dataset):
    def __len__(self):
        return len(PATHS)

    def __getitem__(self, number):
        with open(PATHS[number], "rb") as file:  # noqa: PTH123
            content = file.read()
        if DECODES:
            content = Image.open(io.BytesIO(content)).resize((32, 32)).tobytes()
        return zlib.crc32(content)


def cpu_s():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in both)


torch.set_num_threads(1)
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
loader = DataLoader(Files(), 128, num_workers=1)
for _ in sys.stdin:
    start_s = cpu_s()
    samples = sum(map(len, loader))
    print(json.dumps({"cpu_s": cpu_s() - start_s, "samples": samples}), flush=True)
