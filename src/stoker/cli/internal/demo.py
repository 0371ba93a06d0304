"""What `make demo` runs."""

from __future__ import annotations

from pathlib import Path

import click

commands = click.Group()


@commands.command()
@click.option("--files", default=80_000, type=click.IntRange(1000, 2_000_000), show_default=True)
@click.option("--repeats", default=5, type=click.IntRange(2, 100), show_default=True)
@click.option(
    "--overlay",
    "overlays",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A config file whose keys replace those of the sweep.",
)
def demo(files: int, repeats: int, overlays: tuple[Path, ...]) -> None:
    """Train a real model through the store, cure a starved job, and plot a scaling sweep."""
    from stoker.project.demo import script

    for line in script.perform(files, repeats, overlays):
        click.echo(line)
