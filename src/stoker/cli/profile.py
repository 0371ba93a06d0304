"""`stoker profile`."""

import math
from pathlib import Path

import click

from stoker.analysis.recorder import output_folder, site_darshan
from stoker.cli.options import PATH
from stoker.errors import StokerError

MAX_LIVE_S = 24 * 3600


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--out",
    metavar="DIR",
    type=PATH,
    required=True,
    help="The folder for the profile. All nodes must see it, and it must hold no earlier one.",
)
@click.option("--trace", is_flag=True, help="Also record each read and write, for a timeline.")
@click.option(
    "--no-timing", is_flag=True, help="Do not time imports, loaders and saves inside Python."
)
@click.option(
    "--darshan",
    is_flag=True,
    help="Use the site's Darshan, and not Stoker's recorder. It is found through LD_PRELOAD, "
    "DARSHAN_ROOT, darshan-config or LD_LIBRARY_PATH. Python workers need Darshan 3.4.5, "
    "and a killed process leaves a log only if Darshan was built with --enable-mmap-logs. "
    "Each of --max-files takes 0.9 KB of memory, or 3.9 KB with --trace.",
)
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
    help="Record a running job that has called `stoker.profile.listen(DIR)`.",
)
@click.option(
    "--convert",
    is_flag=True,
    help="Write the logs of windows, or of a killed job. The last seconds of that may be missing.",
)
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
    """Record COMMAND's file calls and steps, as a Darshan log for each node.

    COMMAND may be `srun ...` or `stoker run ...`. The status is COMMAND's, or 125 if Stoker fails,
    126 if COMMAND cannot run and 127 if it is not found.

    A sitecustomize module times imports, PyTorch's DataLoader and torch.save, Keras's fit and
    saves, and compilers. Your own sitecustomize still runs. Steps are not seen under python -E, -I
    or -S, in a loader that is read on another thread or inside torch.compile, in a loop over DALI
    or tf.data, or on a TPU or a parameter server.

    The counters take about 350 bytes for each file that a process opens, on the node's disk or else
    in its memory. If they find no room, the job goes on and its log is partial. Page faults on
    mapped files are counted exactly, but their time is sampled, and shared among the files by size.

    The recorder misses static and Go programs, io_uring, the dynamic loader's reads, fscanf, and
    the listings inside glob, scandir and fts. It leaves out the system's folders, stdout and
    stderr. Darshan's counters of strides, common sizes, alignment, modes and renames are -1. Unlike
    Darshan, it counts sendfile and copy_file_range, and takes fileno for no open. A log's mount
    table is that of the machine that converted it. Cray's DVS refuses to map counters, so put DIR
    on scratch.

    \b
    DIR holds:
      rank*.darshan      a node's records; Darshan's ranks are its processes
      rank*.stoker.json  their real ranks, steps, waits, saves and mappings
      timeline.json.gz   with --trace, for Perfetto
      counters/, windows/, tensorboard/, tensorflow/

    The logs hold each process's command, without its secrets: the values of options and variables
    whose names end in token, password, secret, key and the like, passwords in URLs and logins, and
    tokens of well-known shapes. A bare password cannot be recognised, so keep it in a variable such
    as DB_PASSWORD.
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
