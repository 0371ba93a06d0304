"""Runs a command under Stoker's recorder, and converts what it leaves."""

import contextlib
import importlib
import os
import shlex
import shutil
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stoker.analysis.recorder import (
    collectors,
    invocation,
    output_folder,
    step_timing,
    timeline,
)
from stoker.cluster import command
from stoker.errors import StokerError, notice
from stoker.files import make_private_folder
from stoker.runtime.profile import library
from stoker.runtime.profile.recording import COUNTERS_FOLDER
from stoker.store import containers, mounts, native


def record(argv: Sequence[str], out: Path, trace: bool, times_steps: bool) -> int:
    lack = _obstacle_to_converting()
    folder = out / COUNTERS_FOLDER / os.urandom(4).hex()
    make_private_folder(folder.parent)
    folder.mkdir(parents=True)
    with collectors.running(folder) as prefixes:
        folders = [out, *containers.on_every_node(prefixes)]
        environment = mounts.with_observer(os.environ, native.RECORDER, folders)
        environment |= step_timing.variables(times_steps)
        environment |= {library.TRACE_VARIABLE: "1" * trace, library.FOLDER_VARIABLE: str(folder)}
        started = invocation.describe(argv, out, times_steps, time.time())
        invocation.write(folder, started)
        status = command.run(argv, environment | {library.LOCAL_VARIABLE: ":".join(prefixes)})
        ended = replace(started, end_s=time.time(), status=status)
    invocation.write(folder, ended)
    # Slurm's SIGTERM still leaves time to convert, but the keyboard may stop it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if lack:
        notice(
            f"warning: {lack} Then run `stoker profile --convert --out {shlex.quote(str(out))}`."
        )
        return status
    try:
        logs = _convert(folder, out, ended)
    except (OSError, StokerError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        notice(
            f"warning: the profile in {out} is not whole: {cause}. Make room, and use --convert."
        )
        return status
    if status not in (command.CANNOT_RUN, command.NOT_FOUND):
        notice(output_folder.summary_line(logs, out))
    return status


def _obstacle_to_converting() -> StokerError | None:
    """Recording needs no PyDarshan, so a machine without it leaves the counters for another."""
    try:
        importlib.import_module("stoker.analysis.pydarshan")
    except StokerError as error:
        return error
    return None


def _convert(folder: Path, out: Path, ended: invocation.Invocation) -> int:
    from stoker.analysis.recorder import conversion

    name = f"{folder.name}-{timeline.NAME}" if output_folder.is_shared_by_tasks() else timeline.NAME
    paths = output_folder.counters_under(folder)
    converted = conversion.convert(paths, conversion.Target(out, name, ended))
    if not converted.damaged:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()
    return len(converted.logs)


def convert_leftovers(out: Path) -> None:
    """Convert the counters in `out`. They stay, since their processes may still be running."""
    from stoker.analysis.recorder import conversion

    paths = output_folder.counters_under(out / COUNTERS_FOLDER)
    if not paths:
        raise StokerError(f"{out} holds no counters to convert. Give the folder of a profile.")
    converted = conversion.convert(paths, conversion.Target(out))
    if damaged := set(converted.damaged):
        raise StokerError(
            f"{len(damaged):,} of {len(paths):,} counters files could not be converted."
        )
    notice(output_folder.summary_line(len(converted.logs), out))
