"""`stoker evict`."""

import os
from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import StokerError, notice
from stoker.quantities import format_size
from stoker.store import native

OPENS_PER_JOB = 100_000
UNLIMITED = 2**62


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option(
    "--names-from",
    metavar="PACK",
    type=PATH,
    help="Take the files' names from PACK, and walk no folder.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Lift the limit on how many files are opened."
)
@json_option
def evict(
    paths: tuple[Path, ...], names_from: Path | None, everything: bool, as_json: bool
) -> None:
    """Drop files from this node's page cache, and check that it worked.

    A seeded sample is checked first, and the other files only if some of it was cached. The nodes
    of a job share a budget of 100,000 opens. The status is 1 if anything stays cached.

    \b
    The state, which is `cache` in --json and in the workflow's tables:
      cold        no checked page is cached on this node; directory entries
                  and a file server's own cache are not dropped
      unverified  the budget ran out, the files are on GPFS or ZFS, or you
                  neither own them nor can write them
      warm        the files are on a tmpfs, or a process has them mapped

    The other keys are reason, files, checked_files, evicted_bytes and resident_bytes.
    """
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", "1"))
    budget = UNLIMITED if everything else OPENS_PER_JOB // nodes
    report = native.call("evict", *paths, max_opens=budget, names_from=names_from)
    resident = format_size(report["resident_bytes"])
    text = (
        f"{report['cache']}: checked {report['checked_files']:,} of {report['files']:,} files, "
        f"evicted {format_size(report['evicted_bytes'])}, {resident} still cached"
    )
    print_result(report, text, as_json)
    if report["cache"] == "warm":
        raise StokerError(f"{resident} stayed cached: {report['reason']}. Treat reads as warm.")
    if report["cache"] == "unverified":
        notice(f"the cache could not be verified as cold: {report['reason']}.")
