"""`stoker profile`."""

import math
from pathlib import Path

import click

from stoker.analysis.recorder import output_folder, site_darshan
from stoker.cli.options import PATH
from stoker.errors import StokerError

MAX_LIVE_S = 24 * 3600


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", metavar="DIR", type=PATH, required=True, help="A folder that all nodes see.")
@click.option("--trace", is_flag=True, help="Also record each read and write, for a timeline.")
@click.option(
    "--no-timing", is_flag=True, help="Do not time imports, loaders and saves inside Python."
)
@click.option("--darshan", is_flag=True, help="Use the site's Darshan, not Stoker's recorder.")
@click.option(
    "--max-files",
    metavar="N",
    type=click.IntRange(1, site_darshan.MAX_FILES),
    help=f"Files that --darshan has room for in a process. [default: {site_darshan.DEFAULT_FILES}]",
)
@click.option(
    "--live",
    metavar="SECONDS",
    type=click.FloatRange(0, MAX_LIVE_S, min_open=True),
    help="Record a running job that has called stoker.profile.listen(DIR).",
)
@click.option("--convert", is_flag=True, help="Write the logs of windows, or of a killed job.")
@click.argument("argv", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def profile(
    out: Path,
    trace: bool,
    no_timing: bool,
    darshan: bool,
    max_files: int | None,
    live: float | None,
    convert: bool,
    argv: tuple[str, ...],
) -> int:
    """Record COMMAND's I/O as a Darshan log for each node, and time PyTorch's and Keras's steps.

    COMMAND may be `srun ...` or `stoker run ...`. The status is COMMAND's, or 125 if Stoker fails,
    126 if COMMAND cannot run and 127 if it is not found.
    """
    if [bool(argv), live is not None, convert].count(True) != 1:
        raise StokerError("give one of these: -- COMMAND, --live SECONDS or --convert.")
    if live is not None and math.isnan(live):
        raise StokerError("--live is not a number. Give the seconds to record for.")
    if (darshan and not argv) or (max_files and not darshan):
        raise StokerError("a site's Darshan takes this form: --darshan [--max-files N] -- COMMAND.")
    if trace and convert:
        raise StokerError("--trace applies while recording. Leave it out of --convert.")
    if no_timing and not argv:
        raise StokerError("--no-timing applies to a command. Leave it out.")
    out = out.expanduser().resolve()
    if darshan:
        library = site_darshan.require()
        output_folder.prepare(out)
        files = max_files or site_darshan.DEFAULT_FILES
        return site_darshan.record(argv, out, library, files, trace)

    from stoker.analysis.recorder import live as running_job
    from stoker.analysis.recorder import run

    if argv:
        output_folder.prepare(out)
        return run.record(argv, out, trace, times_steps=not no_timing)
    if live is not None:
        for name, window in running_job.ask(out, live, trace).items():
            click.echo(f"{name}: {window}")
    run.convert_leftovers(out)
    return 0
