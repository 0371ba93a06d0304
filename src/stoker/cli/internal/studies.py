"""Runs the studies' jobs, and writes their tables and the report."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from stoker.cli.options import PATH
from stoker.errors import FAILURE_FOLDER

commands = click.Group()


@commands.command("run-job")
@click.argument("job")
@click.argument("log", type=PATH, required=False)
def run_job(job: str, log: Path | None) -> None:
    from stoker.studies.engine import running
    from stoker.studies.registry import parse_job

    running.run(parse_job(job), log)


@commands.command()
def tabulate() -> None:
    """Write a study's tables. Their description is too long for an argument, so it is on stdin."""
    from stoker.studies.tabulating import Tabulation

    Tabulation.model_validate_json(sys.stdin.read()).write()


@commands.command("watch-point", context_settings={"allow_interspersed_args": False})
@click.argument("point")
@click.argument("work", type=PATH)
@click.argument("data", type=PATH)
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED)
def watch_point(point: str, work: Path, data: Path, argv: tuple[str, ...]) -> int:
    from stoker.studies.scaling import watch
    from stoker.studies.scaling.point import Point

    return watch.run(Point.model_validate_json(point), work, data, argv)


@commands.command()
@click.argument("folder")
@click.option("--local", is_flag=True)
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True)
@click.option("--site", envvar="STOKER_SITE", default="local")
def baseline(folder: str, local: bool, settings: tuple[str, ...], site: str) -> None:
    from stoker.studies.baseline import standalone

    click.echo(standalone.measure(folder, local, settings, site))


@commands.command("on-node")
@click.argument("action")
def on_node(action: str) -> int:
    from stoker.studies.engine import nodes
    from stoker.studies.registry import parse_action

    return nodes.serve(parse_action(action), Path(os.environ[FAILURE_FOLDER]))


@commands.command()
@click.argument("results", type=PATH)
def papers(results: Path) -> None:
    """Write the scorecard of the papers' claims."""
    from stoker.report import papers

    click.echo(f"\n{papers.write(results)}\n{papers.PAGE}")


@commands.command()
@click.argument("results", type=PATH, default="results")
@click.argument("page", type=PATH, default="reports/report.html")
def report(results: Path, page: Path) -> None:
    from stoker.report.page import write

    write(results, page)
    click.echo(page)
