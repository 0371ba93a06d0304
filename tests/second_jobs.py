"""A second job that writes in the folder of a test's own."""

import sys
from pathlib import Path

from running import quoted

CLIENT = quoted(sys.executable, Path(__file__).parent / "store/buffer/clients/second_job.py")
# It is no part of any allocation around it.
SHELL_FUNCTIONS = f"""
start_second() {{
    env -u SLURM_JOB_ID -u SLURM_JOBID stoker run --buffer "$1" --local /dev/shm -- \\
        {CLIENT} "$1" "$1.stop" 2>"$1.second" &
    second=$!
}}
stop_second() {{ touch "$1.stop"; wait "$second"; rm "$1.stop"; }}
"""


def check_and_remove(folder):
    """It has lost no line, and has left its last checkpoint whole."""
    steps = (folder / "second.csv").read_text().split()
    (saved,) = folder.glob("second-*")
    assert steps == [str(step) for step in range(len(steps))]
    assert (saved.name, saved.read_bytes()) == (f"second-{steps[-1]}", b"2" * 4_300_000)
    saved.unlink()
    (folder / "second.csv").unlink()
