"""Runs a training for the shell helper `stoker_resumable`, and requeues it if time runs out."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.cluster.slurm import allocation, steps, submission
from stoker.errors import StokerError
from stoker.resume.drain import placement
from stoker.resume.drain.ledger import RESERVED_PREFIX
from stoker.resume.requeue import controller, decision, warning
from stoker.runtime.checkpoint import job, trees

_POLL_S = 0.1
# Slurm's SIGKILL usually follows its SIGTERM by 30 s, and a requeue must come before it.
_SIGTERM_GRACE_S = 22
_ASSUMED_LEAD_S = 60
_BUFFER_ANSWERS_S = 10


@dataclass(frozen=True)
class Request:
    argv: Sequence[str]
    shared: Path
    # The script knows nothing of Stoker, and `argv` buffers the folder.
    is_unchanged: bool
    lead_s: float | None
    max_requeues: int


class Resumable:
    def __init__(self, request: Request) -> None:
        self.request, self.job_allocation = request, allocation.current()
        self.signalled_at: dict[int, float] = {}

    def run(self) -> int:
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda n, _: self.signalled_at.setdefault(n, time.monotonic()))
        # The name keeps it out of a restore. A run that was killed has left its own behind.
        prefix = f"{RESERVED_PREFIX}-job-{os.environ.get('SLURM_JOB_ID', '')}-"
        restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
        for left in self.request.shared.glob(f"{prefix}*-*"):
            if not left.name.startswith(f"{prefix}{restarts}-"):
                shutil.rmtree(left, ignore_errors=True)
        folder = self.request.shared / f"{prefix}{restarts}-{os.urandom(4).hex()}"
        trees.make_folder(folder)
        submission.set_for_run(
            {
                job.FOLDER_VARIABLE: str(folder),
                job.SHARED_VARIABLE: str(self.request.shared),
                job.LEAD_VARIABLE: str(self.request.lead_s or ""),
            }
        )
        try:
            if self.request.is_unchanged:
                placement.prepare_for_script(self.request.shared)
            status = self._supervise(subprocess.Popen(self.request.argv))
            events = job.events()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        is_signalled = bool(self.signalled_at) and status != 0
        run = decision.RunOutcome(
            was_interrupted=job.STOPPED in events or is_signalled,
            made_checkpoint=job.DURABLE in events,
            drain_failed=job.FAILED in events,
            restarts=int(restarts),
        )
        if self.job_allocation and (status or run.was_interrupted):
            self._consider_requeue(run)
        if run.drain_failed:
            return 1
        return job.STOPPED_EARLY if run.was_interrupted else status

    def _supervise(self, child: subprocess.Popen[bytes]) -> int:
        stop_requested = False
        while (status := child.poll()) is None:
            if not stop_requested and self.signalled_at:
                stop_requested = True
                self._request_stop(child)
            terminated_at = self.signalled_at.get(signal.SIGTERM, time.monotonic())
            if time.monotonic() - terminated_at > _SIGTERM_GRACE_S and self._is_out_of_time():
                return 128 + signal.SIGTERM
            time.sleep(_POLL_S)
        return status if status >= 0 else 128 - status

    def _is_out_of_time(self) -> bool:
        """Asked once. Any other ending needs no requeue from here, so the ranks get all the time."""
        self.signalled_at[signal.SIGTERM] = float("inf")
        with contextlib.suppress(StokerError):
            return (
                bool(self.job_allocation)
                and controller.state(os.environ["SLURM_JOB_ID"]).reason == "TimeLimit"
            )
        return False

    def _request_stop(self, child: subprocess.Popen[bytes]) -> None:
        job.post_event(job.STOP)
        if not self.request.is_unchanged:
            return
        lead_s = self.request.lead_s or _ASSUMED_LEAD_S
        if list(self.signalled_at) == [signal.SIGUSR1]:
            self._wait(child, _BUFFER_ANSWERS_S, job.WRITING_THROUGH)
            if warning.warn_ranks(self.job_allocation):
                job.log("the script handles Slurm's warning, and has been given it.")
                job.post_event(job.STOPPED)
                self._wait(child, lead_s / 2)
        job.post_event(job.PAUSE_WANTED)
        self._wait(child, lead_s / 4, job.PAUSED)
        if child.poll() is None:
            job.log("ending the script, to drain what it has saved.")
            job.post_event(job.STOPPED)
            steps.terminate(child.pid)

    def _wait(self, child: subprocess.Popen[bytes], limit_s: float, event: str = "") -> None:
        """For the event, or the end of the script. After SIGTERM there is no time to wait."""
        deadline = time.monotonic() + limit_s
        while child.poll() is None and signal.SIGTERM not in self.signalled_at:
            if time.monotonic() > deadline or (event and event in job.events()):
                return
            time.sleep(_POLL_S)

    def _consider_requeue(self, run: decision.RunOutcome) -> None:
        state = controller.state(os.environ["SLURM_JOB_ID"])
        result = decision.decide(state, run, self.request.lead_s, self.request.max_requeues)
        if result.requeue:
            count = f"{run.restarts + 1} of at most {self.request.max_requeues}"
            job.log(f"requeueing the job after {result.reason} ({count}).")
            controller.requeue(_job_name())
        else:
            job.log(f"not requeueing: {result.reason}.")


def _job_name() -> str:
    """The plain id of an array's last task would name the whole array."""
    env = os.environ
    if "SLURM_ARRAY_TASK_ID" in env:
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    return env["SLURM_JOB_ID"]
