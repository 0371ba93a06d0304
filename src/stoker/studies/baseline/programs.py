"""Finds the benchmark programs as the lines of `baseline.setup` provide them."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence

from stoker.errors import StokerError
from stoker.redaction import Redactor

_LIMIT_S = 120
_SCRIPT = 'set -e; eval "$1" >&2; command -p env -0'


def environment_after(setup: Sequence[str]) -> dict[str, str]:
    """Return the variables that a shell has after these lines, such as the PATH of a module."""
    if not setup:
        return dict(os.environ)
    argv = ["bash", "-c", _SCRIPT, "setup", "\n".join(setup)]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise StokerError(f"baseline.setup did not end in {_LIMIT_S} s. Correct it.") from None
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        said = Redactor().words([*argv, last])[-1]
        raise StokerError(f"baseline.setup failed: {said or done.returncode}. Correct it.")
    return dict(entry.partition("=")[::2] for entry in os.fsdecode(done.stdout).split("\0")[:-1])
