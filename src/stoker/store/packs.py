"""Makes, describes, checks and restores packs."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from stoker.errors import StokerError
from stoker.store import native

DEFAULT_PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class PackHeader:
    """What can be learnt of a pack in constant time."""

    id: str
    source: Path | None
    packed_at: int
    index_bytes: int


@dataclass(frozen=True)
class PackInfo(PackHeader):
    format_version: int
    files: int
    bytes: int
    stored_bytes: int
    partitions: int
    codecs: dict[str, int]


@dataclass(frozen=True)
class NewPack(PackInfo):
    pruned_partitions: int


@dataclass(frozen=True)
class Difference:
    path: str
    change: str


def pack(
    sources: list[Path],
    output: Path,
    *,
    codec: str = "auto",
    partition_bytes: int = DEFAULT_PARTITION_BYTES,
    broadcast: Sequence[str] = (),
    prune: bool = False,
    threads: int | None = None,
    loss_remedy: str | None,
) -> NewPack:
    """With `loss_remedy`, refuse to drop files from an existing pack, and name that remedy."""
    made = native.call(
        "pack",
        *map(absolute, sources),
        output=output,
        codec=codec,
        partition_bytes=min(partition_bytes, 2**63),
        broadcast=[PurePosixPath(folder) for folder in broadcast],
        threads=threads or len(os.sched_getaffinity(0)),
        prune=prune,
        refuse_loss=loss_remedy,
    )
    return NewPack(**_with_source(made))


def header(path: Path) -> PackHeader:
    return PackHeader(**_with_source(native.call("header", path)))


def pack_id(path: Path) -> str:
    return header(path).id


def is_pack_of(path: Path, sources: Sequence[Path]) -> bool:
    try:
        source = header(path).source
    except StokerError:
        return False
    return source is not None and [source.resolve()] == [given.resolve() for given in sources]


def info(path: Path) -> PackInfo:
    """Also checks the index, and the length of each partition."""
    return PackInfo(**_with_source(native.call("info", path)))


def verify(path: Path) -> PackInfo:
    return PackInfo(**_with_source(native.call("verify", path)))


def unpack(path: Path, folder: Path) -> PackInfo:
    return PackInfo(**_with_source(native.call("unpack", path, folder)))


def differences(path: Path, source: Path, *, sample: bool) -> list[Difference]:
    """How `source` differs from the pack. A sample costs a bounded number of calls."""
    found = native.call("compare", path, source, sample=sample)["differences"]
    return [Difference(**difference) for difference in found]


def describe_differences(found: Sequence[Difference]) -> str:
    counts = Counter(difference.change for difference in found)
    totals = ", ".join(f"{count:,} {change}" for change, count in sorted(counts.items()))
    return f"{totals} (such as {found[0].path})"


def format_date(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def absolute(path: Path) -> Path:
    """Keeps the links in `path`, as the user's program will spell them, unless it has a `..`."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _with_source(fields: dict[str, Any]) -> dict[str, Any]:
    source = os.fsdecode(bytes(fields["source"]))
    return fields | {"source": Path(source) if source else None}
