"""Keeps the backlog short enough to drain between Slurm's warning and the end of the job."""

import os

from stoker.runtime.checkpoint import job

# With no warning signal there is only the time from SIGTERM to SIGKILL.
DEFAULT_LEAD_S = 30
# The other half is for the job's last save.
SHARE_OF_LEAD = 0.5
# Less than this says more about latency than about bandwidth.
LEAST_BYTES = 64 << 20


class Pace:
    def __init__(self) -> None:
        self._lead_s = float(os.environ.get(job.LEAD_VARIABLE) or DEFAULT_LEAD_S)
        self.drained_bytes = 0
        # The time during which there was a backlog.
        self.busy_s = 0.0

    def is_behind(self, waiting_bytes: int) -> bool:
        if min(waiting_bytes, self.drained_bytes) < LEAST_BYTES:
            return False
        return waiting_bytes * self.busy_s / self.drained_bytes > SHARE_OF_LEAD * self._lead_s
