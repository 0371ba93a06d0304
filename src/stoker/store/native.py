"""Calls the native tool, which answers with one JSON object."""

from __future__ import annotations

import json
import signal
import subprocess
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.runtime.local_storage import TOOL as TOOL  # noqa: PLC0414

FOLDER = TOOL.parent
LIBRARY = FOLDER / "libstoker.so"
RECORDER = FOLDER / "libstoker-recorder.so"


def command_line(subcommand: str, *operands: Path | str, **options: object) -> list[str]:
    """A list repeats its option, True is a flag, and None and False are left out."""
    words = [str(TOOL), subcommand]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
    return [*words, "--", *map(str, operands)]


def call(subcommand: str, *operands: Path | str, **options: object) -> dict[str, Any]:
    words = command_line(subcommand, *operands, **options)
    # An operand may name an inherited descriptor, as the shell's <(...) does.
    with subprocess.Popen(words, stdout=subprocess.PIPE, close_fds=False) as tool:
        try:
            output, _ = tool.communicate()
        except KeyboardInterrupt:
            tool.terminate()  # It removes its partial output first.
            tool.wait()
            raise
    if tool.returncode < 0:
        cause = signal.strsignal(-tool.returncode)
        raise StokerError(f"{subcommand} was stopped ({cause}). Check the memory limit, and retry.")
    result: dict[str, Any] = json.loads(output)
    if "error" in result:
        raise StokerError(result["error"])
    return result
