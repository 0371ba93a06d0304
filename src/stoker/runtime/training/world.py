"""Joins the ranks of an emulated job through MPI."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from stoker.errors import StokerError, report_failure
from stoker.runtime.training import ranks


class World:
    """Runs MPI's collectives by polling, since blocking ones spin and take the readers' cores."""

    def __init__(self, poll_s: float) -> None:
        self.ranks = MPI.COMM_WORLD
        self.poll_s = poll_s

    def allreduce(self, values: Any) -> Any:
        totals = np.empty_like(values)
        self._wait(self.ranks.Iallreduce(values, totals))
        return totals

    def count(self, own: int) -> int:
        return int(self.allreduce(np.array([own], np.int64))[0])

    def broadcast(self, content: bytes) -> bytes:
        """Give every rank the first rank's bytes. The others pass none."""
        buffer = bytearray(content.ljust(self.count(len(content))))
        self._wait(self.ranks.Ibcast(buffer))
        return bytes(buffer)

    def _wait(self, request: Any) -> None:
        while not request.Test():
            time.sleep(self.poll_s)


@contextlib.contextmanager
def joined(poll_s: float) -> Iterator[World]:
    """Yield the job's ranks once all have joined. A failure ends this one, with its cause."""
    try:
        world = World(poll_s)
        ranks.check_world(world.count(1))
        yield world
    except (StokerError, OSError) as error:
        report_failure(str(error))
        # MPI's own exit would wait for the other ranks.
        os._exit(1)
