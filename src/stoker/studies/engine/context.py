"""What a job can do while it measures."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoker.cluster import processes
from stoker.cluster.slurm import allocation
from stoker.errors import StokerError
from stoker.runtime.training import trials
from stoker.studies.engine import hardware, monitor, progress
from stoker.studies.engine.rows import Row

Trial = Callable[..., dict[str, Any]]


class JobContext:
    """A running job: its folders, its drivers, and the results that it has so far."""

    def __init__(self, python: str, nodes: int, work: Path, record: Path) -> None:
        self.python, self.nodes, self.record = python, nodes, record
        self.hosts = hardware.hosts()
        self.work = work
        """A folder that every node sees. It is removed with the job."""
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.figures: dict[str, Any] = {}
        """Further fields of the record."""

    def add(self, row: Row) -> None:
        self.rows[row.part].append(row.model_dump(mode="json"))

    def add_activity(self, samples: Iterable[monitor.Activity], start: float, end: float) -> None:
        """Keep the samples that overlap a span, and time them from its start."""
        for sample in monitor.during(samples, start, end):
            self.add(sample)

    @contextmanager
    def trials(self, module: str, wrapper_argv: Sequence[object] = ()) -> Iterator[Trial]:
        """Start a driver that is built on `trials.serve`, and yield a way to call it."""

        def ask(**request: object) -> dict[str, Any]:
            program.tell(json.dumps(request))
            for line in program.lines():
                if line.startswith(trials.ANSWER):
                    answer: dict[str, Any] = json.loads(line.removeprefix(trials.ANSWER))
                    return answer
            program.finish()
            raise StokerError(f"{driver} ended early. See the job's log.")

        driver = f"stoker.runtime.training.{module}"
        progress.log(f"starting {self.python} -m {driver}")
        with processes.started([*wrapper_argv, *launch_argv(self.python, "-m", driver)]) as program:
            yield ask
            program.finish()

    @contextmanager
    def monitored(self, run: str) -> Iterator[None]:
        """Add this node's activity to the record, under the name `run`."""
        job = allocation.current()
        if job and not job.is_on_node:
            yield
            return
        with monitor.watching(run, time.time()) as samples:
            yield
        for sample in samples:
            self.add(sample)


def launch_argv(*argv: object) -> list[str]:
    """Return the command that starts the ranks, after the site's `setup`."""
    return ["stoker", "internal", "launch", "--", *map(str, argv)]
