"""Starts a run's leader (native/leader), which starts and keeps the node agents.

They all stop when the leader's standard input ends, so they clean up even if this process is killed.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from stoker.cluster.slurm import client, options
from stoker.cluster.slurm.allocation import Allocation
from stoker.errors import StokerError
from stoker.quantities import format_size
from stoker.store import native
from stoker.store.messages import GroupSummary, Hello, LaunchTerms, RunLabel, Shortfall

# srun does not say that a task has died while others still run.
_REPORT_DEATH = """trap : HUP INT TERM USR1 USR2
"$@" || printf '{"error": "the agent on %s did not start. Check the messages above."}\\n' "$(uname -n)"
"""


class Leader:
    """`agent` runs on each node of `job`, or else here. `beside` runs here, outside the job."""

    def __init__(
        self,
        agent: Sequence[str],
        job: Allocation | None,
        beside: Sequence[str] | None,
        interface: str | None,
        folders: Sequence[str],
    ) -> None:
        watched = ["sh", "-c", _REPORT_DEATH, "sh", *agent] if job else agent
        argv, environment = options.on_each_node(watched, job, options.AGENT_STEP)
        groups = [(argv, job.node_count if job else 1), *([(beside, 1)] if beside else [])]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # In a session of their own, a Ctrl-C meant for the command does not reach them.
        self._process = subprocess.Popen(
            native.command_line("lead"), env=environment, start_new_session=True, **pipes
        )
        request = {
            "groups": [
                {"command": [list(os.fsencode(word)) for word in words], "count": count}
                for words, count in groups
            ],
            "is_remote": job is not None,
            "ports": _srun_ports() if job and not job.is_on_node else None,
            "interface": interface,
            "label": _label(folders),
        }
        self._summaries: list[GroupSummary] = []
        self.fatal_error: str | None = None
        """Why the leader has stopped the run, if it has."""
        self._send(request)

    def greet(self) -> list[list[Hello]]:
        """Wait until every agent has described its node. Those beside the job come second."""
        hellos: list[list[Hello]] = self._receive("joined")
        return hellos

    def start(self, terms: LaunchTerms) -> Shortfall:
        """Wait until each node has the indexes."""
        self._send({"start": {"launched_ns": time.time_ns(), **terms}})
        shortfall: Shortfall = self._receive("ready")
        return shortfall

    def finish_staging(self) -> None:
        self._send("finish")
        self._receive("obeyed")

    def evict(self) -> None:
        self._send("evict")
        self._receive("obeyed")

    def persist(self) -> None:
        """Give the nodes a moment to complete the automatic packs."""
        self._send("persist")
        self._receive("obeyed")

    def stop_buffering(self) -> None:
        """A signal handler may call this at any time after `start`."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            os.write(self._process.stdin.fileno(), b'"stop_buffering"\n')

    def stop(self) -> list[GroupSummary]:
        """Wait until each agent has drained and cleaned up. A leader that was killed gives no summary."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        try:
            self._read_rest()
        except SystemExit:
            # The leader's own SIGTERM may come as the command ends.
            self._read_rest()
            raise
        return self._summaries

    def _read_rest(self) -> None:
        for kind, fields in self._events():
            if kind == "summary":
                self._summaries = fields
        self._process.wait()

    def _events(self) -> Iterator[tuple[str, Any]]:
        assert self._process.stdout
        for line in self._process.stdout:
            # A leader that is killed may leave half a line.
            for kind, fields in json.loads(line).items() if line.endswith(b"\n") else ():
                self.fatal_error = fields if kind == "stopped" else self.fatal_error
                yield kind, fields

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self, wanted: str) -> Any:
        for kind, fields in self._events():
            if kind == wanted:
                return fields
            if kind != "progress":
                raise StokerError(fields)
            if sys.stderr.isatty():
                # The next line written replaces it.
                text = f"staging: {format_size(fields['written_bytes'])} on {fields['host']}"
                print(f"{text}\x1b[K", end="\r", file=sys.stderr, flush=True)
        raise StokerError("the run's leader was stopped. Check the job's memory and time limits.")


def _label(folders: Sequence[str]) -> RunLabel:
    job, task = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    name = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}" if job and task else job
    shown = [os.fsencode(text).decode(errors="replace") for text in folders]
    return {"job": job, "job_name": name, "folders": shown}


def _srun_ports() -> dict[str, int] | None:
    """A login node's firewall may let the nodes through on these alone."""
    with contextlib.suppress(client.SlurmError):
        settings = client.run("scontrol", "show", "config")
        if ports := re.search(r"^SrunPortRange\s*= ([1-9]\d*)-(\d+)", settings, re.MULTILINE):
            return {"start": int(ports[1]), "end": int(ports[2])}
    return None
