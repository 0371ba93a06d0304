"""The process that copies one rank's queue to the shared tier.

A byte on stdin means that there is work. At its end the training is dead, and the drainer finishes
the queue alone. All of its state is in files, so it may be killed and started again at any time.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime.checkpoint import job, retry, trees
from stoker.runtime.checkpoint.buffer import Buffer
from stoker.runtime.checkpoint.manifest import CheckpointName, DamagedCheckpoint
from stoker.runtime.checkpoint.shared import SharedTier


class Drainer:
    def __init__(
        self, buffer: str, shared: str, keep: int | None, retry_s: float, inherited: list[list[int]]
    ) -> None:
        self.buffer, self.shared = Buffer(Path(buffer)), SharedTier(Path(shared))
        self.keep, self.retry_s = keep, retry_s
        self.inherited = {CheckpointName(*fields) for fields in inherited}
        self.has_warned_of_lead = self.has_warned_of_other_job = False
        self.has_cleared_leftovers = False

    def serve(self) -> None:
        with self.buffer.draining():
            self.empty_queue()
            while os.read(0, 4096):
                self.empty_queue()
            self.empty_queue()
            self.buffer.remove()

    def empty_queue(self) -> None:
        while queued := self.buffer.queued():
            files = self.buffer.files(queued[0])
            retry.drain(lambda: self.drain(queued[0]), files, self.shared.folder, self.retry_s)

    def drain(self, name: CheckpointName) -> None:
        try:
            queued_at = self.buffer.manifest_path(name).stat().st_mtime
            listed = self.buffer.checksummed(name)
            if not self.has_cleared_leftovers:
                self.shared.clear_leftovers(self.inherited)
                self.has_cleared_leftovers = True
            self.shared.receive(name, self.buffer.files(name), listed)
        except (OSError, DamagedCheckpoint) as error:
            if name not in self.buffer.queued():
                return  # The training has skipped it.
            if isinstance(error, DamagedCheckpoint):
                raise StokerError(
                    f"step {name.step} cannot be drained: {error}. Finish writing, and close every "
                    "file, before save() ends."
                ) from error
            raise
        self.shared.commit()
        if name in self.shared.names():
            took_s = listed.save_s + time.time() - queued_at
            job.post_event(job.DURABLE)
            job.log(f"step {name.step} is durable in {self.shared.path(name)}.")
            self.has_warned_of_lead = self.has_warned_of_lead or job.warn_if_over_lead(took_s)
            self.prune(name)
        for older in self.buffer.drained():
            self.buffer.discard(older)
        with contextlib.suppress(FileNotFoundError):
            self.buffer.mark_drained(name)

    def prune(self, fresh: CheckpointName) -> None:
        other_jobs = [
            n for n in self.shared.names() if n.run != fresh.run and n not in self.inherited
        ]
        if other_jobs and not self.has_warned_of_other_job:
            self.has_warned_of_other_job = True
            job.log(
                f"warning: another job has saved {self.shared.path(other_jobs[-1])}. A restart resumes "
                "the job that started last. Give each job a folder of its own."
            )
        try:
            self.shared.prune(fresh, self.keep, self.inherited)
        except OSError as error:
            job.log(f"warning: cannot remove old checkpoints: {trees.cause(error)}.")


def main() -> None:
    drainer = Drainer(**json.loads(Path(sys.argv[1]).read_bytes()))
    try:
        drainer.serve()
    except StokerError as error:
        job.post_event(job.FAILED)
        job.log(str(error))
        drainer.buffer.failure.write_bytes(os.fsencode(str(error)))
        sys.exit(1)
