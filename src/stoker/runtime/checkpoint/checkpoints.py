"""`Checkpoints`, through which a training saves, resumes and learns that it must stop."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import errno
import operator
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import StokerError
from stoker.runtime.checkpoint import buffer, job, lookup, manifest, recovery, retry, trees
from stoker.runtime.checkpoint.backpressure import POLICIES, BackPressure
from stoker.runtime.checkpoint.lineage import Lineage
from stoker.runtime.checkpoint.lookup import Checkpoint
from stoker.runtime.checkpoint.manifest import CheckpointName
from stoker.runtime.checkpoint.ranks import Allgather, Ranks, alone
from stoker.runtime.checkpoint.shared import SharedTier
from stoker.runtime.checkpoint.stop_request import StopRequest
from stoker.runtime.checkpoint.supervisor import DrainerSupervisor


class Checkpoints:
    """Saves a training's checkpoints on `local`, and drains them to `shared` in the background.

    The folders default to $STOKER_LOCAL and $STOKER_CHECKPOINTS. With several ranks, each makes one
    with the same `allgather`, and calls `latest` and `should_stop` at the same points. Rank 0
    saves, or every rank if `sharded`.

    The newest `keep` checkpoints stay, beside the pinned ones. At most `backlog` wait to be
    drained. `save` then waits, or with `when_behind="skip"` drops the waiting ones except the
    oldest and the pinned. A failed drain is retried for `retry_s`. The next call then raises
    StokerError, and the local copy stays. If two jobs use one folder, neither removes what the
    other saves meanwhile.
    """

    def __init__(
        self,
        shared: str | os.PathLike[str] | None = None,
        local: str | os.PathLike[str] | None = None,
        *,
        keep: int | None = 5,
        when_behind: str = "wait",
        backlog: int = 2,
        retry_s: float = retry.RETRY_S,
        sharded: bool = False,
        allgather: Allgather | None = None,
    ) -> None:
        _check_options(keep, when_behind, backlog)
        if not (shared := shared or os.environ.get(job.SHARED_VARIABLE)):
            raise StokerError(f"checkpoints need a folder. Give one, or set {job.SHARED_VARIABLE}.")
        self._shared = SharedTier(Path(shared).expanduser().absolute())
        self._ranks = ranks = Ranks(allgather)
        self._shards = ranks.size if sharded else 1
        self._saves, self._pid = 0, os.getpid()
        self._is_closed = False
        self._queue: BackPressure | None = None
        self._lineage = Lineage()
        # What the script may have resumed. Its next save shows whether it did.
        self._offered: Checkpoint | None = None

        ranks.on_rank_zero(self._make_room)
        ranks.on_each_rank(
            lambda: recovery.recover(buffer.local_tier(local), self._shared, retry_s)
        )
        self._run, token, inherited = ranks.on_rank_zero(self._start_run)

        def start_drainer() -> None:
            if ranks.rank < self._shards:
                where = buffer.local_tier(local), self._shared.folder
                own, lock = buffer.create(*where, self._run, token, ranks.rank)
                drainer_options = {"keep": keep, "retry_s": retry_s, "inherited": inherited}
                drainer = DrainerSupervisor(
                    own, lock, {"shared": str(self._shared.folder), **drainer_options}
                )
                savers = ranks.allgather if sharded else alone
                self._queue = BackPressure(own, drainer, when_behind, backlog, savers)

        ranks.on_each_rank(start_drainer)
        self._stop = StopRequest(ranks)
        atexit.register(self._close_at_exit)

    @property
    def shared(self) -> Path:
        return self._shared.folder

    @property
    def saves_here(self) -> bool:
        return self._queue is not None

    @contextlib.contextmanager
    def save(self, step: int, *, pin: str | None = None) -> Iterator[Path]:
        """Give an empty local folder. Unless the block raises, it is then synced and queued.

        The newest checkpoint with each `pin`, such as "best", is kept however old it is.
        """
        if self._is_closed:
            raise StokerError("these checkpoints are closed. Save before close().")
        if not (queue := self._queue):
            raise StokerError("only rank 0 saves. Test .saves_here first, or pass sharded=True.")
        if not (pin is None or isinstance(pin, str)):
            raise StokerError(f'pin is {pin!r}. Give a label, such as "best".')
        started, self._saves = time.monotonic(), self._saves + 1
        name = CheckpointName(self._run, self._saves, _whole_step(step))
        if self._offered and self._offered.step <= name.step:
            self._lineage = self._offered.lineage
        self._offered = None
        queue.drainer.check()
        queue.make_room(name.step)
        folder = queue.buffer.files(name)
        try:
            folder.mkdir(parents=True)
            yield folder
            listed = manifest.sync_and_list(
                folder, self._ranks.rank, self._shards, [pin] if pin else []
            )
            trees.sync(queue.buffer.folder)
            listed = dataclasses.replace(
                listed, save_s=time.monotonic() - started, lineage=self._lineage.in_this_job()
            )
            listed.write(queue.buffer.manifest_path(name))
        except BaseException as error:
            queue.buffer.discard(name)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StokerError(
                    f"step {name.step} does not fit in {queue.buffer.folder.parent}: "
                    f"{error.strerror}. Give a larger local folder."
                ) from error
            raise
        queue.last_bytes = listed.size_bytes
        queue.pinned.update([name] if pin else [])
        queue.drainer.wake()

    def latest(self, *, pin: str | None = None) -> Checkpoint | None:
        """Return the newest whole checkpoint, or the newest with `pin`.

        It is the same on every rank. A run that asks for the newest, and then saves from that step
        on, has resumed it.
        """
        found = self._search(pin)
        if not (pin or self._saves):
            self._offered = found
        return found

    def begin_fit(self, fit: int) -> Checkpoint | None:
        """For the Keras callback: save for this `fit` from now on, and return its newest."""
        self._lineage, self._offered = Lineage(fit), self._search(None, fit)
        return self._offered

    def last_fit(self) -> int:
        """For the Keras callback: return the last `fit` that has a durable checkpoint."""

        def find() -> int:
            listed = filter(None, map(self._shared.describe, self._shared.names()))
            return max((found.lineage.fit for found in listed), default=0)

        return self._ranks.on_rank_zero(find)

    def durable_step(self) -> int | None:
        """Return this run's newest step that is whole on the shared tier."""
        names = [name for name in self._shared.names() if name.run == self._run]
        if not names:
            return None
        trees.sync(self._shared.folder)
        return names[-1].step

    def should_stop(self) -> bool:
        """Whether the job is about to end. Ask between steps; if so, save and leave the loop."""
        if self._queue:
            self._queue.drainer.check()
        return self._stop.is_due()

    def wait(self) -> None:
        """Return once all that this rank saved is on the shared tier."""
        if self._queue:
            self._queue.wait_while(self._queue.buffer.queued)

    def close(self) -> None:
        """Drain, then free the local tier. It happens at exit too."""
        if self._is_closed or os.getpid() != self._pid:
            return
        self._is_closed = True
        atexit.unregister(self._close_at_exit)
        self._stop.ignore_signals()
        try:
            self.wait()
        finally:
            if self._queue:
                self._queue.drainer.stop()
            if not self._ranks.rank:
                self._shared.end_run(self._run)
            self._stop.close()

    def __enter__(self) -> Checkpoints:  # noqa: PYI034 (Self needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _search(self, pin: str | None, fit: int | None = None) -> Checkpoint | None:
        if self._ranks.size > 1:
            # No rank can read another's local tier.
            self._ranks.on_each_rank(self.wait)
            self._ranks.on_rank_zero(self._shared.commit)
        own = [self._queue.buffer] if self._queue and self._ranks.size == 1 else []
        return lookup.search(self._shared, own, self._ranks, pin, fit)

    def _make_room(self) -> None:
        """Killed copies may have filled the quota, so that not even a run could be claimed."""
        with contextlib.suppress(OSError):
            self._shared.clear_killed_copies()

    def _start_run(self) -> tuple[int, str, list[CheckpointName]]:
        try:
            run, token = self._shared.claim_run()
            self._shared.commit()
        except OSError as error:
            raise StokerError(
                f"cannot keep checkpoints in {self._shared.folder}: {trees.cause(error)}. "
                "Make room there, make it writable, or give another folder."
            ) from error
        return run, token, manifest.names_in(self._shared.incoming) + self._shared.names()

    def _close_at_exit(self) -> None:
        try:
            self.close()
        except StokerError as error:
            job.log(str(error))
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            # Nothing else can change the status this late.
            os._exit(1)


def _check_options(keep: int | None, when_behind: str, backlog: int) -> None:
    if not (keep is None or (isinstance(keep, int) and keep >= 1)):
        raise StokerError(f"keep is {keep!r}. Give 1 or more, or None to keep all.")
    if when_behind not in POLICIES:
        raise StokerError(f'when_behind is {when_behind!r}. Give "wait" or "skip".')
    least = 2 if when_behind == "skip" else 1
    if not isinstance(backlog, int) or backlog < least:
        raise StokerError(f"backlog is {backlog!r}. To {when_behind}, give {least} or more.")


def _whole_step(step: int) -> int:
    with contextlib.suppress(TypeError):
        if 0 <= operator.index(step) < 10**18:
            return operator.index(step)
    raise StokerError(f"the step is {step!r}. Give a whole number, 0 or more.")
