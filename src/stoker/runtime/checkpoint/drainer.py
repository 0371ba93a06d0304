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
from stoker.runtime.checkpoint import job, lease, retry, trees
from stoker.runtime.checkpoint.buffer import Buffer
from stoker.runtime.checkpoint.lineage import Lineage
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

    def serve(self) -> None:
        with self.buffer.draining(), contextlib.ExitStack() as alive:
            if self.buffer.rank == 0:
                # If the shared tier refuses this, the first drain says why.
                with contextlib.suppress(OSError):
                    alive.enter_context(lease.held(self.shared.runs, str(self.buffer.claim[0])))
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
            self.shared.clear_leftovers(self.inherited)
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
            self.prune(name, listed.lineage)
        for older in self.buffer.drained():
            self.buffer.discard(older)
        with contextlib.suppress(FileNotFoundError):
            self.buffer.mark_drained(name)

    def prune(self, fresh: CheckpointName, lineage: Lineage) -> None:
        if not self.has_warned_of_other_job and (other := self.saved_by_other_job(fresh, lineage)):
            self.has_warned_of_other_job = True
            job.log(
                f"warning: another job has saved {other}. A new job resumes the one that started "
                "last. Give each job a folder of its own."
            )
        try:
            self.shared.prune(fresh, lineage, self.keep)
        except OSError as error:
            job.log(f"warning: cannot remove old checkpoints: {trees.cause(error)}.")

    def saved_by_other_job(self, fresh: CheckpointName, lineage: Lineage) -> Path | None:
        for name in reversed(self.shared.names()):
            is_new = name.run != fresh.run and name not in self.inherited
            if (
                is_new
                and (found := self.shared.describe(name))
                and found.lineage.fit == lineage.fit
            ):
                return self.shared.path(name)
        return None


def main() -> None:
    drainer = Drainer(**json.loads(Path(sys.argv[1]).read_bytes()))
    try:
        drainer.serve()
    except StokerError as error:
        job.post_event(job.FAILED)
        job.log(str(error))
        drainer.buffer.failure.write_bytes(os.fsencode(str(error)))
        sys.exit(1)
