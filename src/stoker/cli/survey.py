"""`stoker survey`."""

from pathlib import Path

import click

from stoker.cli.darshan import logs_argument
from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import StokerError, notice

_NAMED_SKIPS = 10


@click.command()
@logs_argument
@click.option(
    "--hide-names",
    is_flag=True,
    help="Number the jobs, users and programs, and leave out paths. Whoever can search Slurm's "
    "accounts may still recognise a job by its start and size.",
)
@click.option(
    "--out",
    metavar="DIR",
    type=PATH,
    help="Also write survey.csv and survey_skipped.csv into this folder.",
)
@click.option(
    "--index",
    metavar="FILE",
    type=PATH,
    help="Where to remember the logs that were read. The file is private, holds the real names "
    "even with --hide-names, needs locks, and may be removed at any time. [default: "
    "stoker/survey.sqlite in $XDG_CACHE_HOME or ~/.cache]",
)
@json_option
def survey(
    logs: tuple[Path, ...], hide_names: bool, out: Path | None, index: Path | None, as_json: bool
) -> None:
    """Rank the jobs in a tree of Darshan logs by the time that they lost to storage.

    A rerun reads only the logs that are new. Those that cannot be read are named and skipped, and
    the status is 1 only if none can. Logs with the same user and job id are one job, unless over a
    day passes between them.

    A job's io_s is the time that its slowest process spent in file calls, and lost_process_hours is
    that times its processes. Darshan cannot see whether a job computed meanwhile, so for one that
    reads ahead this is an upper bound.

    \b
    A slow job that no rule of `stoker advise` explains gets one of these:
      metadata-bound     opening, closing, seeking and stat
      small-requests     small reads or writes
      shared-file-bound  files that several ranks use
      write-bound        other writes
      read-bound         other reads

    partial-log means that Darshan ran out of room, or that a job has so many records that its files
    and findings come from its first logs only.

    With --json it prints jobs, users, skipped, logs and new_logs.
    """
    from stoker.studies.survey import reading, text

    found = reading.survey(logs, index)
    if hide_names:
        found = found.without_names()
    if not found.jobs:
        first = found.skipped[0]
        if as_json:
            print_result(text.fields(found), "", as_json)
        raise StokerError(
            f"no log can be read: {first.log} {first.reason}. Give finished logs of Darshan 3."
        )
    for one in found.skipped[:_NAMED_SKIPS]:
        notice(f"skipped {one.log}, which {one.reason}.")
    if (more := len(found.skipped) - _NAMED_SKIPS) > 0:
        notice(f"skipped {more:,} more, which --json lists.")
    if out:
        found.write(out)
    print_result(text.fields(found), "" if as_json else text.render(found), as_json)
