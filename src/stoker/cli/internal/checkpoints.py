"""What scripts/checkpoint.sh calls."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

import click

from stoker.cli.options import PATH
from stoker.cli.run import run
from stoker.cluster.slurm.submission import set_for_run
from stoker.errors import StokerError

commands = click.Group()


class _TakesRunOptions(click.Command):
    """Also takes the options of `stoker run`, before or after FOLDER, as the words `run_options`."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.passed_on = [
            click.Option([option.opts[0]], is_flag=option.is_flag, multiple=not option.is_flag)
            for option in run.params
            if isinstance(option, click.Option)
        ]
        self.params += self.passed_on

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        argv = self.make_parser(ctx).parse_args(list(args))[0].get("argv")
        if isinstance(argv, tuple) and "--" in argv[1:] and argv[0] != "--" and argv[0][:1] == "-":
            *before, folder = args[: -len(argv)]
            end = argv.index("--")
            args = [*before, *argv[:end], folder, *argv[end:]]
        rest, words = super().parse_args(ctx, args), []
        for option in self.passed_on:
            given, flag = ctx.params.pop(str(option.name)), option.opts[0]
            words += [flag] * bool(given) if option.is_flag else [f"{flag}={one}" for one in given]
        ctx.params["run_options"] = words
        return rest


@commands.command(cls=_TakesRunOptions, context_settings={"allow_interspersed_args": False})
@click.option(
    "--drain", "is_unchanged", is_flag=True, help="Buffer FOLDER, for an unchanged script."
)
@click.option("--max-requeues", type=click.IntRange(0), default=20, show_default=True)
@click.option("--script", type=PATH, hidden=True)
@click.argument("folder", type=PATH)
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def resumable(
    is_unchanged: bool,
    run_options: list[str],
    max_requeues: int,
    script: Path | None,
    folder: Path,
    argv: tuple[str, ...],
) -> int:
    """Launch COMMAND's ranks with their checkpoints in FOLDER, and requeue until it is done."""
    from stoker.config import site
    from stoker.resume.requeue import decision
    from stoker.resume.requeue.resumable import Request, Resumable
    from stoker.runtime.checkpoint.buffer import LOCAL_VARIABLE

    argv = argv[1:] if argv[0] == "--" else argv
    if not argv or argv[0].startswith("-"):
        raise StokerError("give the folder and the options, then --, then the command.")
    cluster = site.load(os.environ.get("STOKER_SITE") or "local", Path())
    local, shared = os.environ.get(LOCAL_VARIABLE) or cluster.local, folder.resolve()
    set_for_run({LOCAL_VARIABLE: local, "STOKER_OUT": str(shared)})
    if is_unchanged:
        run_options.append(f"--buffer={shared}")
    command = ["stoker", "internal", "launch", "--"]
    command += [word.replace("{out}", str(shared)) for word in argv]
    if run_options:
        command = ["stoker", "internal", "stage", "--", *run_options, "--", *command]
    header = ""
    with contextlib.suppress(OSError):
        header = script.read_text(errors="replace") if script else ""
    lead_s = decision.signal_lead_s(header, os.environ.get("SBATCH_SIGNAL"))
    return Resumable(Request(command, shared, is_unchanged, lead_s, max_requeues)).run()


@commands.command("warn-ranks")
def warn_ranks() -> None:
    """Send SIGUSR1 to those of this node's ranks that handle it."""
    from stoker.resume.requeue import warning

    if warning.warn_ranks_here():
        click.echo(warning.WARNED)
