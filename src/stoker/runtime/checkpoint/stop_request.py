"""Turns the end of a job into a step at which every rank stops."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from types import FrameType

from stoker.runtime.checkpoint import job
from stoker.runtime.checkpoint.ranks import Ranks

# A vote is a collective, so quick steps share one.
_VOTE_EVERY_S = 0.5
_MAX_STEPS_PER_VOTE = 32


class StopRequest:
    """Lets the ranks vote on whether a signal or the batch script has asked them to stop."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._is_signalled: bool = False
        self._is_polled = self._is_agreed = False
        self._steps_per_vote = self._steps_left = 1
        self._voted_at = self._checked_at = time.monotonic()
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGUSR1, signal.SIGTERM) if is_main else ()
        self._previous_handlers = {
            int(number): signal.signal(number, self._on_signal) for number in numbers
        }
        # The signal may have come between two fits, when only the earlier one's request heard it.
        earlier = getattr(self._previous_handlers.get(signal.SIGTERM), "__self__", None)
        if isinstance(earlier, StopRequest):
            self._is_signalled |= earlier._is_signalled
        # A pool of workers relies on SIGTERM to end them.
        os.register_at_fork(after_in_child=lambda: self._restore(signal.SIGTERM))

    def is_due(self) -> bool:
        self._is_polled = True
        self._steps_left -= 1
        if self._is_agreed or self._steps_left:
            return self._is_agreed
        now = time.monotonic()
        step_s = max(now - self._voted_at, 1e-9) / self._steps_per_vote
        proposal = min(int(_VOTE_EVERY_S / step_s), 2 * self._steps_per_vote, _MAX_STEPS_PER_VOTE)
        votes = self._ranks.allgather((self._is_signalled or self._has_stop_event(now), proposal))
        self._voted_at = now
        agreed = max(1, min(steps for _, steps in votes)) if self._ranks.size > 1 else 1
        self._steps_per_vote = self._steps_left = agreed
        self._is_agreed = any(wants_to_stop for wants_to_stop, _ in votes)
        if self._is_agreed and not self._ranks.rank:
            job.post_event(job.STOPPED)
            job.log("the job is ending, so the training stops at this step.")
        return self._is_agreed

    def close(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in list(self._previous_handlers):
                self._restore(number)

    def _has_stop_event(self, now: float) -> bool:
        if self._ranks.rank or now - self._checked_at < _VOTE_EVERY_S:
            return False
        self._checked_at = now
        return job.STOP in job.events()

    def ignore_signals(self) -> None:
        """Keep SIGTERM from cutting the last drain short."""
        self._is_polled = True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._is_signalled = True
        if callable(previous := self._previous_handlers.get(number)):
            previous(number, frame)
        elif number == signal.SIGTERM and not self._is_polled:
            # Nobody asks for the flag. An ordinary exit still drains the queue.
            sys.exit(128 + number)

    def _restore(self, number: int) -> None:
        if number in self._previous_handlers and signal.getsignal(number) == self._on_signal:
            signal.signal(number, self._previous_handlers.pop(number) or signal.SIG_DFL)
