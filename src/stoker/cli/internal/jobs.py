"""Gives a site's options, and starts things on a job's nodes."""

from __future__ import annotations

import os
from pathlib import Path

import click

from stoker.cluster import command
from stoker.cluster.slurm import allocation, options
from stoker.config.limits import MAX_NODES
from stoker.errors import StokerError, notice

WRAPS = {"allow_interspersed_args": False}
words_argument = click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED)
site_option = click.option("--site", "site_name", envvar="STOKER_SITE", default="local")
COUNT = click.IntRange(1, MAX_NODES)


commands = click.Group()


@commands.command("sbatch-options")
@site_option
@click.option("--account")
@click.option("--nodes", type=COUNT, default=1)
@click.option("--local", "uses_local", is_flag=True)
def sbatch_options(site_name: str, account: str | None, nodes: int, uses_local: bool) -> None:
    from stoker.config import site

    cluster = site.load(site_name, Path())
    shape = options.shape_of(cluster, nodes, uses_local)
    click.echo("\n".join(options.sbatch_options(cluster, shape, account)))


@commands.command(context_settings=WRAPS)
@site_option
@click.option("--local", envvar="STOKER_LOCAL")
@words_argument
def stage(site_name: str, local: str | None, words: tuple[str, ...]) -> int:
    """`stoker run`, as the site wants it."""
    from stoker.config import site

    try:
        cluster = site.load(site_name, Path())
    except StokerError as error:
        notice(str(error))
        return 125
    run, added = options.stoker_run(cluster, local)
    return command.become([*run, *words], os.environ | added)


@commands.command(context_settings=WRAPS)
@site_option
@click.option("--ranks-per-node", type=COUNT, envvar="STOKER_RANKS_PER_NODE")
@click.option("--cpus-per-rank", type=COUNT, envvar="STOKER_CPUS_PER_RANK")
@click.option("--gpus-per-node", type=click.IntRange(0), envvar="STOKER_GPUS_PER_NODE")
@click.option(
    "--launch", "mode", type=click.Choice(["per-rank", "per-node"]), envvar="STOKER_LAUNCH"
)
@words_argument
def launch(
    site_name: str,
    ranks_per_node: int | None,
    cpus_per_rank: int | None,
    gpus_per_node: int | None,
    mode: str | None,
    words: tuple[str, ...],
) -> int:
    """Start the ranks of a training, as the site and the job want them."""
    from stoker.cluster.slurm.launch import RankRequest, ranks
    from stoker.config import site
    from stoker.store.mounts import with_package

    cluster = site.load(site_name, Path())
    request = RankRequest(ranks_per_node, cpus_per_rank, gpus_per_node, mode == "per-node")
    launcher, environment = ranks(words, cluster, allocation.current(), request)
    return command.become(launcher, with_package(environment))


@commands.command("end-steps")
@click.argument("pid", type=click.IntRange(1))
def end_steps(pid: int) -> None:
    """Send SIGTERM to the tasks that process PID started."""
    from stoker.cluster.slurm import steps

    steps.terminate(pid)


@commands.command("each-node", context_settings=WRAPS)
@words_argument
def each_node(words: tuple[str, ...]) -> int:
    return command.become(*options.on_each_node(words, allocation.current()))
