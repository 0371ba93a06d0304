"""`stoker check`."""

import sys
from pathlib import Path

import click

from stoker import checks
from stoker.cli.options import PATH, json_option, print_result
from stoker.cluster.supervisor import unwind_on_signals
from stoker.errors import StokerError, notice
from stoker.oracle import suite


@click.command()
@click.argument("folder", type=PATH)
@click.option(
    "--second-mount",
    type=PATH,
    metavar="PATH",
    help="FOLDER as another mount shows it. [default: a second node of this Slurm job]",
)
@click.option(
    "--only", multiple=True, type=click.Choice(suite.NAMES), help="Run this check, and not all."
)
@click.option(
    "--calls",
    type=click.IntRange(1),
    default=2000,
    metavar="N",
    help="Random calls in each check, and a quarter as many under --buffer. [default: 2000]",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Chooses the calls. [default: 0]")
@click.option("--local", default="auto", metavar="DIR", help="As for `stoker run`. [default: auto]")
@json_option
def check(
    folder: Path,
    second_mount: Path | None,
    only: tuple[str, ...],
    calls: int,
    seed: int,
    local: str,
    as_json: bool,
) -> int:
    """Check that jobs under Stoker get a plain folder's results, on FOLDER's file system.

    It makes the same random reads and writes with Stoker and without, and has another client
    change a job's files before its launch and during it. It works in a hidden folder in FOLDER,
    and removes that. The status is 1 if a check has failed.
    """

    def announce(name: str) -> None:
        if sys.stderr.isatty():
            notice(f"checking {name}.")

    if local != "auto" and Path(local).is_file():
        raise StokerError(f"{local} is not a folder. Give --local one on this node's own storage.")
    unwind_on_signals()
    asked = suite.Request(folder, only or suite.NAMES, calls, seed, local, second_mount)
    found = suite.run(asked, announce)
    print_result(checks.as_fields(found), checks.render(found), as_json)
    return int(not checks.have_passed(found))
