"""The `stoker` command. Each subcommand is imported only when it is used."""

import gc
import signal
import sys

import click

from stoker.cli.options import LazyGroup
from stoker.errors import StokerError, describe_os_error, report_failure

COMMANDS = {
    "init": "project:init",
    "doctor": "doctor:doctor",
    "check": "check:check",
    "pack": "packs:pack",
    "info": "packs:info",
    "verify": "packs:verify",
    "unpack": "packs:unpack",
    "run": "run:run",
    "status": "status:status",
    "evict": "evict:evict",
    "clean": "clean:clean",
    "parse": "parse:parse",
    "profile": "profile:profile",
    "advise": "advise:advise",
    "survey": "survey:survey",
    "plan": "plan:plan",
    "compare": "compare:compare",
    "drain": "drain:drain",
    "shell-lib": "project:shell_lib",
    "internal": "internal:internal",
}

# A command that wraps another leaves the usual statuses to it.
WRAPPERS = {"run", "profile"}
WRAPPER_FAILED = 125
ANALYSIS_MODULES = {
    *("cffi", "darshan", "google", "numpy", "pandas"),
    *("pydantic", "pydantic_core", "ruamel", "tabulate"),
}


@click.group(
    cls=LazyGroup, locations=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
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
        report_failure(f"{error.format_message()} See `{command} --help`.")
        status = error.exit_code
    except StokerError as error:
        report_failure(str(error))
        status = 1
    except ModuleNotFoundError as error:
        report_failure(_name_extra(error))
        status = 1
    except OSError as error:
        report_failure(describe_os_error(error))
        status = 1
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    finally:
        # A job ends sooner if Python does not collect its modules on the way out.
        gc.freeze()
        _drop_unwritten_notices()
    sys.exit(WRAPPER_FAILED if WRAPPERS.intersection(sys.argv[1:2]) else status)


def _drop_unwritten_notices() -> None:
    """Python would exit with 120 for them, in place of the command's status."""
    try:
        print(end="", file=sys.stderr, flush=True)
    except OSError:
        sys.stderr = None


def _name_extra(error: ModuleNotFoundError) -> str:
    module = str(error.name).partition(".")[0]
    extra = "analysis" if module in ANALYSIS_MODULES else "workflow"
    package = "protobuf" if module == "google" else module
    return f"this needs {package}, from the extra `{extra}`. Run: pip install 'stoker[{extra}]'"
