"""Runs darshan-util in other processes, since it aborts on some malformed logs."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import click

from stoker.analysis.darshan.validation import DamagedLog

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crash(DamagedLog):
    def __init__(self, cause: str = "darshan-util crashed on it or ran out of memory") -> None:
        super().__init__(cause)


def each(
    function: Callable[[Item], Result], items: Sequence[Item], label: str, processes: int = 1
) -> Generator[tuple[Item, Result | Exception], None, None]:
    """Yield each item with its result or its error, as they finish, under a progress bar.

    A process that dies costs only the item that it had, whose error is a `Crash`.
    """
    waiting = list(reversed(range(len(items))))
    busy: dict[Any, tuple[int, multiprocessing.process.BaseProcess]] = {}
    is_hidden = not (items and sys.stderr.isatty())
    bar: Any = click.progressbar(
        length=len(items), label=label, show_pos=True, hidden=is_hidden, file=sys.stderr
    )
    try:
        with bar:
            while waiting or busy:
                while waiting and len(busy) < processes:
                    pipe, theirs = multiprocessing.Pipe()
                    reader = multiprocessing.get_context("fork").Process(
                        target=_serve, args=(function, items, waiting[-1], theirs), daemon=True
                    )
                    reader.start()
                    theirs.close()
                    busy[pipe] = waiting.pop(), reader
                pipe = wait(list(busy))[0]  # type: ignore[assignment]
                number, process = busy.pop(pipe)
                outcome: Result | Exception = Crash()
                try:
                    outcome = pipe.recv()
                    # darshan-util's state is unknown after a failure, so that process is replaced.
                    if waiting and not isinstance(outcome, Exception):
                        pipe.send(waiting[-1])
                        busy[pipe] = waiting.pop(), process
                except (EOFError, OSError):
                    pass
                if pipe not in busy:
                    _end(pipe, process)
                bar.update(1)
                yield items[number], outcome
    finally:
        for pipe, (_, process) in busy.items():
            _end(pipe, process)


def _end(pipe: Connection, process: multiprocessing.process.BaseProcess) -> None:
    process.kill()
    process.join()
    pipe.close()


def _serve(
    function: Callable[[Item], object], items: Sequence[Item], number: int, pipe: Connection
) -> None:
    """Answer for one item after another, in silence, and end with the parent even if it is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        try:
            pipe.send(function(items[number]))
        except MemoryError:
            pipe.send(Crash())
        except Exception as error:  # noqa: BLE001
            pipe.send(error)
        number = pipe.recv()
