"""`stoker survey`."""

from pathlib import Path

import click

from stoker.cli.darshan import logs_argument
from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import StokerError, notice

_NAMED_SKIPS = 10


@click.command()
@logs_argument
@click.option("--hide-names", is_flag=True, help="Number the jobs, users and programs instead.")
@click.option("--out", metavar="DIR", type=PATH, help="Also write the CSV tables into this folder.")
@click.option(
    "--index",
    metavar="FILE",
    type=PATH,
    help="Where to remember the logs that were read.  [default: ~/.cache/stoker/survey.sqlite]",
)
@json_option
def survey(
    logs: tuple[Path, ...], hide_names: bool, out: Path | None, index: Path | None, as_json: bool
) -> None:
    """Rank the jobs in a centre's tree of Darshan logs by the time that they lost to storage.

    A rerun reads only the logs that are new. Those that cannot be read are named and skipped.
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
