"""The folders of `--cache`: which can be cached, and when a pack would serve them better."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.store import packs
from stoker.store.messages import NodeStatistics
from stoker.store.numbered import Numbered

_VARIABLES = Numbered("CACHE")

# A pack saves much more than the cache where a job opens this many small files, or fewer tiny ones.
MANY_FILES = 10_000
MANY_TINY_FILES, TINY_BYTES = 1_000, 32_000
# Their files change with no change of their times.
KERNEL_FOLDERS = (Path("/proc"), Path("/sys"))


@dataclass(frozen=True)
class Cache:
    """A folder or file, as the user spelled it and without links."""

    path: Path
    real: Path


def parse(text: str) -> Cache:
    # An unquoted variable that is not set leaves the next word in its place.
    if not text or (text.startswith("--") and not os.path.lexists(text)):
        raise StokerError("--cache is empty. Give it a folder or a file.")
    path = packs.absolute(Path(text).expanduser())
    try:
        real = Path(os.path.realpath(path, strict=True))
    except OSError as error:
        raise StokerError(f"cannot cache {path}: {error.strerror}. Check the path.") from None
    if real == Path("/") or any(map(real.is_relative_to, KERNEL_FOLDERS)):
        raise StokerError(f"{path} cannot be cached. Give --cache the folder that holds the data.")
    if not (real.is_dir() or real.is_file()):
        raise StokerError(f"{path} is neither a folder nor a file. Give --cache one of those.")
    if packs.header_if_pack(real):
        raise StokerError(f"{path} is a pack. Give it to --mount, with --local auto.")
    return Cache(path, real)


def outermost(caches: Iterable[Cache], environment: Mapping[str, str]) -> list[Cache]:
    """Leave out those that another of them holds, or a cache of an enclosing run."""
    held = _VARIABLES.roots(environment)
    kept = []
    for cache in sorted(caches, key=lambda cache: cache.real):
        if not any(map(cache.real.is_relative_to, held)):
            kept.append(cache)
            held.append(cache.real)
    return kept


def variables(
    environment: Mapping[str, str], caches: Sequence[Cache], prefixes: Sequence[str]
) -> dict[str, str]:
    """Add to the caches of any enclosing run. native/preload/src/store/datasets reads them."""
    return _VARIABLES.for_folders(environment, (cache.real for cache in caches), prefixes)


def packing_advice(caches: Sequence[Cache], nodes: Sequence[NodeStatistics]) -> list[str]:
    """Give the command for each folder of which every job would open many small files anew."""
    advice = []
    for number, cache in enumerate(caches):
        counts = [node["cached"]["small_files"][number] for node in nodes]
        files, size = (sum(column) for column in zip((0, 0), *counts, strict=True))
        if files >= MANY_FILES or (files >= MANY_TINY_FILES and size <= files * TINY_BYTES):
            folder = shlex.quote(str(cache.path))
            pack = shlex.quote(str(packs.suggested_path(cache.path, packs.absolute(Path()))))
            advice.append(
                f"each run still opens {files:,} small files in {cache.path}. A pack would save "
                f"that: run `stoker pack {folder} -o {pack}` once, and then use "
                f"`--mount {pack} --local auto` in place of `--cache`. A pack is read-only, so "
                "a job that creates files in the folder also needs --writes."
            )
    return advice
