"""Read rates by file size, from plain files, the store and squashfuse (FanStore's Tables III, VI)."""

from __future__ import annotations

import os
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.cluster import processes
from stoker.errors import StokerError, notice
from stoker.store import native, packs
from stoker.studies.baseline.rows import ReadRate, length
from stoker.studies.baseline.tools import slowest_s, total_rate
from stoker.studies.engine import monitor, nodes, progress
from stoker.studies.engine.cache import coldest, evict_here
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.rows import Row, spread
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import DiskSpace, JobSpec, NamedTier, NodeAction
from stoker.studies.engine.staging import MOUNT, MountedPack

_LEAST_FILES = 4
_PARTITIONS_PER_NODE = 16
_MOUNT_LIMIT_S = 10


class WriteFiles(NodeAction, frozen=True):
    """Writes incompressible files, as FOLDER/NODE/SIZE/NUMBER. The first node also packs its own."""

    action: Literal["write_files"] = "write_files"
    folder: Path
    counts: dict[int, int]
    pack: Path
    partition_bytes: int

    def run(self, node: int) -> dict[str, Any]:
        rng, own = random.Random(node), self.folder / str(node)
        for size, count in self.counts.items():
            (own / str(size)).mkdir(parents=True)
            for number in range(count):
                (own / str(size) / str(number)).write_bytes(rng.randbytes(size))
        if node == 0:
            sizing = self.partition_bytes
            packs.pack([own], self.pack, codec="none", partition_bytes=sizing, loss_remedy=None)
        return {}


class ReadFiles(NodeAction, frozen=True):
    """Times every run of one source, with the nodes starting each together."""

    action: Literal["read_files"] = "read_files"
    label: str
    folder: Path
    counts: dict[int, int]
    runs: int
    duration_s: int
    served: MountedPack | None = None
    image: Path | None = None

    def run(self, node: int) -> dict[str, Any]:
        results: dict[str, Any] = {"activity": []}
        for size, count in self.counts.items():
            for run in range(self.runs):
                with self._cold(node, size) as (folder, cache):
                    nodes.barrier()
                    name = f"{self.label}, {size} B, run {run + 1}"
                    if node == 0:
                        progress.log(f"{name} of {self.runs}")
                    with monitor.watching(name, time.time()) as activity:
                        limits = {"files": count, "max_seconds": self.duration_s}
                        timed = native.call(
                            "time-reading", folder, seed=node * 1000 + run, **limits
                        )
                results.setdefault(str(size), []).append(timed | {"cache": cache})
                results["activity"] += [row.model_dump() for row in activity if node == 0]
        return results

    @contextmanager
    def _cold(self, node: int, size: int) -> Iterator[tuple[Path, str]]:
        # Another node may still be reading from this one.
        nodes.barrier()
        if self.served:
            yield MOUNT / str(size), self.served.evict_here()
        elif self.image:
            with _squashfuse(self.image, self.folder / "mounted") as top:
                yield top / str(size), evict_here(self.image)
        else:
            folder = self.folder / str(node) / str(size)
            yield folder, evict_here(folder)


class ReadRates(JobSpec, frozen=True):
    """Times cold reads of whole files of each size, from each source, on one tier."""

    rule: Literal["measure_read_rates"] = "measure_read_rates"
    record_path: ClassVar[str] = "baseline/{launcher}/{tier}+{nodes}+reads"
    row_type: ClassVar[type[Row] | None] = ReadRate

    tier: NamedTier
    origin: NamedTier
    """A shared tier, from which a local one stages the pack."""
    runs: int
    duration_s: int
    counts: dict[int, int]
    """Of the files of each size, for each node."""

    @property
    def _node_bytes(self) -> int:
        return sum(size * count for size, count in self.counts.items())

    def labels(self) -> dict[str, Any]:
        return {"tier": self.tier.name, "local": self.tier.local, "nodes": self.machine.nodes}

    def disk_space(self) -> DiskSpace:
        """The files, their pack and its staged copy, and on several nodes a shared pack to stage."""
        origin = self._node_bytes if self.tier.local and self.machine.nodes > 1 else 0
        sizes = (self.tier, 3 * self._node_bytes), (self.origin, origin)
        return DiskSpace.on_tiers(self.machine.nodes, *sizes)

    def measure(self, job: JobContext) -> None:
        size, files = self._node_bytes, sum(self.counts.values())
        partition_bytes = max(1 << 20, size // (_PARTITIONS_PER_NODE * self.machine.nodes))
        with ExitStack() as stack:
            folder = stack.enter_context(scratch(self.tier, 3 * size, files))
            needs_origin = self.tier.local and self.machine.nodes > 1
            home = stack.enter_context(scratch(self.origin, size)) if needs_origin else folder
            pack = home / "pack"
            nodes.on_each(
                WriteFiles(
                    folder=folder, counts=self.counts, pack=pack, partition_bytes=partition_bytes
                )
            )
            self._read(job, "files", folder)
            # On several nodes there is room for one copy between them, so most reads are remote.
            share = size // self.machine.nodes + 4 * partition_bytes + 200 * files
            served = MountedPack(
                pack=pack,
                local=str(folder / "staged") if self.tier.local else None,
                capacity=share if needs_origin else None,
            )
            self._read(job, "store", folder, served=served)
            if self.machine.nodes == 1 and (image := _make_image(folder)):
                self._read(job, "squashfuse", folder, image=image)

    def _read(self, job: JobContext, source: str, folder: Path, **how: Any) -> None:
        label = f"{self.tier.name}, {self.machine.nodes} node(s), {source}"
        method = self.model_dump(include={"counts", "runs", "duration_s"})
        read = ReadFiles(label=label, folder=folder, **method, **how)
        results = nodes.on_each(read, read.served.wrapper_argv() if read.served else ())
        for sample in results[0]["activity"]:
            job.add(monitor.Activity.model_validate(sample))
        for size in self.counts:
            runs = list(zip(*(node[str(size)] for node in results), strict=True))
            rates = spread("files_per_s", [total_rate(run, "files") for run in runs])
            row = ReadRate(
                **self.labels(),
                source=source,
                file_bytes=size,
                mb_per_s=rates["files_per_s"] * size / 1e6,
                runs=self.runs,
                cache=coldest(node["cache"] for run in runs for node in run),
                **rates,
                **length(list(map(slowest_s, runs))),
            )
            job.add(row)


def file_counts(sizes: list[int], max_files: int, max_bytes: int) -> dict[int, int]:
    return {size: min(max_files, max(_LEAST_FILES, max_bytes // size)) for size in sorted(sizes)}


def _make_image(folder: Path) -> Path | None:
    """Uncompressed, as the pack is. Nothing, where squashfuse is missing or may not mount."""
    if not (shutil.which("mksquashfs") and shutil.which("squashfuse_ll")):
        return None
    image = folder / "image.squashfs"
    processes.run(["mksquashfs", folder / "0", image, "-noD", "-noF", "-no-duplicates", "-quiet"])
    try:
        with _squashfuse(image, folder / "mounted"):
            return image
    except StokerError as error:
        notice(f"warning: {error}")
        return None


@contextmanager
def _squashfuse(image: Path, top: Path) -> Iterator[Path]:
    top.mkdir(exist_ok=True)
    with processes.started(["squashfuse_ll", "-f", image, top]) as program:
        deadline = time.monotonic() + _MOUNT_LIMIT_S
        while not os.path.ismount(top):
            if time.monotonic() > deadline:
                raise StokerError("squashfuse cannot mount here, so it is left out.")
            time.sleep(0.01)
        yield top
        # It unmounts on SIGTERM.
        program.stop()
