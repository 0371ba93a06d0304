"""Draws random windows from a mapped file of 16-bit tokens, as a language model's loader does.

It needs only NumPy, and knows nothing of Stoker. Where a training would take a step, it adds the
batch to a checksum, so that two runs can be compared.
"""

import argparse
import os
import zlib
from pathlib import Path

import numpy as np


def draw_batch(path, generator, batch, context):
    # Such loaders map the file anew for each batch, which keeps their memory from growing.
    tokens = np.memmap(path, np.uint16, mode="r")
    starts = generator.integers(len(tokens) - context, size=batch)
    return np.stack([tokens[start : start + context] for start in starts])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=12, help="windows on each rank")
    parser.add_argument("--context", type=int, default=1024, help="tokens in a window")
    options = parser.parse_args()

    rank = int(os.environ.get("SLURM_PROCID", "0"))
    generator, checksum = np.random.default_rng(rank), 0
    for _ in range(options.steps):
        windows = draw_batch(options.tokens, generator, options.batch, options.context)
        checksum = zlib.crc32(windows.tobytes(), checksum)
    print(f"rank {rank} drew {options.steps} batches, with checksum {checksum}")


if __name__ == "__main__":
    main()
