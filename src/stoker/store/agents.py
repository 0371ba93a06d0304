"""Starts and stops the node agents of one run. They answer in JSON lines, and stop when their
standard input ends, so they clean up even if this process is killed."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from stoker.errors import StokerError
from stoker.slurm import options
from stoker.slurm.allocation import Allocation

Event = dict[str, Any]

# srun does not say which task has died while others still run.
_REPORT_DEATH = """trap : HUP INT TERM USR1 USR2
"$@" || printf '{"event": "died", "host": "%s"}\\n' "$(uname -n)"
"""


class Agents:
    """One agent here, or one on each node of `allocation`."""

    def __init__(self, command: Sequence[str], allocation: Allocation | None) -> None:
        self.count = allocation.node_count if allocation else 1
        words, environment = list(command), dict(os.environ)
        if allocation:
            step = options.each_node_step(allocation.node_count, allocation.node_list)
            words = [*step, "--job-name=stoker-agent", "sh", "-c", _REPORT_DEATH, "sh", *words]
            environment = options.each_node_environment(environment)
        # In a session of their own, a Ctrl-C meant for the command does not reach them.
        self._process = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._events = self._read_events()
        self._finished: list[Event] = []

    def wait_until_ready(self) -> list[Event]:
        ready = []
        for event in self._events:
            place = f"on {event['host']}: " if self.count > 1 else ""
            if event["event"] != "ready":
                stopped = "the node agent was stopped. Check the job's memory and time limits."
                raise StokerError(place + event.get("error", stopped))
            ready.append(event)
            if len(ready) == self.count:
                return ready
        raise StokerError("the node agents did not start. Check the messages above.")

    def stop(self) -> list[Event]:
        """Wait until each has cleaned up, and return the statistics of those that gave any."""
        assert self._process.stdin
        self._process.stdin.close()
        done = (event for event in self._events if event["event"] == "done")
        self._finished += [{"host": event["host"], **event["stats"]} for event in done]
        self._process.wait()
        return self._finished

    def _read_events(self) -> Iterator[Event]:
        assert self._process.stdout
        # A site's task prolog may print too.
        for line in self._process.stdout:
            if line.startswith(b"{") and b'"event"' in line:
                yield json.loads(line)
