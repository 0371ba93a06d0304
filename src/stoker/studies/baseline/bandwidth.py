"""A tier's sequential bandwidth, and its rates for small files (the paper's Table I)."""

from __future__ import annotations

import errno
import itertools
import mmap
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.cluster.tiers import free_space, lustre, mounts
from stoker.config import site
from stoker.errors import StokerError, notice
from stoker.studies import comparing
from stoker.studies.baseline import tools
from stoker.studies.baseline.rows import Rate, length
from stoker.studies.engine import node_rates, nodes, progress
from stoker.studies.engine.cache import coldest, evict, evict_here
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.rows import Row, spread
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import DiskSpace, JobSpec, NamedTier, NodeAction

# The passes of each test, at each transfer size.
Timings = dict[tuple[str, int | None], list[tools.Timing]]


class DescribeTier(NodeAction, frozen=True):
    """Finds a tier's file system, its striping, its room and whether it allows O_DIRECT."""

    action: Literal["describe_tier"] = "describe_tier"
    folder: Path

    def run(self, node: int) -> dict[str, Any]:
        return {
            "file_system": mounts.file_system(self.folder),
            "striping": lustre.striping(self.folder),
            "room_bytes": free_space.left(self.folder).bytes,
            "direct": _allows_direct(self.folder / f"probe-{node}"),
        }


class EvictLargeFile(NodeAction, frozen=True):
    """A node evicts the large files that it sees, and gives the size of the smallest."""

    action: Literal["evict_large_file"] = "evict_large_file"
    folder: Path

    def run(self, node: int) -> dict[str, Any]:
        # Which ranks a node has is the launcher's choice, and IOR's -u gives each a folder.
        paths = list(self.folder.rglob(f"{tools.LARGE}*"))
        if not paths:
            raise StokerError("IOR left no file on the tier. Check baseline.ior_options.")
        return {"cache": evict_here(*paths), "bytes": min(path.stat().st_size for path in paths)}


