"""The jobs of the `tune` target."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from stoker.config.settings import Settings
from stoker.config.tune import TuneSettings
from stoker.errors import StokerError
from stoker.studies import packing
from stoker.studies.baseline.reads import ReadRates
from stoker.studies.codecs.compressors import Compressors
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.scaling import workloads
from stoker.studies.scaling.point import Point
from stoker.studies.tune.choose import Choose
from stoker.studies.tune.planning import Measurements
from stoker.studies.tune.probe import Probe
from stoker.studies.tune.prove import Prove
from stoker.studies.tune.repack import Repack
from stoker.studies.tune.rows import CodecSpeed, Note, TuningStage

_SAMPLED_STEPS = 12
_PREFETCHED_BATCHES = 2


def plan(planner: Planner) -> JobPlan:
    settings = planner.settings
    section = settings.tune or TuneSettings()
    name, (nodes,) = _workload(settings, section), planner.node_counts([section.nodes])
    point = workloads.point_for(planner, name, "shared", nodes)
    dataset, shared = point.dataset, planner.shared_tier()
    if not dataset.source:
        raise StokerError(
            f"tune needs the files of {dataset.name}, and not only its pack. Give it a path."
        )
    usual = workloads.shape_for(planner, name, "store", nodes)
    training, one_node = replace(usual, time_s=section.time), packing.pack_shape(planner)
    on_nodes: dict[str, Any] = {
        "machine": planner.machine(training),
        "point": point,
        "readers": _readers(point, section),
    }
    sampled: dict[str, Any] = {"sampling": _sampling(settings, section, point), "shared": shared}
    # With the overlay in the config, the dataset's pack is already a tuned one, and must stay.
    pack = dataset.pack.with_name(f"{dataset.pack.stem}-tuned.pack")
    capacity = section.capacity or (settings.scaling.capacity if settings.scaling else None)
    probe, choice, repack = planner.record(Probe), planner.record(Choose), planner.record(Repack)

    packed, files = packing.pack_record(dataset.name), packing.written_files(dataset)
    probing = Probe(**on_nodes, **sampled, fast=planner.fast_tier(), io=section.io)
    yield PlannedJob(spec=probing, shape=training, inputs=[packed], after=files)

    measured = _measurements(planner, section, point, capacity)
    trying: dict[str, Any] = {"also_try": section.check, "runs": section.check_runs}
    choosing = Choose(
        **on_nodes,
        **sampled,
        **trying,
        measurements=measured,
        probe=probe,
        pack_time_s=one_node.time_s,
    )
    inputs = {probe, measured.compressors, *measured.reads.values()}
    yield PlannedJob(spec=choosing, shape=training, inputs=sorted(inputs))

    tuned = dataset.model_copy(update={"pack": pack})
    repacking = Repack(machine=planner.machine(one_node), packing=tuned, choice=choice)
    yield PlannedJob(spec=repacking, shape=one_node, inputs=[choice])

    earlier: dict[str, Any] = {"probe": probe, "choice": choice, "repack": repack}
    sbatch, has_sweep = planner.sbatch_options(usual), settings.scaling is not None
    exported: dict[str, Any] = {"sbatch": sbatch, "has_sweep": has_sweep}
    proving = Prove(
        **on_nodes, **earlier, **exported, pack=pack, capacity=capacity, runs=section.runs
    )
    yield PlannedJob(spec=proving, shape=training, inputs=list(earlier.values()), after=files)


def _measurements(
    planner: Planner, section: TuneSettings, point: Point, capacity: int | None
) -> Measurements:
    fast, shared = planner.fast_tier().name, planner.shared_tier().name
    places = {"local": (fast, 1), "spread": (fast, point.nodes), "shared": (shared, point.nodes)}
    typed = {"tolerance", "max_batch", "min_batch_per_gpu"}
    return Measurements(
        point=point,
        capacity=capacity,
        typed=section.model_dump(include=typed, exclude_defaults=True),
        compressors=planner.record(Compressors, dataset=point.dataset.name),
        reads={
            curve: planner.record(ReadRates, tier=tier, nodes=nodes)
            for curve, (tier, nodes) in places.items()
        },
    )


def _workload(settings: Settings, section: TuneSettings) -> str:
    if not section.workload and len(settings.workloads) != 1:
        raise StokerError(
            f"tune.workload is missing, and the config has {len(settings.workloads)} workloads. Name one."
        )
    return section.workload or next(iter(settings.workloads))


def _readers(point: Point, section: TuneSettings) -> list[dict[str, int]]:
    """Only a built-in model's can be changed. With `io: sync` it goes on without prefetching."""
    if point.command or point.is_emulated:
        return [{}]
    prefetch = 0 if section.io == "sync" else _PREFETCHED_BATCHES
    return [
        {},
        *({"threads": times * point.cpus_per_rank, "prefetch": prefetch} for times in (1, 4)),
    ]


def _sampling(settings: Settings, section: TuneSettings, point: Point) -> Sampling:
    """A sample has enough files for several steps on all ranks."""
    step_files = point.ranks * point.option("batch") * point.files_per_sample
    files = max(section.max_files, math.ceil(_SAMPLED_STEPS * step_files))
    return Sampling.of(
        point.dataset.name, settings.dataset(point.dataset.name), files, section.max_bytes
    )


STUDY = Study(plan, [TuningStage, Note, CodecSpeed])
