"""Orders the changes of all of a job's nodes in its buffered folders. It runs in `stoker run`."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence

from stoker.cluster.supervisor import Child
from stoker.errors import StokerError
from stoker.quantities import counted, format_size
from stoker.runtime.checkpoint import job
from stoker.store.buffer.drain import Drain
from stoker.store.buffer.files import LONGEST_HIDDEN_S
from stoker.store.buffer.nodes import Fields, NodeError
from stoker.store.buffer.server import Server
from stoker.store.buffer.state import State, Wait

WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
TICK_S = 0.25
SWEEP_EVERY_S = 20
CONNECT_LIMIT_S = 10
# The job is between two saves once it has changed nothing for this long.
QUIET_S = 2
# After the command, for processes that are still on their way out.
LAST_CLOSE_S = 2


class Coordinator:
    def __init__(self, roots: Sequence[str], agent_address: str) -> None:
        self._state, self._token = State(roots), os.urandom(16)
        self._news = threading.Event()
        self._server = Server(_own_address(agent_address), self._token, self._state, self._news.set)
        self._drain = Drain(self._state)
        self._posted: set[str] = set()
        self._child: Child | None = None
        # Until the command has started, Slurm's warning would end this process.
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: self._warn())
        for work in (self._server.serve_forever, self._drain.run, self._watch, self._sweep):
            threading.Thread(target=work, daemon=True).start()

    @property
    def address(self) -> str:
        host, port = map(str, self._server.server_address[:2])
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    @property
    def invitation(self) -> Fields:
        """For the agents."""
        return {"address": self.address, "token": list(self._token)}

    def has_agents(self, count: int) -> bool:
        with self._state.turn:
            return self._state.turn.wait_for(
                lambda: len(self._state.nodes) >= count, CONNECT_LIMIT_S
            )

    def supervise(self, child: Child) -> None:
        """Hear Slurm's signals before the command does, and end it if the order cannot go on."""
        self._child = child
        child.forward_signals(lambda number: self._warn() if number in WARNINGS else None)

    def _warn(self) -> None:
        """The job is ending, so from now on a save is durable before it returns."""
        self._state.warned_at = self._state.warned_at or time.monotonic()

    def finish(self) -> None:
        """Return when everything is drained."""
        state, deadline = self._state, time.monotonic() + LAST_CLOSE_S
        with state.turn:
            state.poll(time.monotonic())
            state.turn.wait_for(lambda: not state.tree.open_files, deadline - time.monotonic())
            for file in [] if state.failure else list(state.tree.open_files.values()):
                job.log(f"warning: {file.path} is still open. What is written from now on is lost.")
                state.close(file)
            state.turn.wait_for(lambda: state.is_drained or self._drain.is_stuck)
            self._tell_job()
            self._drain.announce(is_last=True)
            for node in state.nodes.values():
                with contextlib.suppress(NodeError):
                    node.ask("finish")
            state.remove_drafts()
            failure, state.failure = state.failure, state.failure or "the run has ended"
        self._server.socket.close()
        if failure:
            job.post_event(job.FAILED)
            raise StokerError(self._describe(failure))
        if self._drain.files:
            size = format_size(state.pace.drained_bytes)
            job.log(f"drained {counted(self._drain.files, 'file')} ({size}) from the buffer.")
        elif self._server.has_changes:
            job.log("no file was buffered. Those that were written went straight to the folder.")
        else:
            root = state.tree.roots[0]
            job.log(f"the job wrote nothing in {root}. If it should have, check --buffer.")

    def _describe(self, cause: str) -> str:
        nodes = dict.fromkeys(file.node for file in self._state.tree.files.values())
        places = [f"{node.host}:{node.folder}" for node in nodes]
        more = f" and on {counted(len(places) - 3, 'other node')}" if len(places) > 3 else ""
        where = f" Undrained files are in {', '.join(places[:3])}{more}." if places else ""
        return (
            f"{cause}. Nothing that the job did after that has reached the shared folder, so it "
            f"can resume from what is there.{where}"
        )

    def _watch(self) -> None:
        """Notice the closes that no process reports, lost nodes, and logs."""
        state = self._state
        while True:
            self._news.wait(TICK_S)
            self._news.clear()
            events = job.events()
            with state.turn:
                if state.failure:
                    break
                state.poll(time.monotonic())
                for node in {file.node for file in state.tree.files.values() if not file.is_open}:
                    state.refresh(node)
                self._copy_logs()
                if state.is_drained and not state.tree.unexposed:
                    state.remove_drafts()
                self._drain.announce()
                self._tell_job(events)
        if self._child:
            self._child.process.terminate()

    def _copy_logs(self) -> None:
        for file in list(self._state.tree.open_files.values()):
            if file.size and (file.is_log or file.age_s > LONGEST_HIDDEN_S):
                with contextlib.suppress(Wait):
                    self._state.expose(file)
            is_due = file.copied_at < file.changed_at and time.monotonic() > file.next_copy_at
            if file.is_exposed and is_due:
                self._state.start_copy(file)

    def _tell_job(self, events: Sequence[str] = ()) -> None:
        """For `stoker_resumable`."""
        state = self._state
        if job.STOP in events:
            self._warn()
        is_saving = any(not file.is_log for file in state.tree.open_files.values())
        is_quiet = not is_saving and time.monotonic() - self._server.changed_at > QUIET_S
        facts = {
            job.DURABLE: state.has_progress,
            job.WRITING_THROUGH: job.STOP in events,
            job.PAUSED: job.PAUSE_WANTED in events and is_quiet,
        }
        for event in {event for event, holds in facts.items() if holds} - self._posted:
            job.post_event(event)
            self._posted.add(event)

    def _sweep(self) -> None:
        while True:
            for drafts in self._state.drafts.values():
                drafts.sweep()
            time.sleep(SWEEP_EVERY_S)


def _own_address(peer: str) -> str:
    """Return this host's address on the way to `peer`. Nothing is sent."""
    host = peer.rpartition(":")[0].strip("[]")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as it:
        it.connect((host, 1))
        return str(it.getsockname()[0])
