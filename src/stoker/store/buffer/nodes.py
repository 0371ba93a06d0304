"""The connection to one node's agent. native/node/src/outbox is the other end."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

Fields = dict[str, Any]

# For any order but a copy.
ANSWER_LIMIT_S = 25
COPIES_AT_ONCE = 4


class NodeError(Exception):
    """An agent could not carry out an order. The text is the cause."""


class Node:
    def __init__(self, connection: socket.socket, hello: Fields) -> None:
        self.host: str = hello["host"]
        self.folder = os.fsdecode(bytes(hello["folder"]))
        # What the job may still write there, as of the last poll.
        self.room_bytes: int = hello["room_bytes"]
        self.is_lost = False
        self.copiers = ThreadPoolExecutor(COPIES_AT_ONCE)
        self._connection, self._lock = connection, threading.Lock()
        self._answers: dict[int, Future[Fields]] = {}
        self._tickets = itertools.count()

    def listen(self, on_news: Callable[[], None]) -> None:
        """Run until the agent is gone. `on_news` hears of that, and of each file that is closed."""
        with contextlib.suppress(OSError, ValueError), self._connection.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if "ticket" in message:
                    self._answers.pop(message["ticket"]).set_result(message)
                else:
                    on_news()
        with self._lock:
            self.is_lost = True
            for answer in self._answers.values():
                answer.set_result(self._loss())
        on_news()

    def send(self, order: str, **fields: object) -> Future[Fields]:
        answer: Future[Fields] = Future()
        with self._lock:
            if self.is_lost:
                answer.set_result(self._loss())
                return answer
            self._answers[ticket := next(self._tickets)] = answer
            line = json.dumps({"ticket": ticket, "order": order, **fields}) + "\n"
            with contextlib.suppress(OSError):
                self._connection.sendall(line.encode())
        return answer

    def result(self, answer: Future[Fields], limit_s: float | None = ANSWER_LIMIT_S) -> Fields:
        try:
            fields = answer.result(limit_s)
        except TimeoutError:
            self.disconnect()
            fields = answer.result()
        if "error" in fields:
            raise NodeError(fields["error"])
        return fields

    def ask(self, order: str, **fields: object) -> Fields:
        return self.result(self.send(order, **fields))

    def disconnect(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _loss(self) -> Fields:
        return {"error": f"the agent on {self.host} died or hung"}
