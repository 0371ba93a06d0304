"""Asks the programs that checks depend on."""

import os
import subprocess

from stoker.cluster.slurm import environment
from stoker.errors import StokerError
from stoker.redaction import Redactor


def output_of(*argv: str, timeout_s: int = 20) -> str:
    """Return a program's output on both streams, or raise StokerError with its last lines."""
    try:
        done = subprocess.run(
            argv,
            env=environment.for_client(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout_s,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise StokerError(f"{argv[0]} gave no answer in {timeout_s} s") from None
    except OSError as error:
        raise StokerError(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        said = Redactor().words([*argv, done.stdout])[-1]
        raise StokerError(last_lines(said) or f"{argv[0]} exited with {done.returncode}")
    return done.stdout


def last_lines(output: str) -> str:
    return " ".join(" ".join(output.strip().splitlines()[-3:]).split())
