"""What a run would cost in jobs, node-hours and disk space, and what would make it fail."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from stoker.cluster.slurm.options import Shape
from stoker.project import shared_room
from stoker.quantities import counted, format_size
from stoker.studies.engine import obstacles
from stoker.studies.engine.jobs import Job
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import OK, JobRecord
from stoker.studies.engine.spec import DiskSpace, Obstacle
from stoker.studies.scaling import study as scaling
from stoker.studies.scaling.point import PACKED

_HEADINGS = ("rule", "jobs", "node-hours", "shared disk", "local disk a node")
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class PendingJob:
    """A job that the run would start, apart from those that only write tables."""

    rule: str
    name: str
    node_hours: float
    """If it reaches its time limit."""
    planned: Job | None
    """None for a user's own rule."""
    obstacles: list[Obstacle]

    @property
    def is_skipped(self) -> bool:
        return any(one.rules_out for one in self.obstacles)

    @property
    def may_run(self) -> bool:
        return not any(one.rules_out and not one.may_lift for one in self.obstacles)


def node_hours(jobs: Sequence[PendingJob]) -> float:
    """The most that they can cost."""
    return sum(job.node_hours for job in jobs if job.may_run)


def table(planner: Planner, pending: Sequence[PendingJob]) -> str:
    """Lay out a row for each rule, and end with the verdict on the whole run."""
    jobs, by_rule = [job for job in pending if not job.is_skipped], defaultdict(list)
    for job in jobs:
        by_rule[job.rule].append(job)
    rows = [_row(rule, own) for rule, own in sorted(by_rule.items())] + [_row("total", jobs)]
    alignment = ("left", *["right"] * (len(_HEADINGS) - 1))
    lines = ["", tabulate(rows, _HEADINGS, disable_numparse=True, colalign=alignment)]
    if any(_UNKNOWN in cell for row in rows for cell in row[3:]):
        lines.append("The size of a dataset is unknown until it is packed.")
    if skipped := [job for job in pending if job.is_skipped]:
        hours = node_hours(skipped)
        lines.append(
            f"Left out: {counted(len(skipped), 'skipped point')}. See the warnings at the top."
            + f" If the smaller points lift them, they add {hours:,.1f} node-hours." * bool(hours)
        )
    if planner.launcher != "slurm":
        return "\n".join([*lines, f"{counted(len(jobs), 'job')}, on this machine."])
    hours, limit = node_hours(jobs), planner.settings.max_node_hours
    verdict = f"{counted(len(jobs), 'job')}, at most {hours:,.1f} node-hours."
    if limit and node_hours(pending) > limit:
        verdict += f" A real run is refused, since max_node_hours is {limit:g}."
    return "\n".join([*lines, verdict])


def warnings(planner: Planner, jobs: Sequence[PendingJob]) -> Iterator[str]:
    """Name the jobs that are skipped or bound to fail, in one line for each cause."""
    by_cause = defaultdict(list)
    for job in jobs:
        for obstacle in job.obstacles:
            by_cause[obstacle].append(job.name)
    for obstacle, (name, *others) in by_cause.items():
        unless = ", unless the smaller points show otherwise" * obstacle.may_lift
        fate = f" {'They are' if others else 'It is'} skipped{unless}." * obstacle.rules_out
        more = f" (and {len(others):,} more)" if others else ""
        yield f"warning: {name}{more} {obstacle.cause}{fate}"
    specs = [job.planned.spec for job in jobs if job.planned]
    yield from (f"warning: {shortage}" for shortage in shared_room.shortages(specs))
    if any(job.rule == scaling.MeasurePoint.model_fields["rule"].default for job in jobs):
        yield from _skipped_sources(planner)


def obstacles_of(
    planner: Planner, shape: Shape, job: Job | None, pending: Container[Path]
) -> list[Obstacle]:
    """Foresee a job's obstacles. `pending` are the records that this run makes."""
    found = job.spec.obstacles(pending) if job else None
    if job is None or found is None:
        asked = obstacles.of_request(planner, shape, job.spec if job else None)
        return [Obstacle(one.cause) for one in asked]
    # It keeps its record if its pack comes out the same.
    may_stay = job.reusable and JobRecord.read(job.record).outcome == OK
    if job.has_succeeded or may_stay:
        return []
    return [one for one in found if one.rules_out] or found


def _skipped_sources(planner: Planner) -> Iterator[str]:
    sizes = defaultdict(set)
    for record in scaling.left_out(planner):
        sizes[record.source, record.status].add(record.nodes)
    for (source, status), nodes in sizes.items():
        yield f"on {', '.join(map(str, sorted(nodes)))} nodes, the source {source} is {status}"
    sweep = scaling.sweep_settings(planner)
    plain = [source for source in sweep.sources if source not in PACKED]
    for name in sweep.workloads:
        dataset = planner.packings[planner.settings.workloads[name].dataset]
        if plain and not dataset.source:
            yield (
                f"for {name}, {' and '.join(plain)} {'are' if plain[1:] else 'is'} skipped: the "
                f"dataset {dataset.name} is only a pack. Give it the `path` of its files."
            )


def _row(label: str, jobs: Sequence[PendingJob]) -> tuple[str, ...]:
    """Packs stay, so they add up. Test files go with their job, so the largest counts."""
    spaces = [job.planned.spec.disk_space() for job in jobs if job.planned] or [DiskSpace()]
    kept = sum(space.shared or 0 for space in spaces if space.is_kept)
    shared = kept + max((space.shared or 0 for space in spaces if not space.is_kept), default=0)
    local = max(space.local or 0 for space in spaces)
    return (
        label,
        f"{len(jobs):,}",
        f"{hours:,.1f}" if (hours := node_hours(jobs)) else "-",
        _size(shared, any(space.shared is None for space in spaces)),
        _size(local, any(space.local is None for space in spaces)),
    )


def _size(known: int, has_unknown: bool) -> str:
    return " + ".join([format_size(known)] * bool(known) + [_UNKNOWN] * has_unknown) or "-"
