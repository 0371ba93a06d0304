"""`stoker compare`."""

from dataclasses import asdict
from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result


@click.command()
@click.argument("folders", metavar="RESULTS RESULTS...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="reports/compare.html",
    show_default=True,
    help="The page to write.",
)
@json_option
def compare(folders: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Put several results/ folders in one report, and compare each with the first.

    Whole jobs of one workload and source are compared, and so are baseline tests of one tier and
    transfer size, at the largest size that both folders have. They are not comparable if their
    epochs, samples, batch, kind or benchmark tool differ. The figures in brackets are the interval
    of the ratio of speeds.

    With --json it prints page and differences, each with what, results, speed and verdict.
    """
    if len(folders) < 2:
        raise click.UsageError("Give at least two results/ folders.")
    from stoker.report.compare import write

    differences = write(folders, output)
    lines = [
        f"{one.results}: {one.what}: {one.verdict}"
        + (f" ({one.speed.interval})" if one.speed and one.speed.low else "")
        for one in differences
    ]
    listed = [asdict(one) | {"verdict": one.verdict} for one in differences]
    fields = {"format_version": 1, "page": output, "differences": listed}
    print_result(fields, "\n".join([*lines, str(output)]), as_json)
