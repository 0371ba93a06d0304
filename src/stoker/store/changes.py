"""Relays the job's changes in cached folders to every agent, while the changing call waits.

native/tool/src/agent/cache/changes.rs is the other end.
"""

import queue
import threading
import time
from collections.abc import Sequence

from stoker.errors import notice
from stoker.store.agents import Agents, Event

# An agent that is silent this long has lost its lease, so its readers use the real files.
ANSWER_LIMIT_S = 2.5
# Past either of these, looking at the real files costs the job less than more announcements.
MOST_INODES = 4096
WAIT_ALLOWED_S, WAIT_ALLOWED_SHARE = 0.2, 0.02
ANY_PATH = 0


class Relay:
    """Gathers announcements into rounds: all agents apply one, and then its senders go on."""

    def __init__(self, groups: Sequence[Agents]) -> None:
        self._groups = groups
        self._hosts = {hello["host"] for group in groups for hello in group.hellos}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._waiting: list[Event] = []
        self._inodes: set[int] = set()
        self._is_tracked = True
        for group in groups:
            group.subscribe(("change", "applied", "died"), self._events)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        start, waited_s, has_loss, number = time.monotonic(), 0.0, False, 0
        while True:
            while not self._waiting and not has_loss:
                has_loss = self._note(self._events.get())
            batch, self._waiting, began = self._waiting, [], time.monotonic()
            inodes = {event["inode"] for event in batch}
            self._inodes |= inodes - {ANY_PATH}
            allowed_s = WAIT_ALLOWED_S + WAIT_ALLOWED_SHARE * (began - start)
            if has_loss:
                self._stop_tracking("a node's agent is lost")
            elif len(self._inodes) > MOST_INODES or (waited_s > allowed_s and number > 100):
                self._stop_tracking("the job changes many files in a cached folder")
            number += 1
            has_loss = not self._apply(number, sorted(inodes))
            self._send({"confirm": {event["host"]: event["ticket"] for event in batch}})
            waited_s += time.monotonic() - began
            if not self._is_tracked:
                return

    def _apply(self, number: int, inodes: Sequence[int]) -> bool:
        """Return whether every agent has answered."""
        order = {"round": number, "inodes": inodes, "is_tracked": self._is_tracked}
        self._send({"apply": order})
        silent, deadline = set(self._hosts), time.monotonic() + ANSWER_LIMIT_S
        has_loss = False
        while silent:
            try:
                event = self._events.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                return False
            has_loss |= self._note(event)
            if event.get("round") == number:
                silent.discard(event["host"])
        return not has_loss

    def _note(self, event: Event) -> bool:
        """Return whether it reports a loss."""
        if event["event"] == "change":
            self._waiting.append(event)
        return bool(event["event"] == "died")

    def _stop_tracking(self, cause: str) -> None:
        self._is_tracked = False
        notice(f"{cause}, so small files are read from the real folder from now on.")

    def _send(self, order: object) -> None:
        for group in self._groups:
            group.send(order)
