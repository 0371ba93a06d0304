"""Lists the studies, the jobs that they plan and the actions that those hand to their nodes."""

from __future__ import annotations

from typing import Annotated, get_args

from pydantic import Field, TypeAdapter

from stoker.studies import checkpoint, packing
from stoker.studies.baseline import bandwidth, loader_rate, reads, tools
from stoker.studies.baseline import study as baseline
from stoker.studies.codecs import compressors
from stoker.studies.engine import held_settings, scratch
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.spec import JobSpec, NodeAction
from stoker.studies.profile import study as profile
from stoker.studies.scaling import study as scaling
from stoker.studies.tfdata import ingest, miniapp
from stoker.studies.tune import choose, probe, prove, repack
from stoker.studies.tune import study as tune

STUDIES = {
    "pack": packing.STUDY,
    "scaling": scaling.STUDY,
    "baseline": baseline.STUDY,
    "ingest": ingest.STUDY,
    "miniapp": miniapp.STUDY,
    "checkpoint": checkpoint.STUDY,
    "compressors": compressors.STUDY,
    "profile": profile.STUDY,
    "tune": tune.STUDY,
}

AnySpec = Annotated[
    packing.WriteDataset
    | packing.PackDataset
    | scaling.MeasurePoint
    | bandwidth.Bandwidth
    | reads.ReadRates
    | loader_rate.WorkloadRates
    | ingest.Ingest
    | miniapp.Miniapp
    | checkpoint.Checkpointing
    | compressors.Compressors
    | profile.Profiling
    | probe.Probe
    | choose.Choose
    | repack.Repack
    | prove.Prove,
    Field(discriminator="rule"),
]

SPECS: dict[str, type[JobSpec]] = {
    spec.model_fields["rule"].default: spec for spec in get_args(get_args(AnySpec)[0])
}

AnyAction = Annotated[
    scratch.MakeScratch
    | scratch.RemoveScratch
    | scratch.MeasureFreeSpace
    | bandwidth.DescribeTier
    | bandwidth.EvictLargeFile
    | tools.Sequential
    | tools.SmallFiles
    | tools.MakeFolder
    | reads.WriteFiles
    | reads.ReadFiles
    | loader_rate.ReadDataset,
    Field(discriminator="action"),
]


def parse_job(text: str) -> PlannedJob[JobSpec]:
    return PlannedJob[AnySpec].model_validate_json(held_settings.release(text))


def parse_action(text: str) -> NodeAction:
    action: NodeAction = TypeAdapter(AnyAction).validate_json(text)
    return action
