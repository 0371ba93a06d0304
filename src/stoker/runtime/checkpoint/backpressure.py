"""Holds the training back, or drops queued checkpoints, when the drain falls behind."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from stoker.runtime.checkpoint import job, retention
from stoker.runtime.checkpoint.buffer import Buffer
from stoker.runtime.checkpoint.manifest import CheckpointName
from stoker.runtime.checkpoint.ranks import Allgather
from stoker.runtime.checkpoint.supervisor import DrainerSupervisor

POLICIES = ("wait", "skip")
_POLL_S = 0.01
# A save cannot wait once it has begun, and may be larger than the last, as with an optimizer's state.
_HEADROOM = 3


@dataclass
class BackPressure:
    """Keeps one rank's queue of checkpoints within its backlog and the local space."""

    buffer: Buffer
    drainer: DrainerSupervisor
    policy: str
    backlog: int
    # Over the ranks that save.
    allgather: Allgather
    last_bytes: int = 0
    pinned: set[CheckpointName] = field(default_factory=set)

    def make_room(self, step: int) -> None:
        self._drop_drained()
        if self.policy == "skip":
            self._skip()
        if self.buffer.queued() and (reason := self._reason_to_wait()):
            job.log(f"step {step} waits for the drain: {reason}.")
            self.wait_while(self._is_blocked)

    def wait_while(self, condition: Callable[[], object]) -> None:
        self.drainer.check()
        while condition():
            time.sleep(_POLL_S)
            self.drainer.check()

    def _skip(self) -> None:
        states = self.allgather((self.buffer.queued(), self._reason_to_wait()))
        if reason := next((reason for _, reason in states if reason), ""):
            for name in retention.skippable([queue for queue, _ in states], self.pinned):
                if name in self.buffer.queued():
                    self.buffer.discard(name)
                    job.log(f"skipped step {name.step}: {reason}.")

    def _is_blocked(self) -> bool:
        is_draining = bool(self.buffer.queued())
        self._drop_drained()
        return is_draining and bool(self._reason_to_wait())

    def _reason_to_wait(self) -> str:
        if self._lacks_space():
            return f"{self.buffer.folder.parent} has no room for another checkpoint"
        if len(self.buffer.queued()) >= self.backlog:
            return "the shared tier is slower than the checkpoints come"
        return ""

    def _lacks_space(self) -> bool:
        return shutil.disk_usage(self.buffer.folder).free < self.last_bytes * _HEADROOM

    def _drop_drained(self) -> None:
        for name in self.buffer.drained():
            self.buffer.discard(name)
