"""`stoker pack`, `info`, `verify` and `unpack`."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import StokerError, notice
from stoker.quantities import counted, format_size, parse_size
from stoker.store import automatic_packs, packs

pack_argument = click.argument("path", metavar="PACK", type=PATH)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", metavar="PACK", required=True, type=PATH, help="The pack's folder.")
@click.option(
    "--codec",
    metavar="C",
    default="auto",
    show_default=True,
    help="auto, none, lz4, lz4hc, zstd, brotli or xz, with an optional :LEVEL.",
)
@click.option("--partition-size", metavar="SIZE", default="256M", show_default=True)
@click.option("--broadcast", metavar="SUBDIR", multiple=True, help="Stage this on every node.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out what matches this.")
@click.option("--nested", is_flag=True, help="Make a folder of each archive inside the archives.")
@click.option("--rebuild", is_flag=True, help="Write every file anew, reusing nothing.")
@click.option("--prune", is_flag=True, help="Remove all data that the new pack does not use.")
@click.option("--allow-loss", is_flag=True, help="Pack even if files would be lost.")
@click.option("--threads", metavar="N", type=click.IntRange(1, 1024), help="[default: all cores]")
@json_option
def pack(
    sources: tuple[Path, ...],
    output: Path,
    codec: str,
    partition_size: str,
    broadcast: tuple[str, ...],
    exclude: tuple[str, ...],
    nested: bool,
    rebuild: bool,
    prune: bool,
    allow_loss: bool,
    threads: int | None,
    as_json: bool,
) -> None:
    """Pack a folder, or archives without extracting them. A SOURCE of - is standard input.

    Packing a folder into its existing pack writes only the files that have changed.
    """
    replaced = None
    if not packs.is_pack_of(output, sources):
        with suppress(StokerError):
            replaced = packs.info(output)
    made = packs.pack(
        list(sources),
        output,
        codec=codec,
        partition_bytes=parse_size(partition_size),
        broadcast=broadcast,
        exclude=exclude,
        nested=nested,
        rebuild=rebuild,
        prune=prune,
        allow_loss=allow_loss,
        threads=threads,
        loss_remedy=None if allow_loss else "Pack elsewhere, or add --allow-loss.",
    )
    if replaced and replaced.id != made.id:
        source = replaced.source or "archives"
        notice(f"warning: replaced the pack of {source} ({contents(replaced)}) in {output}.")
    stored = f"{format_size(made.stored_bytes)} in {partition_count(made)}"
    summary = f"{output}: {contents(made)}, stored as {stored}; wrote {format_size(made.new_bytes)}"
    if prune:
        summary += f"; pruned {made.pruned_partitions:,}"
    print_result(asdict(made), summary + rebuild_advice(output, made), as_json)


@click.command()
@click.argument("path", metavar="PACK|FOLDER", type=PATH, envvar=automatic_packs.FOLDER_VARIABLE)
@json_option
def info(path: Path, as_json: bool) -> None:
    """Describe a pack, or list those that `run --packs` keeps in FOLDER. [default: $STOKER_PACKS]"""
    if (kept := automatic_packs.in_folder(path)) is not None:
        print_result({"packs": list(map(asdict, kept))}, listing_of(kept, path), as_json)
        return
    found = packs.info(path)
    rows = {
        "files": f"{found.files:,}",
        "size": format_size(found.bytes),
        "stored": format_size(found.stored_bytes),
        "partitions": f"{found.partitions:,}",
        "codecs": ", ".join(f"{name} ({counted(n, 'file')})" for name, n in found.codecs.items()),
        "source": found.source or "archives",
        "packed": packs.format_date(found.packed_at),
        "format": found.format_version,
        "id": found.id,
    }
    if found.settings and found.settings["exclude"]:
        rows["excluded"] = shlex.join(found.settings["exclude"])
    table = "\n".join(f"{label:<12}{value}" for label, value in rows.items())
    print_result(asdict(found), table + rebuild_advice(path, found), as_json)


@click.command()
@pack_argument
@click.option("--source", metavar="DIR", type=PATH, help="Also list how DIR differs from the pack.")
@json_option
def verify(path: Path, source: Path | None, as_json: bool) -> None:
    """Check every byte of a pack."""
    found = packs.verify(path)
    differences = packs.differences(path, source, is_quick=False) if source else []
    listing = "\n".join(f"{difference.change:<9}{difference.path}" for difference in differences)
    verdict = f"{path} is intact{f' and matches {source}' if source else ''}: {contents(found)}"
    fields = asdict(found) | {"differences": [asdict(difference) for difference in differences]}
    print_result(fields, listing or verdict, as_json)
    if differences:
        summary = packs.describe_differences(differences)
        raise StokerError(f"{source} differs from {path}: {summary}. Repack to take the changes.")


@click.command()
@pack_argument
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def unpack(path: Path, folder: Path, as_json: bool) -> None:
    """Restore a pack's files in a new or empty folder."""
    found = packs.unpack(path, folder)
    print_result(asdict(found), f"{folder}: {contents(found)}", as_json)


def listing_of(kept: list[automatic_packs.AutomaticPack], folder: Path) -> str:
    rows = [f"{'files':>11}  {'stored':>9}  {'last used':<16}  source"] if kept else []
    for it in kept:
        used = "in use" if it.is_in_use else packs.format_date(it.used_at)
        rows.append(f"{it.files:>11,}  {format_size(it.stored_bytes):>9}  {used:<16}  {it.source}")
    size = format_size(sum(it.stored_bytes for it in kept))
    return "\n".join([*rows, f"{folder} holds {counted(len(kept), 'pack')} of yours, in {size}."])


def rebuild_advice(path: Path, found: packs.PackInfo) -> str:
    """Give the lines that say when repacking has left enough behind for `--rebuild` to pay."""
    if not (found.rebuild_pays and found.source):
        return ""
    return (
        f"\nRepacking has left {partition_count(found)} with "
        f"{format_size(found.unused_bytes)} unused. To compact the pack, when no job reads it:\n"
        f"  {packs.repack_command(path, found.source, found)} --rebuild --prune"
    )


def partition_count(found: packs.PackInfo) -> str:
    return counted(found.partitions, "partition")


def contents(found: packs.PackInfo) -> str:
    return f"{counted(found.files, 'file')}, {format_size(found.bytes)}"
