"""What `make demo` runs."""

from __future__ import annotations

import click

commands = click.Group()


@commands.command()
@click.option("--files", default=80_000, type=click.IntRange(1000, 2_000_000), show_default=True)
@click.option("--repeats", default=5, type=click.IntRange(2, 100), show_default=True)
def demo(files: int, repeats: int) -> None:
    """Train a real model through the store. Then diagnose a starved job, and cure it."""
    from stoker.project.demo import script

    for line in script.perform(files, repeats):
        click.echo(line)
