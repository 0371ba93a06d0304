"""Makes, describes, checks and restores packs."""

from __future__ import annotations

import os
import shlex
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from stoker.errors import StokerError
from stoker.store import native

DEFAULT_PARTITION_BYTES = 256 << 20
STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class PackHeader:
    """What can be learnt of a pack in constant time."""

    id: str
    source: Path | None
    packed_at: int
    index_bytes: int
    settings: dict[str, Any] | None
    """The options that it was made with. The first release recorded none."""

    @property
    def is_environment(self) -> bool:
        """Whether it was made from a Python environment."""
        return bool(self.settings and self.settings.get("environment"))


@dataclass(frozen=True)
class PackInfo(PackHeader):
    """What `stoker info` says of a pack, for which its whole index is read."""

    format_version: int
    files: int
    bytes: int
    stored_bytes: int
    partitions: int
    codecs: dict[str, int]
    unused_bytes: int
    rebuild_pays: bool


@dataclass(frozen=True)
class NewPack(PackInfo):
    """A pack, and what making it took."""

    pruned_partitions: int
    new_bytes: int


@dataclass(frozen=True)
class Difference:
    """A path that was added to, removed from or changed in a folder since it was packed."""

    path: str
    change: str


def pack(
    sources: list[Path],
    output: Path,
    *,
    codec: str = "auto",
    partition_bytes: int = DEFAULT_PARTITION_BYTES,
    broadcast: Sequence[str] = (),
    exclude: Sequence[str] = (),
    nested: bool = False,
    rebuild: bool = False,
    prune: bool = False,
    threads: int | None = None,
    allow_loss: bool = False,
    is_generated: bool = False,
    loss_remedy: str | None,
) -> NewPack:
    """Pack a folder or archives, reusing the files that a pack at `output` already has.

    With `loss_remedy`, refuse to drop a file of which that pack may hold the only copy, and name
    the remedy. A name that has gone from a folder which `is_generated` is no such loss.
    `allow_loss` accepts archives that seem incomplete, overwrite each other or nest nothing.
    """
    sources = [source if source == STANDARD_INPUT else absolute(source) for source in sources]
    made = native.call(
        "pack",
        *sources,
        output=output,
        codec=codec,
        partition_bytes=min(partition_bytes, 2**63),
        broadcast=[PurePosixPath(folder) for folder in broadcast],
        exclude=[_exclude_pattern(pattern, sources[0]) for pattern in exclude],
        nested=nested,
        rebuild=rebuild,
        allow_loss=allow_loss,
        generated=is_generated,
        threads=threads or len(os.sched_getaffinity(0)),
        prune=prune,
        refuse_loss=loss_remedy,
    )
    return NewPack(**with_source(made))


def _exclude_pattern(pattern: str, source: Path) -> str:
    """Turn a full path into the dataset into a pattern from the dataset's root."""
    if pattern.startswith(f"{source}/"):
        pattern = pattern.removeprefix(str(source))
    # Names that are not UTF-8 are matched in this spelling too.
    return os.fsencode(pattern).decode(errors="replace")


def header(path: Path) -> PackHeader:
    return PackHeader(**with_source(native.call("header", path)))


def pack_id(path: Path) -> str:
    return header(path).id


def header_if_pack(path: Path) -> PackHeader | None:
    try:
        return header(path) if (path / "index").is_file() else None
    except (StokerError, OSError):
        return None


def is_pack_of(path: Path, sources: Sequence[Path]) -> bool:
    """Tell whether `path` is a pack that was made from this very folder."""
    source = found.source if (found := header_if_pack(path)) else None
    return source is not None and [source.resolve()] == [given.resolve() for given in sources]


def info(path: Path) -> PackInfo:
    """Describe a pack, after checking its index and the length of each partition."""
    return PackInfo(**with_source(native.call("info", path)))


def verify(path: Path) -> PackInfo:
    """Check every byte of a pack."""
    return PackInfo(**with_source(native.call("verify", path)))


def unpack(path: Path, folder: Path) -> PackInfo:
    """Restore a pack's files in a new or empty folder."""
    return PackInfo(**with_source(native.call("unpack", path, folder)))


def close_to_nonreaders(copy: Path, source: Path) -> None:
    """Take a file or a folder away from everybody who may not read the file `source`."""
    native.call("narrow", copy, source)


def differences(path: Path, source: Path, *, is_quick: bool) -> list[Difference]:
    """List how `source` differs from the pack.

    A comparison that `is_quick` does not read the files whose fingerprints are unchanged.
    """
    found = native.call("compare", path, source, quick=is_quick)["differences"]
    return [Difference(**difference) for difference in found]


def suggested_path(dataset: Path, working_folder: Path) -> Path:
    """Put a pack beside its dataset, unless that is in a folder which the user may only read."""
    beside = Path(f"{dataset}.pack")
    is_closed = beside.parent.is_dir() and not os.access(beside.parent, os.W_OK)
    return working_folder / beside.name if is_closed and not beside.exists() else beside


def repack_command(path: Path, source: Path, pack_header: PackHeader) -> str:
    """Give the shell command that updates the pack from `source`, with the pack's own options."""
    argv = ["stoker", "pack", str(source), "-o", str(path)]
    if settings := pack_header.settings:
        if settings["codec"] != "auto":
            argv.append(f"--codec={settings['codec']}")
        if settings["partition_bytes"] != DEFAULT_PARTITION_BYTES:
            argv.append(f"--partition-size={settings['partition_bytes']}")
        argv += [f"--{key}={value}" for key in ("broadcast", "exclude") for value in settings[key]]
    return shlex.join(argv)


def describe_differences(found: Sequence[Difference]) -> str:
    """Sum up differences, as in "2 added, 1 removed (such as a/b)"."""
    counts = Counter(difference.change for difference in found)
    totals = ", ".join(f"{count:,} {change}" for change, count in sorted(counts.items()))
    return f"{totals} (such as {found[0].path})"


def format_date(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def absolute(path: Path) -> Path:
    """Make `path` absolute as the user's program spells it: with its links, unless it has `..`."""
    return path.resolve() if ".." in path.parts else path.absolute()


def with_source(fields: dict[str, Any]) -> dict[str, Any]:
    source = os.fsdecode(bytes(fields["source"]))
    return fields | {"source": Path(source) if source else None}