class Bandwidth(JobSpec, frozen=True):
    """Times IOR and mdtest, or what stands in for them, on one tier."""

    rule: Literal["measure_bandwidth"] = "measure_bandwidth"
    record_path: ClassVar[str] = "baseline/{launcher}/{tier}+{nodes}+bandwidth"
    row_type: ClassVar[type[Row] | None] = Rate
    launches_steps: ClassVar[bool] = True

    tier: NamedTier
    runs: int
    duration_s: int
    node_bytes: int
    transfer_bytes: int | list[int]
    files: int
    tool: str
    setup: list[str]
    mpi: str | None
    ranks_per_node: int = 1
    shared_file: bool = False
    direct: bool | None = None
    ior_options: list[str] = []

    @property
    def _needed_bytes(self) -> int:
        return self.node_bytes + self.files * tools.SMALL_FILE_BYTES

    @property
    def _ranks(self) -> int:
        return self.machine.nodes * self.ranks_per_node

    def labels(self) -> dict[str, Any]:
        return {"tier": self.tier.name, "local": self.tier.local, "nodes": self.machine.nodes}

    def disk_space(self) -> DiskSpace:
        return DiskSpace.on_tiers(self.machine.nodes, (self.tier, self._needed_bytes))

    def measure(self, job: JobContext) -> None:
        programs = tools.SitePrograms(job, self._environment(job), self.ranks_per_node)
        has_ior, has_mdtest = (self.tool != "fio" and programs.has(p) for p in ("ior", "mdtest"))
        if (self.tool == "ior" or self.ior_options) and not has_ior:
            raise StokerError("there is no `ior` on the PATH. Load it in baseline.setup.")
        if self.tool == "auto" and not has_ior:
            notice("warning: there is no `ior` on the PATH, so these figures are fio's.")
        with scratch(self.tier, self._needed_bytes, self.files) as folder:
            described = nodes.on_each(DescribeTier(folder=folder))
            job.figures["room_bytes"] = min(node.pop("room_bytes") for node in described)
            facts = described[0]
            if self.direct and not facts["direct"]:
                raise StokerError(f"{self.tier.name} refuses O_DIRECT. Remove baseline.direct.")
            facts["direct"] &= self.direct is not False
            sizes = self.transfer_bytes
            sizes = sizes if isinstance(sizes, list) else [sizes]
            timings, states = self._sequential(
                job, folder, facts, sizes, programs if has_ior else None
            )
            self._add(job, timings, "MiB/s", states, facts | {"shared_file": self.shared_file})
            if self.machine.nodes > 1:
                self._by_node(job, folder, facts, max(sizes), None if has_ior else timings)
            self._small_files(job, folder, facts, programs if has_mdtest else None)

    def _sequential(
        self,
        job: JobContext,
        folder: Path,
        facts: dict[str, Any],
        transfers: list[int],
        ior: tools.SitePrograms | None,
        prefix: str = "",
    ) -> tuple[Timings, list[str]]:
        """Return the passes, and the state of each node's cache before each read."""

        def timed(test: str, transfer: int, run: int, rank_bytes: int) -> tools.Timing:
            one = tools.Sequential(
                folder=folder,
                test=test,
                block_bytes=block_bytes - block_bytes % transfer,
                rank_bytes=rank_bytes - rank_bytes % transfer,
                transfer_bytes=transfer,
                is_direct=facts["direct"],
                **self.model_dump(
                    include={"duration_s", "ranks_per_node", "shared_file", "ior_options", "setup"}
                ),
            )
            name = f"{test} by {transfer >> 10}K" if len(transfers) > 1 else test
            with job.monitored(self._label(prefix + name, run)):
                timing = one.by_ior(ior) if ior else one.by_stand_in()
            all_mib = self._ranks * min(one.rank_bytes, one.block_bytes) / tools.MIB
            timings[test, transfer].append(timing.moving(all_mib, self.duration_s))
            return timings[test, transfer][-1]

        block_bytes, states = self.node_bytes // self.ranks_per_node, []
        timings: Timings = defaultdict(list)
        for run, transfer in itertools.product(range(self.runs), transfers):
            progress.log(f"writing and reading large files, run {run + 1} of {self.runs}")
            write = timed("write", transfer, run, block_bytes)
            files = nodes.on_each(EvictLargeFile(folder=folder))
            states += [node["cache"] for node in files]
            timed("read", transfer, run, write.least_bytes or min(node["bytes"] for node in files))
        return timings, states

    def _by_node(
        self,
        job: JobContext,
        folder: Path,
        facts: dict[str, Any],
        transfer: int,
        by_fio: Timings | None,
    ) -> None:
        """Keep each node's rate. IOR gives none for ranks that it stopped, so fio runs after it."""
        try:
            timings = (
                by_fio or self._sequential(job, folder, facts, [transfer], None, "by node, ")[0]
            )
        except StokerError as error:
            notice(f"warning: no node's own rate was measured, since {error}")
            return
        for test in ("write", "read"):
            runs = [one.node_rates for one in comparing.settled(timings[test, transfer])]
            rates = dict(zip(job.hosts, zip(*runs, strict=True), strict=True))
            for row in node_rates.compare(rates, tier=self.tier.name, test=test, unit="MiB/s"):
                job.add(row)

    def _small_files(
        self,
        job: JobContext,
        folder: Path,
        facts: dict[str, Any],
        mdtest: tools.SitePrograms | None,
    ) -> None:
        timings: Timings = defaultdict(list)
        states: list[str] = []
        for run in range(self.runs):
            progress.log(f"small files, run {run + 1} of {self.runs}")
            for test in tools.SMALL_FILE_TESTS:
                if test == "small-read":
                    states.append(evict(folder / "small"))
                one = tools.SmallFiles(
                    folder=folder,
                    test=test,
                    duration_s=self.duration_s,
                    ranks_per_node=self.ranks_per_node,
                    files=max(1, self.files // self.ranks_per_node),
                    nodes=self.machine.nodes,
                    is_shared=not self.tier.local,
                )
                with job.monitored(self._label(test, run)):
                    timing = (
                        one.by_mdtest(mdtest) if mdtest and one.suits_mdtest else one.by_stand_in()
                    )
                if test == "create":
                    created = min(self._ranks * one.files, timing.rate * self.duration_s)
                timings[test, None].append(timing.moving(created, self.duration_s))
        self._add(job, timings, "files/s", states, facts | {"direct": False})

    def _add(
        self, job: JobContext, timings: Timings, unit: str, states: list[str], facts: dict[str, Any]
    ) -> None:
        in_memory = facts["file_system"] in mounts.IN_MEMORY
        for (test, transfer), passes in timings.items():
            rates = [one.rate for one in passes]
            method = {
                **self.model_dump(include={"runs", "ranks_per_node"}),
                "test": test,
                "unit": unit,
                "transfer_bytes": transfer,
                "tool": passes[-1].tool,
                "command": passes[-1].command,
                "cache": "warm" if in_memory else coldest(states if test.endswith("read") else []),
                "rates": " ".join(f"{rate:.6g}" for rate in comparing.settled(rates)),
                **length([one.elapsed_s for one in passes]),
            }
            job.add(Rate.model_validate(self.labels() | method | facts | spread("rate", rates)))

    def _label(self, test: str, run: int) -> str:
        return f"{self.tier.name}, {self.machine.nodes} node(s), {test}, run {run + 1}"

    def _environment(self, job: JobContext) -> dict[str, str]:
        environment = {"STOKER_SETUP": "\n".join(self.setup)}
        if self.mpi:
            changed = site.load(self.machine.site, Path()).model_copy(update={"mpi": self.mpi})
            (job.work / "site.yaml").write_text(changed.model_dump_json())
            environment["STOKER_SITE"] = str(job.work / "site.yaml")
        return environment


def _allows_direct(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        with open(descriptor, "wb", buffering=0) as file:  # noqa: PTH123
            file.write(mmap.mmap(-1, mmap.PAGESIZE))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    finally:
        path.unlink(missing_ok=True)
    return True
