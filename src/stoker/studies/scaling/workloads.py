"""From a workload in the config to what its point's job runs."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from stoker.cluster.slurm.options import Shape, shape_of
from stoker.config.loader import suggestion
from stoker.config.presets import PRESETS
from stoker.config.settings import Settings
from stoker.config.site import JobSettings, Site
from stoker.config.workloads import Workload
from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.runtime.training import MODELS
from stoker.studies.engine.planning import Planner
from stoker.studies.scaling import commands
from stoker.studies.scaling.point import PACKED, Point


def point_for(planner: Planner, name: str, source: str, nodes: int) -> Point:
    """Build a workload's point, with or without a sweep."""
    workload, scaling = planner.settings.workloads[name], planner.settings.scaling
    check(name, workload, is_copied=source == "copy")
    job = _job_settings(workload, planner.site)
    return Point(
        launcher=planner.launcher,
        workload=name,
        source=source,
        nodes=nodes,
        repeat=1,
        ranks_per_node=job.ranks_per_node if planner.launcher == "slurm" else 1,
        dataset=planner.packings[workload.dataset],
        site=planner.settings.site,
        local=planner.fast_tier().path,
        capacity=scaling.capacity if scaling and source in (*PACKED, "cache") else None,
        **_training_fields(workload, job),
    )


def shape_for(planner: Planner, name: str, source: str, nodes: int) -> Shape:
    """Work out what a workload's point asks of Slurm."""
    workload = planner.settings.workloads[name]
    job = _job_settings(workload, planner.site)
    shape = shape_of(job, nodes, uses_local=source != "shared")
    return replace(shape, gpus_per_node=_gpus_per_node(workload, job))


def check_sweep(settings: Settings) -> None:
    """Refuse a sweep that names a workload which cannot work, before anything is packed."""
    if sweep := settings.scaling:
        for name in sweep.workloads:
            check(name, settings.workloads[name], "copy" in sweep.sources)
            for nodes in sweep.nodes if sweep.mode == "strong" else []:
                strong_batch(settings, name, nodes)


def strong_batch(settings: Settings, name: str, nodes: int) -> int:
    """Return the batch of each rank that keeps the global batch of the sweep's smallest size."""
    assert settings.scaling
    workload, fewest = settings.workloads[name], min(settings.scaling.nodes)
    if workload.command is not None and "batch" not in commands.placeholders(workload.command):
        raise StokerError(
            f"workloads.{name}: strong scaling changes each rank's batch, but the command has "
            "no {batch}. Add it."
        )
    batch, left_over = divmod(workload.batch * fewest, nodes)
    if left_over:
        step = math.lcm(*settings.scaling.nodes) // fewest
        raise StokerError(
            f"workloads.{name}: the batch of {workload.batch} on {counted(fewest, 'node')} cannot "
            f"be split evenly over {nodes} nodes. Make it a multiple of {step}."
        )
    return batch


def check(name: str, workload: Workload, is_copied: bool) -> None:
    """Refuse a workload whose command or model cannot work."""
    try:
        if workload.command is not None:
            commands.check(workload.command, workload.overwrites_nothing, is_copied)
        elif workload.model is not None and workload.model not in MODELS:
            hint = suggestion(workload.model, MODELS)
            raise StokerError(f'there is no model "{workload.model}". {hint}')
    except StokerError as error:
        raise StokerError(f"workloads.{name}: {error}") from None


def _job_settings(workload: Workload, site: Site) -> JobSettings:
    own = workload.model_fields_set & JobSettings.model_fields.keys()
    return site.model_copy(update={key: getattr(workload, key) for key in own})


def _training_fields(workload: Workload, job: JobSettings) -> dict[str, Any]:
    """The fields of a Point that say what is trained."""
    preset = PRESETS[workload.emulate] if workload.emulate else None
    driver = workload.model_dump(include={"model", "batch", "epochs", "seed"})
    driver |= {"duration": job.duration, "threads": workload.threads, "prefetch": workload.prefetch}
    driver["timing"] = None if workload.timing else 0
    if workload.is_emulated:
        step = workload.preset_step
        driver["step-ms"] = workload.step_ms or (step and step.ms)
        driver["files-per-sample"] = workload.files_per_sample
        driver["sample-bytes"] = (
            None if workload.files_per_sample else preset and preset.sample_bytes
        )
    options = [f"--{key}={value}" for key, value in driver.items() if value is not None]
    return {
        "cpus_per_rank": job.cpus_per_rank,
        "gpus_per_node": _gpus_per_node(workload, job),
        "setup": job.setup,
        "python": job.interpreter,
        "startup_s": job.startup,
        "driver_options": [*options, *(["--small"] if workload.small else [])],
        "command": workload.command,
        "launch": workload.launch,
        "is_emulated": workload.is_emulated,
        "files_per_sample": workload.files_per_sample or 1,
        "passing_utilization": preset and preset.passing_utilization,
    }


def _gpus_per_node(workload: Workload, job: JobSettings) -> int:
    """The emulator spends no GPU hours, unless it asks for them to get on the GPU nodes."""
    return workload.gpus_per_node if workload.is_emulated else job.gpus_per_node
