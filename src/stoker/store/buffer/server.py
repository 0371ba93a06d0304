"""Takes the calls of the job's processes one at a time, and the connections of its agents."""

from __future__ import annotations

import contextlib
import errno
import hmac
import json
import os
import socket
import socketserver
import struct
import time
from collections.abc import Callable

from stoker.store.buffer import naming, reading, writing
from stoker.store.buffer.calls import PASS, Answered, straight
from stoker.store.buffer.nodes import Node
from stoker.store.buffer.protocol import Action, Call, Reply
from stoker.store.buffer.state import State, Wait
from stoker.store.buffer.tree import Leaves

Handler = Callable[[State, Call], Reply]

LOOKS: dict[str, Handler] = {
    "look": reading.look,
    "read": reading.open_to_read,
    "list": reading.list_folder,
    "realpath": reading.canonical_path,
    "settle": reading.settle,
}
CHANGES: dict[str, Handler] = {
    "write": writing.open_to_write,
    "truncate": writing.truncate,
    "closed": writing.closed,
    "room": writing.make_room,
    "spill": writing.spill,
    "rename": naming.rename,
    "link": naming.link,
    "straight": straight,
    "chmod": naming.set_mode_or_times,
    "alter": naming.alter,
    **dict.fromkeys(["mkdir", "make"], naming.make),
    **dict.fromkeys(["unlink", "rmdir", "remove"], naming.remove),
}
# The token, and the length of what follows.
_HEAD = struct.Struct("<16sI")
_MOST_BYTES = 1 << 16
# For a process to ask, and to act on its reply. One that is stopped holds the others up this long.
_PATIENCE_S = 30


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, host: str, token: bytes, state: State, on_news: Callable[[], None]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), socketserver.BaseRequestHandler)
        self._token, self._state, self._on_news = token, state, on_news
        self._barriers = 0
        self.changed_at, self.has_changes = 0.0, False

    def finish_request(self, request: object, _: object) -> None:
        assert isinstance(request, socket.socket)
        with contextlib.suppress(OSError, struct.error):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request.settimeout(_PATIENCE_S)
            with request.makefile("rb") as reader:
                token, length = _HEAD.unpack(reader.read(_HEAD.size))
                if not hmac.compare_digest(token, self._token) or length > _MOST_BYTES:
                    return
                body = reader.read(length)
            if body.startswith(b"{"):
                self._serve_agent(request, body)
            else:
                self._serve_call(request, Call.parse(body))

    def _serve_agent(self, connection: socket.socket, hello: bytes) -> None:
        connection.settimeout(None)
        node = Node(connection, json.loads(hello))
        with self._state.turn:
            self._state.nodes[node.host] = node
            self._state.turn.notify_all()
        node.listen(self._on_news)

    def _serve_call(self, connection: socket.socket, call: Call) -> None:
        with self._state.turn:
            reply = self._answer(call)
            node = self._state.nodes.get(call.host)
            paths = [reply.path] if reply.action == Action.USE else []
            self._state.stale_names.refresh(node, paths, always=reply.action == Action.AGAIN)
            if reply.then:
                with contextlib.suppress(OSError):
                    connection.sendall(reply.encode())
                    connection.recv(1)
                reply.then()
                return
        connection.sendall(reply.encode())
        # The library resets the connection, so that neither end keeps its port.
        connection.recv(1)

    def _answer(self, call: Call) -> Reply:
        state, changes = self._state, call.verb in CHANGES
        uses_folder = call.verb in ("list", "settle") or any(it and it.inode for it in call.places)
        if (node := state.nodes.get(call.host)) and uses_folder:
            state.stale_names.nodes_in_folders.add(node)
        # A listing must leave the drafts out.
        if not changes and call.verb != "list" and _is_idle(state):
            return PASS
        if changes and call.verb != "room":
            state.turn.wait_for(lambda: not self._barriers)
        while not (changes and state.failure):
            try:
                if changes:
                    self.changed_at = time.monotonic() if _is_saving(call) else self.changed_at
                    state.poll(call.arrived_at, call.host)
                reply = (CHANGES | LOOKS)[call.verb](state, call)
            except Wait as wait:
                if not self._wait(wait):
                    break
            except Answered as answered:
                return answered.reply
            except Leaves as way_out:
                return Reply(Action.USE, way_out.path)
            except OSError as error:
                return Reply(error=error.errno or errno.EIO)
            else:
                self.has_changes |= changes
                is_queued = changes and reply.action == Action.DONE and not reply.data
                if not is_queued or self._finish_change():
                    return reply
        return Reply(error=errno.EIO)

    def _finish_change(self) -> bool:
        state, number = self._state, self._state.tree.backlog.last_number
        return self._wait(Wait(lambda: not state.warned_at or state.durable_number >= number))

    def _wait(self, wait: Wait) -> bool:
        """Return False if the run has failed."""
        state = self._state
        self._barriers += wait.is_barrier
        state.turn.wait_for(lambda: wait.is_over() or state.failure)
        self._barriers -= wait.is_barrier
        if wait.is_barrier:
            state.turn.notify_all()
        return not state.failure


def _is_idle(state: State) -> bool:
    return state.is_drained and not state.tree.files and not state.stale_names


def _is_saving(call: Call) -> bool:
    """A line for a log is no part of a save."""
    return call.verb != "room" and not (call.verb == "write" and call.number & os.O_APPEND)
