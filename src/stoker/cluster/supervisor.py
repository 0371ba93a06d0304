"""The one supervisor of child processes: it waits for them, passes signals on, and stops them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, Self

GRACE_S = 10

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = _FROM_KEYBOARD | {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


class Child:
    """A running program. As a context manager, it does not outlive its block."""

    def __init__(
        self, argv: Sequence[object], environment: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self.process = subprocess.Popen(list(map(str, argv)), env=environment, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self) -> int:
        """Return the exit status as a shell gives it, which is 128 + N after signal N."""
        status = self.process.wait()
        return status if status >= 0 else 128 - status

    def poll(self, timeout_s: float = 0) -> int | None:
        """Return the exit status, or None if the program still runs after `timeout_s`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
            return self.wait()
        return None

    def forward_signals(self, before: Callable[[int], None] = lambda _: None) -> None:
        """Send this process's signals to the program from now on, in place of acting on them."""

        def forward(number: int, _: FrameType | None) -> None:
            before(number)
            if number not in _FROM_KEYBOARD or not _is_in_foreground():
                self.process.send_signal(number)

        for number in _FORWARDED:
            signal.signal(number, forward)

    def stop(self) -> None:
        """End the program and all that it started: by SIGTERM, and after GRACE_S by SIGKILL."""
        if self.process.poll() is not None:
            return
        # `stoker run` never comes here, and is installed without this package.
        import psutil

        family = []
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            family = [parent, *parent.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                # srun's own child is a guard, which cancels the step if srun dies.
                is_guard = process.name() == psutil.Process(process.ppid()).name() == "srun"
                if not is_guard:
                    process.terminate()
        for process in psutil.wait_procs(family, timeout=GRACE_S)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def unwind_on_signals() -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that children stop and test files are removed."""

    def unwind(number: int, _: FrameType | None) -> None:
        signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, unwind)


def _is_in_foreground() -> bool:
    """If so, the terminal has signalled the program itself."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
