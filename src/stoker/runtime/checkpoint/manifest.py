"""Names checkpoints, and lists what each shard holds so that a copy can be verified."""

from __future__ import annotations

import dataclasses
import json
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stoker.errors import StokerError
from stoker.runtime.checkpoint import modes, trees
from stoker.runtime.checkpoint.lineage import Lineage

FORMAT_VERSION = 2
_NAME = re.compile(r"(\d{4,18})-(\d{6,18})-step-(\d{1,18})", re.ASCII)


class DamagedCheckpoint(StokerError):
    """A copy that is not what was saved."""


class CheckpointName(NamedTuple):
    """Names a checkpoint. Names sort by age with no clock, and never collide between runs."""

    run: int
    save: int
    step: int

    def __str__(self) -> str:
        return f"{self.run:04}-{self.save:06}-step-{self.step}"


def names_in(folder: Path) -> list[CheckpointName]:
    return sorted(_parse(trees.names_in(folder)))


def _parse(texts: Iterable[str]) -> Iterable[CheckpointName]:
    for text in texts:
        if (match := _NAME.fullmatch(text)) and str(
            name := CheckpointName(*map(int, match.groups()))
        ) == text:
            yield name


@dataclass(frozen=True)
class Manifest:
    shard: int
    shards: int
    pins: list[str]
    save_s: float
    folders: list[str]
    links: dict[str, str]
    sizes: dict[str, int]
    # The drainer adds these, so that the training does not wait for them.
    sha256: dict[str, str]
    lineage: Lineage = dataclasses.field(default_factory=Lineage)

    @property
    def size_bytes(self) -> int:
        return sum(self.sizes.values())

    def write(self, path: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        trees.write_durably(path, json.dumps(fields, indent=1).encode())

    def with_checksums(self, folder: Path) -> Manifest:
        sums = {name: trees.checksum(folder / name) for name in self.sizes}
        return dataclasses.replace(self, sha256=sums)

    def check_sizes(self, folder: Path) -> None:
        for name, size in self.sizes.items():
            if not (folder / name).is_file():
                raise DamagedCheckpoint(f"{folder / name} is missing")
            if (found := (folder / name).stat().st_size) != size:
                raise DamagedCheckpoint(f"{folder / name} has {found:,} bytes, not {size:,}")

    def verify(self, folder: Path) -> None:
        self.check_sizes(folder)
        for name, target in self.links.items():
            if not (folder / name).is_symlink() or str((folder / name).readlink()) != target:
                raise DamagedCheckpoint(f"{folder / name} is no longer a link to {target}")
        for name, expected in self.sha256.items():
            if trees.checksum(folder / name) != expected:
                raise DamagedCheckpoint(f"{folder / name} fails its checksum")

    def copy(self, source: Path, target: Path) -> None:
        """Copy the shard and check it. This fails if `target` is removed meanwhile."""
        for name in self.folders:
            modes.make_folder_like(source / name, target / name)
        for name, expected in self.sha256.items():
            if trees.copy_file(source / name, target / name) != expected:
                raise DamagedCheckpoint(f"{source / name} changed after it was saved")
        for name, link_target in self.links.items():
            (target / name).symlink_to(link_target)
        for name in self.folders:
            trees.sync(target / name)
        self.check_sizes(target)


def read(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise StokerError(f"{path} has format {version}, which is newer. Upgrade Stoker.")
        # Format 1 has no lineage.
        lineage = Lineage(**fields.pop("lineage", {}))
        found = Manifest(**fields, lineage=lineage)
        is_listed = found.sizes.keys() and found.sha256.keys() in (set(), found.sizes.keys())
        if is_listed and 0 <= found.shard < found.shards and found.size_bytes >= 0:
            return found
    except FileNotFoundError:
        raise DamagedCheckpoint(f"{path} is missing") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise DamagedCheckpoint(f"{path} is unreadable")


def read_if_whole(path: Path) -> Manifest | None:
    try:
        return read(path)
    except DamagedCheckpoint:
        return None


def sync_and_list(folder: Path, shard: int, shards: int, pins: list[str]) -> Manifest:
    found = Manifest(shard, shards, pins, save_s=0, folders=[], links={}, sizes={}, sha256={})
    for name, status in trees.walk(folder):
        path = folder / name
        if stat.S_ISLNK(status.st_mode):
            found.links[name] = trees.portable_link(path, folder)
            path.unlink()
            path.symlink_to(found.links[name])
        elif stat.S_ISDIR(status.st_mode):
            found.folders.append(name)
        elif stat.S_ISREG(status.st_mode):
            found.sizes[name] = status.st_size
        else:
            raise StokerError(f"{path} is not a file, folder or link. Keep it out of checkpoints.")
    if not found.sizes:
        raise StokerError(f"no file was saved in {folder}. Save into the folder that save() gives.")
    for name in [*found.sizes, *found.folders]:
        trees.sync(folder / name)
    return found
