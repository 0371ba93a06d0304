"""`stoker advise`."""

from dataclasses import asdict
from pathlib import Path

import click

from stoker.cli.darshan import logs_argument, under_option
from stoker.cli.options import json_option, print_result
from stoker.errors import notice


@click.command()
@logs_argument
@under_option
@json_option
def advise(logs: tuple[Path, ...], under: str | None, as_json: bool) -> None:
    """Say where a training's time goes and what slows it, and print one command that cures it.

    The logs come from `stoker profile` or from a site's Darshan. Give the dataset's path as
    PREFIX: checkpoints, imports and partial logs are judged wherever they are.
    """
    from stoker.analysis.advice import ranking, text

    advice = ranking.advise(logs, under)
    for message in advice.notices:
        notice(message)
    print_result(asdict(advice), text.render(advice), as_json)
