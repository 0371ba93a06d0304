"""Starts a collector on each node of the job, so that counters can live on local storage."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from stoker.cluster.slurm import allocation, options
from stoker.errors import notice
from stoker.quantities import counted

_MODULE = "stoker.analysis.recorder.collector"
_START_LIMIT_S, _FINISH_LIMIT_S = 30, 600


@contextmanager
def running(folder: Path) -> Iterator[list[str]]:
    """Yield the prefixes of the nodes' local folders. At the end their counters are in `folder`.

    A process on a node that has no collector keeps its counters in `folder` itself.
    """
    job = allocation.current()
    has_other_nodes = job and job.step_tasks == 1 and (job.node_count > 1 or not job.is_on_node)
    with ExitStack() as stack:
        # This node's comes first. It is no step, and so outlasts a job that is being cancelled.
        prefixes = _start(folder, None, stack)
        if has_other_nodes:
            prefixes += _start(folder, job, stack)
        yield sorted(set(filter(None, prefixes)))


def _start(folder: Path, job: allocation.Allocation | None, stack: ExitStack) -> list[str]:
    # Under the agents' name, the step is spared when Stoker ends the job's ranks.
    argv, environment = options.on_each_node(
        [sys.executable, "-P", "-m", _MODULE, str(folder)], job, options.AGENT_STEP
    )
    count = job.node_count if job else 1
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    prefixes: list[str] = []
    with suppress(OSError):
        # In a session of their own, a Ctrl-C meant for the command does not reach them.
        process = subprocess.Popen(argv, env=environment, start_new_session=True, **pipes)
        prefixes = _answers(process, count)
        stack.callback(_finish, process, _FINISH_LIMIT_S if prefixes else 0)
    if missing := count - sum(map(bool, prefixes)):
        notice(
            f"warning: no local folder was found on {counted(missing, 'node')}, so each process "
            f"there keeps its counters in {folder.parent}."
        )
    return prefixes


def _answers(process: subprocess.Popen[bytes], count: int) -> list[str]:
    assert process.stdout
    said, deadline_s = b"", time.monotonic() + _START_LIMIT_S
    while said.count(b"\n") < count:
        ready, _, _ = select.select([process.stdout], [], [], max(deadline_s - time.monotonic(), 0))
        if not (ready and (part := os.read(process.stdout.fileno(), 1 << 16))):
            break
        said += part
    return os.fsdecode(said).split("\n")[:-1]


def _finish(process: subprocess.Popen[bytes], limit_s: float) -> None:
    try:
        process.communicate(timeout=limit_s)
    except subprocess.TimeoutExpired:
        process.terminate()
