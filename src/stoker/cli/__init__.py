"""The `stoker` command. Each subcommand is imported only when it is used."""

from __future__ import annotations

import importlib
import signal
import sys

import click

from stoker.errors import StokerError, notice

COMMANDS = {
    "init": "project:init",
    "pack": "packs:pack",
    "info": "packs:info",
    "verify": "packs:verify",
    "unpack": "packs:unpack",
    "run": "run:run",
    "evict": "evict:evict",
    "clean": "clean:clean",
    "shell-lib": "project:shell_lib",
    "internal": "internal:internal",
}

# A command that wraps another leaves the usual statuses to it.
WRAPPERS = {"run"}
WRAPPER_FAILED = 125


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"stoker.cli.{module}"), name)
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stoker")
def stoker() -> None:
    """Keep deep-learning jobs fed with data."""


def main() -> None:
    try:
        sys.exit(stoker.main(prog_name="stoker", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "stoker"
        notice(f"{error.format_message()} See `{command} --help`.")
        status = error.exit_code
    except StokerError as error:
        notice(str(error))
        status = 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        notice(f"{place}{error.strerror}. Check the path, its permissions and the free space.")
        status = 1
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    sys.exit(WRAPPER_FAILED if WRAPPERS.intersection(sys.argv[1:2]) else status)
