"""`stoker run`."""

import os
from pathlib import Path

import click
from click.core import ParameterSource

from stoker.cli.options import PATH
from stoker.errors import StokerError
from stoker.quantities import parse_size
from stoker.store import automatic_packs, buffers, caches, mounts
from stoker.store import run as runs
from stoker.store.automatic_packs import PacksFolder


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--cache",
    "cached",
    metavar="DIR",
    multiple=True,
    help="Serve this folder or file from the nodes' disks as it is read. It needs no pack.",
)
@click.option(
    "--packs",
    metavar="FOLDER",
    envvar=automatic_packs.FOLDER_VARIABLE,
    show_envvar=True,
    help="Keep the small files that --cache has read in packs here, so that later runs are fast.",
)
@click.option(
    "--packs-limit",
    metavar="SIZE",
    default=automatic_packs.DEFAULT_LIMIT,
    show_default=True,
    envvar=automatic_packs.LIMIT_VARIABLE,
    show_envvar=True,
    help="The most that all your packs in that folder may take.",
)
@click.option(
    "--buffer",
    "buffered",
    metavar="DIR",
    multiple=True,
    help="Write this folder's large files on the nodes' disks, and drain them in the job's order.",
)
@click.option(
    "--mount",
    "mounted",
    metavar="PACK[:PATH]",
    multiple=True,
    help="Show PACK at PATH, which need not exist. [default: the dataset's own path]",
)
@click.option("--snapshot", is_flag=True, help="Show each pack as it is, and never its source.")
@click.option(
    "--local",
    metavar="DIR",
    help="Stage here, or on the node's disk with `auto`. Variables expand on each node. "
    "[default with --cache or --buffer: auto]",
)
@click.option("--stage-first", is_flag=True, help="Start COMMAND only when staging has ended.")
@click.option("--capacity", metavar="SIZE", help="Stage at most this much on each node.")
@click.option(
    "--keep",
    is_flag=True,
    help="Leave staged partitions and cached files on the nodes for the next job.",
)
@click.option("--interface", metavar="NAME", help="For reads between nodes. [default: the fastest]")
@click.option("--cold", is_flag=True, help="Evict what was staged from the page cache.")
@click.option("--extract", is_flag=True, help="Stage real files, and name them in $STOKER_DATA.")
@click.option("--writes", metavar="DIR", type=PATH, help="Keep files created under a mount here.")
@click.option("--stats", metavar="FILE", type=PATH, help="Write each node's figures as JSON.")
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    cached: tuple[str, ...],
    packs: str | None,
    packs_limit: str,
    buffered: tuple[str, ...],
    mounted: tuple[str, ...],
    snapshot: bool,
    local: str | None,
    stage_first: bool,
    capacity: str | None,
    keep: bool,
    interface: str | None,
    cold: bool,
    extract: bool,
    writes: Path | None,
    stats: Path | None,
    argv: tuple[str, ...],
) -> int:
    """Run COMMAND with folders cached or buffered on the nodes, or packs visible as folders.

    In a Slurm job it covers every node, and COMMAND may be `srun ...`. The status is COMMAND's, or
    125 if Stoker fails, 126 if COMMAND cannot run and 127 if it is not found.
    """
    if not (mounted or cached or buffered) and any([local, cold, extract, writes, stats]):
        raise StokerError(
            "--local, --cold, --extract, --writes and --stats apply to a pack or a cache. Add --mount PACK or --cache DIR."
        )
    if snapshot and not mounted:
        raise StokerError("--snapshot applies to a pack. Leave it out, or add --mount PACK.")
    if cached and (cold or extract):
        raise StokerError("--cold and --extract apply to packs alone. Leave out --cache, or them.")
    if (cached or buffered) and not mounted and (writes or cold or extract):
        raise StokerError(
            "--writes, --cold and --extract apply to a pack. Leave them out, or add --mount PACK."
        )
    source = click.get_current_context().get_parameter_source
    if source("packs") is ParameterSource.COMMANDLINE and not cached:
        raise StokerError(
            "--packs keeps what is cached. Add --cache DIR, or use --mount for a pack."
        )
    if source("packs_limit") is ParameterSource.COMMANDLINE and packs is None:
        raise StokerError("--packs-limit applies to --packs. Add --packs FOLDER, or leave it out.")
    if packs == "auto":
        raise StokerError("--packs has no `auto`. Give it a folder that all nodes share.")
    if keep and buffered and not (mounted or cached):
        raise StokerError("--keep applies to a pack or a cache. Leave it out.")
    if (cached or buffered) and local is None:
        local = "auto"
    # An unquoted variable that is not set leaves the next word in its place.
    if local == "" or (local or "").startswith("--"):
        raise StokerError("--local is empty. Put variables in single quotes: --local '$TMPDIR'.")
    if extract and (writes or keep):
        raise StokerError(
            "--writes and --keep need the store, which --extract bypasses. Choose one."
        )
    if (capacity or keep) and not (local or extract):
        raise StokerError("--capacity and --keep apply to staging. Add --local DIR.")
    request = runs.Request(
        argv=argv,
        mounts=[mounts.parse(text, is_snapshot=snapshot) for text in mounted],
        caches=caches.outermost(map(caches.parse, cached), os.environ),
        buffers=buffers.outermost(map(buffers.parse, buffered), os.environ),
        packs=None
        if packs is None
        else PacksFolder(automatic_packs.parse(packs), parse_size(packs_limit)),
        local=local,
        capacity=None if capacity is None else max(1, parse_size(capacity)),
        stage_first=stage_first,
        keep=keep,
        interface=interface,
        cold=cold,
        extract=extract,
        writes=writes and writes.resolve(),
        stats=stats and stats.absolute(),
    )
    return runs.run(request)
