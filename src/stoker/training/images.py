"""A tf.data pipeline over image files in class folders."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from stoker.errors import StokerError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png")
READER_THREADS = 4
PREFETCHED_BATCHES = 2

Sample = tuple[str, int]


@dataclass(frozen=True)
class Images:
    classes: int
    train: list[Sample]
    validation: list[Sample]


def find(root: Path) -> Images:
    """Read ROOT/train/CLASS/ and ROOT/val/CLASS/, or else ROOT/CLASS/. The order is sorted, since
    file systems list in different orders."""
    train = root / "train" if (root / "train").is_dir() else root
    names = sorted(entry.name for entry in os.scandir(train) if entry.is_dir())

    def samples(part: Path) -> list[Sample]:
        return sorted(
            (f"{folder}/{file}", label)
            for label, name in enumerate(names)
            for folder, _, files in os.walk(part / name)
            for file in files
            if file.lower().endswith(SUFFIXES) and not file.startswith(".")
        )

    found = Images(len(names), samples(train), samples(root / "val"))
    if not found.train:
        raise StokerError(f"{train} has no images in class folders. Lay it out as CLASS/NAME.png.")
    return found


def shard(samples: list[Sample], rank: int, ranks: int, batch: int, seed: int) -> list[Sample]:
    """Every rank gets the same number of whole batches, or the last would wait for ever."""
    order = random.Random(seed).sample(samples, len(samples))
    steps = len(samples) // (ranks * batch)
    if steps < 2:
        raise StokerError(
            f"{len(samples)} images give {ranks} ranks under two batches of {batch} each. "
            "Use a smaller batch or a larger dataset."
        )
    return order[rank::ranks][: steps * batch]


def batches(samples: list[Sample], batch: int, side: int) -> Any:
    def load(path: Any, label: Any) -> tuple[Any, Any]:
        image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
        return tf.image.resize(image, (side, side)) / 255, label

    paths = [os.fsencode(path) for path, _ in samples]
    files = tf.data.Dataset.from_tensor_slices((paths, [label for _, label in samples]))
    images = files.map(load, num_parallel_calls=READER_THREADS, deterministic=True)
    return images.batch(batch).prefetch(PREFETCHED_BATCHES)
