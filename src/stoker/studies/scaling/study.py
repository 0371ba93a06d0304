"""The jobs of the `scaling_sweep` target: its points, their order, and those that are left out."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal
from urllib.parse import quote

from stoker.cluster.slurm.options import Shape
from stoker.config.workloads import Scaling
from stoker.errors import StokerError, notice
from stoker.studies import packing
from stoker.studies.engine import local_room, node_rates, obstacles
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.jobs import PlannedJob
from stoker.studies.engine.planning import JobPlan, Planner, Study
from stoker.studies.engine.records import SKIPPED
from stoker.studies.engine.spec import DiskSpace, Obstacle
from stoker.studies.scaling import measuring, workloads
from stoker.studies.scaling.outlook import Outlook
from stoker.studies.scaling.point import PACKED, Point, TrainingJob
from stoker.studies.scaling.records import PointRecord

PROFILES = Path("results/profiles")


class MeasurePoint(TrainingJob, frozen=True):
    """Trains once, from a cold cache. sources.py evicts and stages for it."""

    rule: Literal["measure_point"] = "measure_point"
    record_path: ClassVar[str] = "scaling/{launcher}/{workload}/{source}/{nodes}-{repeat}"
    # A point may cost many node-hours.
    retried_unasked: ClassVar[bool] = False
    time_key: ClassVar[str] = "the workload's `time`"

    outlook: Outlook = Outlook()
    """It decides only whether the point runs, so it is no part of the fingerprint."""

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in super().settings().items() if key != "outlook"}

    def obstacles(self, pending: Container[Path] = ()) -> list[Obstacle]:
        return self.outlook.obstacles(self.point, pending)

    def measure(self, job: JobContext) -> None:
        out, profile = (job.record.with_suffix(suffix) for suffix in (".out", ".profile"))
        job.figures |= measuring.measure(self.point, job.work / "point", out, profile)
        data, speeds = job.figures.pop("data"), job.figures.pop("node_speeds")
        labels = {key: self.labels()[key] for key in ("workload", "source", "repeat", "kind")}
        for row in node_rates.compare(speeds, **labels, unit="samples/s"):
            job.add(row)
        if self.point.profile:
            self._digest(profile, data)

    def _digest(self, profile: Path, data: str) -> None:
        # PyDarshan is slow to import.
        from stoker.analysis import digest

        point = self.point
        stem = f"{point.launcher}+{quote(point.workload, safe='')}+{point.source}+{profile.stem}"
        try:
            digest.write(profile, data, point.name, PROFILES / f"{stem}.json")
        except StokerError as error:
            notice(f"warning: {point.name} has no profile: {error}")

    def disk_space(self) -> DiskSpace:
        point = self.point
        if point.source == "shared":
            return DiskSpace()
        key = "stored_bytes" if point.source in PACKED else "bytes"
        sizes = (packing.dataset_bytes(point.dataset, key), point.capacity)
        return DiskSpace(local=min((size for size in sizes if size is not None), default=None))

    def labels(self) -> dict[str, Any]:
        return self.point.labels()

    def make_record(self, **fields: Any) -> PointRecord:
        return PointRecord(**self.labels(), **fields)


def plan(planner: Planner) -> JobPlan:
    """Each point follows the one before it of its workload and source, and is skipped if that fails."""
    latest: dict[tuple[str, str], Path] = {}
    room_bytes = local_room.room_bytes(planner)
    for point in _points(planner):
        if _is_too_large(planner, point):
            continue
        shape = workloads.shape_for(planner, point.workload, point.source, point.nodes)
        job = PlannedJob(
            spec=_spec(planner, point, shape, room_bytes),
            shape=shape,
            wildcards={k: getattr(point, k) for k in ("workload", "source", "nodes", "repeat")},
            inputs=[packing.pack_record(point.dataset.name)],
            after=[] if point.source in PACKED else packing.written_files(point.dataset),
            follows=latest.get((point.workload, point.source)),
        )
        job.after.extend(_smaller_packs(planner, point))
        latest[point.workload, point.source] = job.record
        yield job
        if point.source == "store" and "staged" not in sweep_settings(planner).sources:
            yield _staged_twin(job)


def _staged_twin(job: PlannedJob[MeasurePoint]) -> PlannedJob[MeasurePoint]:
    """A `staged` point that has been measured stays in the table, beside the same from `store`."""
    point = job.spec.point.model_copy(update={"source": "staged"})
    changes = {"wildcards": job.wildcards | {"source": "staged"}, "follows": None, "is_extra": True}
    return job.model_copy(update={"spec": job.spec.model_copy(update={"point": point}), **changes})


def left_out(planner: Planner) -> list[PointRecord]:
    """Make the rows of the points that get no job."""
    status = (
        f"{SKIPPED}: plain files are read on at most {_max_shared_nodes(planner)} nodes, "
        "to spare the file system. Raise scaling.max_shared_nodes."
    )
    points = (point for point in _points(planner) if _is_too_large(planner, point))
    return [PointRecord(**point.labels(), outcome=SKIPPED, status=status) for point in points]


def _spec(planner: Planner, point: Point, shape: Shape, room_bytes: int | None) -> MeasurePoint:
    spec = MeasurePoint(machine=planner.machine(shape), point=point)
    same = {"workload": point.workload, "source": point.source, "repeat": 1}
    outlook = Outlook(
        known=list(obstacles.of_request(planner, shape, spec)),
        # Slurm counts whole minutes.
        time_limit_s=-(-shape.time_s // 60) * 60 if planner.submits_jobs else None,
        files_per_sample=planner.settings.workloads[point.workload].files_per_sample,
        smaller={n: planner.record(MeasurePoint, nodes=n, **same) for n in _fewer(planner, point)},
        room_bytes=room_bytes,
    )
    return spec.model_copy(update={"outlook": outlook})


def _fewer(planner: Planner, point: Point) -> list[int]:
    return [nodes for nodes in sweep_settings(planner).nodes if nodes < point.nodes]


def _smaller_packs(planner: Planner, point: Point) -> list[Path]:
    """Where the dataset grows, a point waits for these, or it could run before a smaller one."""
    dataset = planner.packings[planner.settings.workloads[point.workload].dataset]
    names = {planner.swept_packing(dataset, nodes).name for nodes in _fewer(planner, point)}
    return sorted(map(packing.pack_record, names - {point.dataset.name}))


def sweep_settings(planner: Planner) -> Scaling:
    if not planner.settings.scaling:
        raise StokerError("the config has no `scaling` section. Add one.")
    return planner.settings.scaling


def _points(planner: Planner) -> Iterator[Point]:
    """Yield the points as they run: smallest first, and sources in turn, so drift hits all alike."""
    sweep = sweep_settings(planner)
    axes = (sorted(sweep.nodes), range(1, sweep.repeats + 1), sweep.workloads, sweep.sources)
    for nodes, repeat, name, source in itertools.product(*axes):
        point = workloads.point_for(planner, name, source, nodes)
        point = point.model_copy(update={"dataset": planner.swept_packing(point.dataset, nodes)})
        if sweep.mode == "strong":
            point = point.with_batch_of(workloads.strong_batch(planner.settings, name, nodes))
        # A dataset that is only a pack has no plain files to read.
        if source in PACKED or point.dataset.source:
            yield point.model_copy(update={"repeat": repeat, "profile": sweep.profile})


def _max_shared_nodes(planner: Planner) -> int:
    return sweep_settings(planner).max_shared_nodes or planner.site.max_shared_nodes


def _is_too_large(planner: Planner, point: Point) -> bool:
    """The other sources read the data once for the job, however many nodes it has."""
    return point.source in ("shared", "copy") and point.hosts > _max_shared_nodes(planner)


STUDY = Study(plan)
