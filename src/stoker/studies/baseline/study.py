"""The jobs of the `baseline` target."""

from __future__ import annotations

import shlex
from dataclasses import replace

from stoker.config.baseline import BaselineSettings
from stoker.config.tune import TuneSettings
from stoker.runtime.training import READER_THREADS
from stoker.studies import packing
from stoker.studies.baseline.bandwidth import Bandwidth
from stoker.studies.baseline.loader_rate import WorkloadRates
from stoker.studies.baseline.reads import ReadRates, file_counts
from stoker.studies.baseline.rows import Rate, ReadRate, WorkloadRate
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.monitor import Activity
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.spec import NamedTier
from stoker.studies.scaling import workloads


def plan(planner: Planner) -> JobPlan:
    """Plan the section's jobs, and on demand any tier on the nodes that other studies use."""
    section = planner.settings.baseline or BaselineSettings()
    counts = planner.node_counts(section.nodes)
    (tuned,) = planner.node_counts([(planner.settings.tune or TuneSettings()).nodes])
    tiers = {
        tier.name: tier for tier in (planner.shared_tier(), planner.fast_tier(), *planner.tiers())
    }
    for nodes in sorted({1, tuned, *counts}):
        for tier in tiers.values():
            is_wanted = nodes in counts and tier in planner.tiers(section)
            for job in jobs(planner, section, tier, nodes):
                yield job if is_wanted else job.model_copy(update={"on_demand": True})
    for nodes in counts:
        yield from _workload_jobs(planner, section, nodes)


def jobs(planner: Planner, section: BaselineSettings, tier: NamedTier, nodes: int) -> JobPlan:
    shape = planner.shape(section.time, nodes, uses_local=tier.local, trains=False)
    ranks, transfers = section.ranks_per_node, section.transfer_size
    with_ranks = replace(
        shape, ranks_per_node=ranks, cpus_per_rank=shape.cpus_per_rank // ranks or 1
    )
    bandwidth = Bandwidth(
        machine=planner.machine(with_ranks),
        tier=tier,
        runs=section.runs,
        duration_s=section.duration,
        node_bytes=section.size,
        transfer_bytes=transfers if len(transfers) > 1 else transfers[0],
        ranks_per_node=ranks,
        shared_file=section.shared_file and not tier.local,
        direct=section.direct,
        ior_options=[word for quoted in section.ior_options for word in shlex.split(quoted)],
        files=section.files,
        tool=section.tool,
        setup=section.setup,
        mpi=section.mpi,
    )
    wildcards: dict[str, str | int] = {"tier": tier.name, "nodes": nodes}
    yield PlannedJob(spec=bandwidth, shape=with_ranks, wildcards=wildcards)
    sizes = section.file_sizes or BaselineSettings().file_sizes
    reads = ReadRates(
        machine=planner.machine(shape),
        tier=tier,
        origin=planner.shared_tier(),
        runs=section.runs,
        duration_s=section.duration,
        counts=file_counts(sizes, section.files, section.read_size),
    )
    yield PlannedJob(spec=reads, shape=shape, wildcards=wildcards, on_demand=not section.file_sizes)


def _workload_jobs(planner: Planner, section: BaselineSettings, nodes: int) -> JobPlan:
    """For the workloads whose speed from `shared` is to be predicted."""
    sweep = planner.settings.scaling
    if not (sweep and sweep.predict and "shared" in sweep.sources and planner.launcher == "slurm"):
        return
    shape = planner.shape(section.time, nodes, uses_local=False, trains=False)
    for name in sweep.workloads:
        point = workloads.point_for(planner, name, "shared", nodes)
        if not point.dataset.source or not (point.dataset.is_builtin or point.dataset.has_source()):
            continue
        spec = WorkloadRates(
            machine=planner.machine(shape),
            workload=name,
            source=point.dataset.source,
            readers=point.ranks_per_node * point.option("threads", READER_THREADS),
            files=section.files,
            runs=section.runs,
            duration_s=section.duration,
        )
        yield PlannedJob(
            spec=spec,
            shape=shape,
            wildcards={"workload": name, "nodes": nodes},
            after=packing.written_files(point.dataset),
        )


STUDY = Study(plan, [Rate, ReadRate, WorkloadRate, Activity])
