"""Shows a training a subset of its dataset, so that a sweep can time a later epoch in little time.

Listings leave out most files. A PyTorch loader that is still too long, since its names come from
an index, skips most samples. Nothing changes unless the sweep has set VARIABLE.
"""

from __future__ import annotations

import functools
import itertools
import json
import operator
import os
import sys
import zlib
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "STOKER_SUBSET"
_HASHES = 1 << 32
# Knuth's multiplier spreads any stride of indices evenly.
_GOLDEN = 2654435761
# These classes of Python 3.9, 3.10 and 3.13 keep the functions that `os` had at their import.
_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))


class Subset(NamedTuple):
    folders: list[str]
    """The dataset, by each of its names."""
    share: float
    """Of its files."""
    steps: int
    """Of each rank, in one epoch."""
    shown: str
    """A file that is made once a listing has left something out."""


def current() -> Subset | None:
    return Subset(*json.loads(text)) if (text := os.environ.get(VARIABLE)) else None


def thin_listings() -> None:
    """Make `os.scandir` and `os.listdir`, and so `glob` and `os.walk`, show only the subset."""
    if not (subset := current()):
        return
    for name, thinned in (("scandir", _scandir), ("listdir", _listdir)):
        real = getattr(os, name)
        # Unlike a function, a partial does not become a method in a class that keeps it.
        replacement = functools.partial(thinned, subset, real)
        os.supports_fd.add(replacement)
        holders = (getattr(sys.modules.get(module), kind, None) for module, kind in _HOLDERS)
        for holder in (os, *holders):
            if getattr(holder, name, None) is real:
                setattr(holder, name, replacement if holder is os else staticmethod(replacement))


def _is_inside(subset: Subset, path: Any) -> bool:
    if isinstance(path, int):
        return False
    folder = os.fsdecode(os.path.abspath(path or "."))  # noqa: PTH100 - it also removes ".."
    return any(f"{folder}/".startswith(f"{top}/") for top in subset.folders)


def _listdir(subset: Subset, real: Any, path: Any = None) -> Any:
    return [entry.name for entry in os.scandir(path)] if _is_inside(subset, path) else real(path)


def _scandir(subset: Subset, real: Any, path: Any = None) -> Any:
    """Files of one stem stay together, and each extension keeps a file, so no class is empty."""
    if not _is_inside(subset, path):
        return real(path)
    entries = list(real(path))
    files = (os.fsencode(entry.name) for entry in entries if not entry.is_dir())
    hashes = {name: _hash(zlib.crc32(name.partition(b".")[0])) for name in files}
    falling = sorted(hashes, key=lambda name: (hashes[name], name), reverse=True)
    least = {os.path.splitext(name)[1]: name for name in falling}  # noqa: PTH122
    hidden = {name for name in hashes if hashes[name] >= subset.share} - {*least.values()}
    if hidden:
        _touch(subset.shown)
    return _Listing(entry for entry in entries if os.fsencode(entry.name) not in hidden)


@functools.cache
def _touch(path: str) -> None:
    Path(path).touch()


def _hash(number: int) -> float:
    return number * _GOLDEN % _HASHES / _HASHES


class _Listing(itertools.chain):  # type: ignore[type-arg]
    """What `os.scandir` returns."""

    def __enter__(self) -> Iterator[Any]:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    close = __exit__


def thin_batches(batches: Any) -> Any:
    """Return a PyTorch batch sampler, or a shorter one in its place."""
    subset = current()
    try:
        is_long = subset and isinstance(batches, Sized) and len(batches) > 2 * subset.steps
    except (TypeError, NotImplementedError):
        return batches
    return _ThinnedBatches(batches, subset.steps) if subset and is_long else batches


class _ThinnedBatches:
    """The same samples in each epoch, and as many steps on each rank, or the last would hang."""

    def __init__(self, batches: Any, steps: int) -> None:
        self._batches, self._steps = batches, steps

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[int]]:
        batches = [list(map(operator.index, batch)) for batch in self._batches]
        share = self._steps / len(batches)
        kept = [index for batch in batches for index in batch if _hash(index) < share]
        indices = itertools.cycle(kept or batches[0])
        for batch in batches[: self._steps]:
            yield list(itertools.islice(indices, len(batch)))
