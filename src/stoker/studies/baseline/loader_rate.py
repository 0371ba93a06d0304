"""What a workload's readers get from its own files when no compute holds them back.

A tier's test files lie in one folder and have one reader, so they say less about a training.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.studies.baseline.rows import WorkloadRate, length
from stoker.studies.baseline.tools import slowest_s, total_rate
from stoker.studies.datasets.samples import explore
from stoker.studies.engine import nodes, progress
from stoker.studies.engine.cache import coldest, evict_here
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.rows import Row, spread
from stoker.studies.engine.spec import JobSpec, NodeAction

_NAMES_PER_FILE = 10
_PATHS_PER_COMMAND = 250
_BUFFER_BYTES = 1 << 20


class ReadDataset(NodeAction, frozen=True):
    """Times a node's readers. Each run of each node has files of its own, listed in FOLDER/NODE."""

    action: Literal["read_dataset"] = "read_dataset"
    folder: Path
    readers: int
    duration_s: int

    def run(self, node: int) -> dict[str, Any]:
        runs: list[list[str]] = json.loads((self.folder / str(node)).read_bytes())
        paths = [Path(path) for run in runs for path in run]
        starts = range(0, len(paths), _PATHS_PER_COMMAND)
        cache = coldest(evict_here(*paths[at : at + _PATHS_PER_COMMAND]) for at in starts)
        return {"cache": cache, "runs": list(map(self._time, runs))}

    def _time(self, paths: Sequence[str]) -> dict[str, float]:
        nodes.barrier()
        pending, start = iter(paths), time.perf_counter()
        with ThreadPoolExecutor(self.readers) as pool:
            shares = pool.map(
                _read, [pending] * self.readers, [start + self.duration_s] * self.readers
            )
            return {"files": sum(shares), "elapsed_s": time.perf_counter() - start}


def _read(paths: Iterator[str], deadline: float) -> float:
    """The files that were read, with a fraction for one that the deadline cut."""
    buffer, files = bytearray(_BUFFER_BYTES), 0
    for path in map(Path, paths):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                if time.perf_counter() > deadline:
                    return files + file.tell() / path.stat().st_size
        files += 1
    return files


class WorkloadRates(JobSpec, frozen=True):
    """Times a workload's number of readers on a sample of its own files."""

    rule: Literal["measure_loader_rate"] = "measure_loader_rate"
    record_path: ClassVar[str] = "baseline/{launcher}/{workload}+{nodes}+workload"
    row_type: ClassVar[type[Row] | None] = WorkloadRate

    workload: str
    source: Path
    readers: int
    """On each node."""
    files: int
    """For each node and run, if the dataset has that many."""
    runs: int
    duration_s: int

    def labels(self) -> dict[str, Any]:
        return {"workload": self.workload, "nodes": self.machine.nodes, "readers": self.readers}

    def measure(self, job: JobContext) -> None:
        count = self.machine.nodes
        wanted = count * self.runs * self.files
        paths = list(map(str, explore(self.source, wanted * _NAMES_PER_FILE)[0][:wanted]))
        if len(paths) < count * self.runs:
            raise StokerError(
                f"{self.source} has too few files for {self.runs} runs on {counted(count, 'node')}. "
                "Lower baseline.runs or baseline.nodes."
            )
        for node in range(count):
            runs = [paths[node::count][run :: self.runs] for run in range(self.runs)]
            (job.work / str(node)).write_text(json.dumps(runs))
        read = ReadDataset(folder=job.work, readers=self.readers, duration_s=self.duration_s)
        progress.log(f"reading {len(paths):,} files of {self.source}, in {self.runs} runs")
        results = nodes.on_each(read)
        together = list(zip(*(node["runs"] for node in results), strict=True))
        row = WorkloadRate(
            **self.labels(),
            **spread("files_per_s", [total_rate(run, "files") for run in together]),
            **length(list(map(slowest_s, together))),
            runs=self.runs,
            cache=coldest(node["cache"] for node in results),
        )
        job.add(row)
