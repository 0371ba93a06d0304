"""Starts and stops the node agents of one run (native/tool/src/agent/session.rs).

They stop when their standard input ends, so they clean up even if this process is killed.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from stoker.cluster.slurm import options
from stoker.cluster.slurm.allocation import Allocation
from stoker.errors import StokerError, notice
from stoker.quantities import format_size

Event = dict[str, Any]

# An agent that is being waited for speaks every 2 s.
SILENCE_S = 15
# srun does not say which task has died while others still run.
_REPORT_DEATH = """trap : HUP INT TERM USR1 USR2
"$@" || printf '{"event": "died", "host": "%s"}\\n' "$(uname -n)"
"""


class Agents:
    """One agent here, or one on each node of `allocation`."""

    def __init__(self, command: Sequence[str], allocation: Allocation | None) -> None:
        self.allocation = allocation
        self.count = allocation.node_count if allocation else 1
        self.hellos: list[Event] = []
        # Hosts whose agent died or fell silent, and so has not cleaned up.
        self.lost: set[str] = set()
        # Until every agent had been heard, which is when they all begin to stage.
        self.launch_s = 0.0
        self._launched_at = time.perf_counter()
        self._live: set[str] = set()
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._warned: set[str] = set()
        self._subscribers: dict[str, queue.SimpleQueue[Event]] = {}
        watched = ["sh", "-c", _REPORT_DEATH, "sh", *command] if allocation else command
        argv, environment = options.on_each_node(watched, allocation, options.AGENT_STEP)
        # In a session of their own, a Ctrl-C meant for the command does not reach them.
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(argv, env=environment, start_new_session=True, **pipes)
        threading.Thread(target=self._listen, daemon=True).start()

    def greet(self) -> None:
        """Wait until every agent has described its node."""
        while len(self.hellos) < self.count:
            event = self._events.get()
            if event is None or event["event"] == "died":
                raise StokerError("the node agents did not start. Check the messages above.")
            self._raise_failure(event)
            if event["event"] == "hello":
                self.hellos.append(event)
                self._live.add(event["host"])
        if len(self._live) < self.count:
            raise StokerError("two nodes have the same host name. Ask for other nodes.")
        self.hellos.sort(key=lambda hello: (len(hello["host"]), hello["host"]))

    def start(self, caches: Sequence[int] = ()) -> Event:
        """Wait until each node has the indexes, and return what the job cannot stage.

        `caches` are the numbers of the cached folders that are to be served.
        """
        nodes = [{key: n[key] for key in ("host", "address", "room_bytes")} for n in self.hellos]
        plan = {"token": list(os.urandom(16)), "nodes": nodes, "caches": caches}
        self.send(plan | {"launched_ns": time.time_ns()})
        self.launch_s = time.perf_counter() - self._launched_at
        return self._require("ready")

    def finish_staging(self) -> None:
        self.send("finish")
        self._require("staged")

    def evict(self) -> None:
        self.send("evict")
        self._gather("evicted")

    def stop(self) -> list[Event]:
        """Wait until each has cleaned up, and return the statistics of those that gave any."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        done, self._live = self._gather("done"), set()
        try:
            self._process.wait(1 if self.lost else None)
        except subprocess.TimeoutExpired:
            # srun answers SIGTERM by killing its tasks, even stopped ones.
            (self._process.terminate if self.allocation else self._process.kill)()
            self._process.wait()
        return [{"host": event["host"], **event["stats"]} for event in done]

    def subscribe(self, kinds: Sequence[str], events: queue.SimpleQueue[Event]) -> None:
        """Have events of these kinds put in `events` as they come."""
        self._subscribers |= dict.fromkeys(kinds, events)

    def send(self, order: object) -> None:
        """Give every agent an order, unless they have been stopped."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    def _require(self, kind: str) -> Event:
        if not (events := self._gather(kind)):
            raise StokerError("staging was stopped. Check the job's memory and time limits.")
        return events[0]

    def _gather(self, kind: str) -> list[Event]:
        """Wait for an event from each live agent, and go on without any that die or hang."""
        waiting, found, heard = set(self._live), [], time.monotonic()
        while waiting:
            try:
                event = self._events.get(timeout=max(0, heard + SILENCE_S - time.monotonic()))
            except queue.Empty:
                event = None
            if event is None:
                for host in sorted(waiting):
                    self._lose(host)
                break
            if event["host"] not in waiting:
                continue
            heard = time.monotonic()
            if event["event"] in (kind, "died", "failed"):
                waiting.remove(event["host"])
            if event["event"] == kind:
                found.append(event)
            elif event["event"] == "died":
                self._lose(event["host"])
            elif event["event"] == "failed":
                self._live.remove(event["host"])
                if kind != "done":
                    self._raise_failure(event)
            elif (event["event"], kind) == ("alive", "staged"):
                self._show_progress(event)
        return found

    def _show_progress(self, event: Event) -> None:
        """For the first node. The next line written replaces it."""
        if sys.stderr.isatty() and event["host"] == self.hellos[0]["host"]:
            written = format_size(event["written_bytes"])
            print(
                f"staging: {written} on {event['host']}\x1b[K",
                end="\r",
                file=sys.stderr,
                flush=True,
            )

    def _lose(self, host: str) -> None:
        self._live.discard(host)
        self.lost.add(host)
        self._warn(
            f"lost {host}", f"the agent on {host} died or hung, and its figures are missing."
        )

    def _raise_failure(self, event: Event) -> None:
        if event["event"] == "failed":
            place = f"on {event['host']}: " if self.count > 1 else ""
            raise StokerError(place + event["error"])

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            notice(f"warning: {text}")

    def _listen(self) -> None:
        """Warnings are shown as they come, also while the command runs."""
        assert self._process.stdout
        for line in self._process.stdout:
            # A site's task prolog may print too.
            event = json.loads(line) if line.startswith(b"{") and b'"event"' in line else {}
            if subscriber := self._subscribers.get(event.get("event", "")):
                subscriber.put(event)
            if event.get("event") == "warning":
                place = f"on {event['host']}: " if self.count > 1 else ""
                self._warn(event["topic"], place + event["text"])
            elif event and event["event"] not in ("change", "applied"):
                self._events.put(event)
        # Once for the phase that is waiting, and once for `stop`.
        self._events.put(None)
        self._events.put(None)
