"""Runs the user's command as if nothing stood between it and its caller."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from stoker.cluster.slurm.submission import for_command
from stoker.cluster.supervisor import Child
from stoker.errors import report_failure

CANNOT_RUN = 126
NOT_FOUND = 127


def run(
    argv: Sequence[str],
    environment: Mapping[str, str],
    on_start: Callable[[Child], None] = Child.forward_signals,
) -> int:
    """Return the status as a shell would. Signals go on to the command, and no longer end us."""
    try:
        child = Child(argv, for_command(environment), close_fds=False)
    except OSError as error:
        return refuse(argv, error)
    on_start(child)
    return child.wait()


def become(argv: Sequence[str], environment: Mapping[str, str]) -> int:
    """Replace this process with the command, or return the status for one that cannot run."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), for_command(environment))
    except OSError as error:
        return refuse(argv, error)


def refuse(argv: Sequence[str], error: OSError) -> int:
    """Say why the command cannot run, and return the status that a shell would."""
    if not argv[0].strip():
        report_failure("the command is blank. Check its variables, and for a space after a \\.")
    elif "--" in argv and Path(argv[0]).is_dir():
        report_failure(f"{argv[0]} is a folder, not a command. Repeat the option for each folder.")
    else:
        report_failure(f"cannot run {argv[0]}: {error.strerror}. Check the command and the PATH.")
    return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
