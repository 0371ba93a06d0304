"""Two epochs with a validation after each. It knows nothing of Stoker, and sleeps for its work."""

import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

paths = sorted(path for path in Path(sys.argv[1]).rglob("*") if path.is_file())


class Files(Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, number):
        time.sleep(0.025)
        return len(paths[number].read_bytes())


next(iter(DataLoader(Files(), 4)))
for _ in range(2):
    for _ in DataLoader(Files(), 4, shuffle=True):
        time.sleep(0.1)
    with torch.no_grad():
        list(DataLoader(Files(), 4, sampler=range(8)))
