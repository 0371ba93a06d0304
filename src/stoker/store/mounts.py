"""Where packs appear, and the environment that tells the preload library."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError, notice
from stoker.store import caches, containers, native, packs
from stoker.store.numbered import Numbered

_VARIABLES = Numbered("MOUNT", required="PATH")

IN_PROCESS_PACKAGE = Path(__file__).parents[1] / "runtime" / "inprocess"
# `offer_sitecustomize` in native/interpose reads it.
PYTHON_HOOKS = {"STOKER_SITECUSTOMIZE": str(IN_PROCESS_PACKAGE / "python-startup")}
# Linux refuses to start a program whose environment is too large.
MAX_FOLDER_LIST_BYTES = 100_000


@dataclass(frozen=True)
class Mount:
    pack: Path
    header: packs.PackHeader
    path: Path
    real: Path
    is_checked: bool
    """The job sees the real folder, and the pack serves what is still the same there."""


def parse(text: str, *, is_snapshot: bool = False) -> Mount:
    r"""Read PACK[:PATH]. A colon in PACK is written `\:`."""
    pack_text, *rest = (
        part.replace(r"\:", ":") for part in re.split(r"(?<!\\):", text, maxsplit=1)
    )
    pack = Path(pack_text).expanduser().resolve()
    header = packs.header(pack)
    path = packs.absolute(Path(rest[0]).expanduser()) if any(rest) else header.source
    if path is None:
        raise StokerError(f"{pack} was made from archives. Say where it goes: --mount PACK:PATH.")
    real = Path(os.path.realpath(path))
    if real == Path("/") or (os.path.exists(real) and not real.is_dir()):  # noqa: PTH110
        raise StokerError(f"a pack cannot be mounted at {path}. Choose a folder, or a new path.")
    is_source = header.source is not None and os.path.realpath(header.source) == str(real)
    hides_files = not is_snapshot and real != pack and _holds_files(real, is_source)
    if hides_files and not is_source:
        date = packs.format_date(header.packed_at)
        notice(f"{path} is not the pack's source, so the job sees {pack} there, as packed {date}.")
    return Mount(pack, header, path, real, hides_files and is_source)


def _holds_files(folder: Path, is_source: bool) -> bool:
    """A purge may leave empty folders and dangling links. This reads no further than the first file."""
    try:
        with os.scandir(folder) as entries:
            return any(
                _holds_files(Path(entry), False)
                if entry.is_dir(follow_symlinks=False)
                else Path(entry).exists()
                for entry in entries
            )
    except PermissionError:
        if is_source:
            notice(f"{folder} may not be read, so the job sees its pack, which is not checked.")
    except FileNotFoundError:
        pass
    return False


def spell(pack: Path, path: Path) -> str:
    """The inverse of `parse`."""
    return ":".join(str(part).replace(":", r"\:") for part in (pack, path))


def check_apart(
    mounts: Sequence[Mount], cached: Sequence[caches.Cache], writes: Path | None
) -> None:
    taken = _VARIABLES.roots(os.environ)
    for mount in mounts:
        for other in taken:
            if mount.real.is_relative_to(other) or other.is_relative_to(mount.real):
                raise StokerError(f"the mounts {other} and {mount.real} overlap. Move one of them.")
        taken.append(mount.real)
    for cache in cached:
        if any(map(cache.real.is_relative_to, taken)):
            raise StokerError(f"{cache.path} is served from a pack already. Leave out its --cache.")
    if writes and any(writes.is_relative_to(path) for path in taken):
        raise StokerError(f"{writes} is inside a mount. Give --writes a folder outside it.")


def writes_folders(mounts: Sequence[Mount], writes: Path) -> list[Path]:
    """Several mounts are kept apart by their whole paths."""
    return [writes] if len(mounts) == 1 else [writes / m.real.relative_to("/") for m in mounts]


def with_package(environment: Mapping[str, str]) -> dict[str, str]:
    result = dict(environment)
    _extend(result, "PYTHONPATH", ":", str(IN_PROCESS_PACKAGE))
    return result


def with_mounts(
    environment: Mapping[str, str],
    mounts: Sequence[Mount],
    cached: Sequence[caches.Cache],
    *,
    prefixes: Sequence[str],
    writes: Path | None,
    extracted: Path | None,
) -> dict[str, str]:
    """Add to the mounts of any enclosing run. native/preload/src/store reads the result."""
    if (len(mounts) + len(cached)) * sum(
        len(prefix) + 32 for prefix in prefixes
    ) > MAX_FOLDER_LIST_BYTES:
        raise StokerError("the local folder differs on too many nodes. Give one that they share.")
    result = with_package(environment) | caches.variables(environment, cached, prefixes)
    first = _VARIABLES.count(environment)
    for slot, mount in enumerate(mounts):
        values: dict[str, object] = {f"FOLDER_{k}": prefix for k, prefix in enumerate(prefixes)}
        values |= {"PATH": mount.path, "REAL": mount.real, "PACK": mount.pack}
        values |= {"ID": mount.header.id, "STARTED_IN": _working_folder()}
        if mount.is_checked and not extracted:
            values["SOURCE"] = "environment" if mount.header.is_environment else "data"
            patterns = mount.header.settings["exclude"] if mount.header.settings else []
            values |= {f"EXCLUDE_{k}": pattern for k, pattern in enumerate(patterns)}
        if writes:
            values["WRITES"] = writes_folders(mounts, writes)[slot]
        if extracted:
            values["EXTRACTED"] = result[f"STOKER_DATA_{slot}"] = str(extracted / str(slot))
            result["STOKER_DATA"] = result["STOKER_DATA_0"]
        result |= {_VARIABLES.key(first + slot, name): str(value) for name, value in values.items()}
    # Last, since a recorder must load first to see the store's reads.
    _extend(result, "LD_PRELOAD", ":", _preload_name(result, native.LIBRARY))
    needed = [native.FOLDER, IN_PROCESS_PACKAGE.parent, *(mount.pack for mount in mounts)]
    needed += [mount.real for mount in mounts if mount.is_checked]
    needed += [*([writes] if writes else []), *containers.on_every_node(prefixes)]
    return result | containers.binds(result, needed)


def with_observer(
    environment: Mapping[str, str], library: Path, folders: Sequence[Path]
) -> dict[str, str]:
    """Preload a library that must see the store's reads, and that writes in `folders`."""
    result = with_package(environment)
    name = _preload_name(result, library)
    others = [item for item in re.split("[: ]", result.get("LD_PRELOAD", "")) if item]
    result["LD_PRELOAD"] = ":".join([name, *(item for item in others if item != name)])
    return result | containers.binds(result, [library.parent, IN_PROCESS_PACKAGE.parent, *folders])


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path.home()


def _preload_name(environment: dict[str, str], library: Path) -> str:
    """LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not."""
    if " " not in str(library):
        return str(library)
    _extend(environment, "LD_LIBRARY_PATH", ":", str(library.parent))
    return library.name


def _extend(environment: dict[str, str], name: str, separator: str, item: str) -> None:
    items = environment[name].split(separator) if environment.get(name) else []
    environment[name] = separator.join(items if item in items else [*items, item])
