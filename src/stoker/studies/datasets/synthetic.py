"""Writes seeded datasets in the shapes of the three papers' data, at any scale."""

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from numpy.random import Generator

from stoker.config.storage import ShapeName
from stoker.studies.datasets import formats
from stoker.studies.datasets.recipes import Synthetic

_FILES_PER_CLASS = 16
_SHARES = 100
_SIZED_FILES = 500


@dataclass(frozen=True)
class DatasetShape:
    suffix: str
    classes: int
    draw_size: Callable[[Generator], float]
    write: Callable[[Generator, int, int], bytes]


def _lognormal(median: float, sigma: float) -> Callable[[Generator], float]:
    return lambda rng: median * rng.lognormal(0, sigma)


def _malware_size(rng: Generator) -> float:
    """Draw a size. The median is 4 MB, and the 40% of files under 2 MB hold 8% of the bytes."""
    if rng.random() < 0.4:
        return min(_lognormal(0.8e6, 0.55)(rng), 1.99e6)
    return max(_lognormal(6.2e6, 0.45)(rng), 2.1e6)


SHAPES: dict[ShapeName, DatasetShape] = {
    "imagenet": DatasetShape(
        "jpg", 1000, _lognormal(112e3, 0.45), functools.partial(formats.photo, grain=56)
    ),
    "caltech": DatasetShape(
        "jpg", 102, _lognormal(12e3, 0.55), functools.partial(formats.photo, grain=6)
    ),
    "malware": DatasetShape("bytes", 9, _malware_size, formats.hex_dump),
    "em": DatasetShape("tif", 6, lambda _: 1.6e6, formats.micrograph),
    "tokamak": DatasetShape("npz", 1, lambda _: 1.2e3, formats.shot),
    "lung": DatasetShape("nii", 2, _lognormal(1.3e6, 0.2), formats.scan),
    "astronomy": DatasetShape("fits", 1, lambda _: 6e6, formats.sky),
    "language": DatasetShape("txt", 1, _lognormal(4e6, 0.1), formats.prose),
}


def write(recipe: Synthetic, folder: Path) -> None:
    """Write FOLDER/CLASS/NUMBER.SUFFIX. The bytes do not depend on the number of processes."""
    for label in range(_classes(recipe)):
        (folder / f"class{label:03}").mkdir(parents=True)
    shares = [range(first, recipe.files, _SHARES) for first in range(min(_SHARES, recipe.files))]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        done = pool.imap_unordered(functools.partial(_write_files, recipe, folder), shares)
        is_hidden = not sys.stderr.isatty()
        with click.progressbar(done, len(shares), "writing", is_hidden, file=sys.stderr) as bar:
            list(bar)
        pool.close()
        pool.join()


def files_within(recipe: Synthetic, max_bytes: int) -> int:
    """Return how many of the first files fit, by their intended sizes. At least one."""
    for number in range(recipe.files):
        max_bytes -= _generator_and_size(recipe, number)[1]
        if max_bytes < 0:
            return max(number, 1)
    return recipe.files


def expected_bytes(recipe: Synthetic) -> int:
    """Estimate the dataset's size from the intended sizes of its first files."""
    sizes = [_generator_and_size(recipe, n)[1] for n in range(min(recipe.files, _SIZED_FILES))]
    return sum(sizes) * recipe.files // len(sizes)


def _classes(recipe: Synthetic) -> int:
    return min(SHAPES[recipe.shape].classes, recipe.files, max(2, recipe.files // _FILES_PER_CLASS))


def _generator_and_size(recipe: Synthetic, number: int) -> tuple[Generator, int]:
    rng = np.random.default_rng([recipe.seed, number])
    return rng, max(1, int(SHAPES[recipe.shape].draw_size(rng) * recipe.scale))


def _write_files(recipe: Synthetic, folder: Path, numbers: range) -> None:
    shape = SHAPES[recipe.shape]
    for number in numbers:
        label = number % _classes(recipe)
        path = folder / f"class{label:03}" / f"{number:08}.{shape.suffix}"
        path.write_bytes(shape.write(*_generator_and_size(recipe, number), label))
