"""`stoker parse ior`."""

from typing import TextIO

import click

from stoker.cli.options import json_option, print_result
from stoker.errors import notice
from stoker.quantities import counted
from stoker.studies.baseline import ior_output


@click.command()
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="replace"))
@json_option
def ior(file: TextIO, as_json: bool) -> None:
    """Read IOR's text, JSON or CSV output, also inside a job's log.

    The median leaves out the first repetition if there are several. A run that failed, was killed
    or read back wrong data is refused. Each start of IOR, and each test of a script, is listed as
    a run of its own.

    It reads IOR 2.10 to 4.x. CSV has no closing line, so a CSV run that was killed between two
    repetitions passes for a shorter one.

    With --json it prints write and read, each with mib_per_s and median_mib_per_s, and under runs
    the same for each test, with its tasks and transfer_size.
    """
    runs = ior_output.parse(file.read(), file.name)
    each = [
        {"tasks": run.tasks, "transfer_size": run.transfer_size, **ior_output.summarise([run])}
        for run in runs
    ]
    if as_json and len(runs) > 1:
        notice(f"{file.name} holds {len(runs)} tests, which `write` and `read` pool. See `runs`.")
    lines = []
    for number, run in enumerate(runs, 1):
        size = f" ({run.transfer_size} transfers)" if run.transfer_size else ""
        label = f"run {number}{size}, " if len(runs) > 1 else ""
        lines += [
            f"{label}{operation}: {rates['median_mib_per_s']:,.2f} MiB/s, "
            f"from {counted(len(rates['mib_per_s']), 'repetition')}"
            for operation, rates in ior_output.summarise([run]).items()
        ]
    print_result(ior_output.summarise(runs) | {"runs": each}, "\n".join(lines), as_json)
