"""A workload's throughput on more nodes than were measured.

It is the lesser of what the ranks can take and, for `shared`, what the tier can give.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stoker.config.workloads import MAX_REACH
from stoker.quantities import counted
from stoker.studies.engine.records import OK, SKIPPED
from stoker.studies.prediction import ceiling
from stoker.studies.prediction.ceiling import Baseline, Estimate
from stoker.studies.scaling.records import PointRecord

# A point under this share of its speed without input waits is starved.
FED_SHARE = 0.9
# The range widens by this for each doubling, for what no small job shows.
DOUBT_PER_DOUBLING = 0.04
# No prediction rests on a point timed for less than this, or on repeats further apart than this.
LEAST_TIMED_S, MOST_SPREAD = 3, 1.25

Points = Sequence[PointRecord]


def predict(records: Points, node_counts: Iterable[int], tier: Baseline) -> list[PointRecord]:
    """From one workload's records. Sizes out of a source's reach are left out."""
    done = [record for record in records if record.outcome == OK]
    by_source = {r.source: [other for other in done if other.source == r.source] for r in done}
    flaws = {source: _flaw(own) for source, own in by_source.items()}
    sound = [record for record in done if not flaws[record.source]]
    predicted = []
    for source, own in sorted(by_source.items()):
        last = max(own, key=lambda record: record.nodes)
        for nodes in sorted(set(node_counts)):
            if not last.nodes < nodes <= MAX_REACH * last.nodes:
                continue
            if flaw := flaws[source]:
                status = f"{SKIPPED}: it is not predicted, as {flaw}"
                predicted.append(_as_record(last, nodes, outcome=SKIPPED, status=status))
                continue
            rate, limit = _estimate(own, sound, nodes, tier)
            low, likely, high = _widen(rate, own, nodes)
            figures = {"samples_per_s": likely, "predicted_range": (low, high), "limited_by": limit}
            predicted.append(_as_record(last, nodes, **figures))
    return predicted


def _flaw(own: Points) -> str | None:
    """Say why one source's points cannot bear a prediction, and what to do about it."""
    for size in sorted({point.nodes for point in own}):
        repeats, where = [point for point in own if point.nodes == size], counted(size, "node")
        if (timed_s := min(map(_timed_s, repeats))) < LEAST_TIMED_S:
            return (
                f"the point on {where} was timed for only {timed_s:.1f} s. Use a larger dataset "
                f"or `duration`, for at least {LEAST_TIMED_S} s."
            )
        rates = [point.samples_per_s or 0 for point in repeats]
        if max(rates) > MOST_SPREAD * min(rates):
            return (
                f"the repeats on {where} differ by {max(rates) / min(rates) - 1:.0%}. Measure "
                "them again with a longer `duration`, or on quieter nodes."
            )
    return None


def _timed_s(point: PointRecord) -> float:
    """A record of Stoker 0.1 was timed for one epoch at most."""
    epoch_samples = (point.dataset_files or 0) / (point.files_per_sample or 1)
    return point.timed_s or epoch_samples / (point.samples_per_s or math.inf)


def _estimate(own: Points, done: Points, nodes: int, tier: Baseline) -> tuple[Estimate, str]:
    rates = _median_rates(own)
    if own[0].source != "shared":
        # Each node brings its own storage, so only the step's own growth is left.
        return _extend_steps(rates, nodes), "compute"
    fed = {size: _fed_rate([r for r in done if r.nodes == size]) for size in rates}
    compute, most = _extend_steps(fed, nodes), max(rates)
    starved = {size: rate for size, rate in rates.items() if rate < FED_SHARE * fed[size]}
    if most in starved:
        storage, basis = ceiling.extend(starved, nodes), "the starved points"
        # The tier gave the smaller sizes all that they took, which also bounds its growth.
        highest = max(storage.likely, min(storage.high, ceiling.extend(rates, nodes).high))
        storage = storage._replace(high=highest)
    elif from_tier := _tier_limit(own[0], nodes, tier):
        # A tier may give a crowd less than it gave the baseline's few nodes.
        likely, high = (max(rate, rates[most]) for rate in from_tier[1:])
        storage, basis = Estimate(rates[most], likely, high), "the baseline"
    else:
        # Nothing has shown the tier's limit, which may lie just above what it gave.
        return compute._replace(low=min(compute.low, rates[most])), "compute"
    limit = f"storage, by {basis}" if storage.likely < compute.likely else "compute"
    return Estimate(*map(min, compute, storage)), limit


def _median_rates(points: Points) -> dict[int, float]:
    by_size = defaultdict(list)
    for point in points:
        by_size[point.nodes].append(point.samples_per_s or 0)
    return {size: statistics.median(rates) for size, rates in by_size.items()}


def _fed_rate(points: Points) -> float:
    """What the ranks of one size take when they do not wait for input."""
    best = max(points, key=lambda point: point.samples_per_s or 0)
    if (best.utilization or 1) < FED_SHARE and best.step_ms and best.batch:
        return best.ranks * best.batch * 1000 / best.step_ms
    return statistics.median(p.samples_per_s or 0 for p in points if p.source == best.source)


def _extend_steps(rates: Mapping[int, float], nodes: int) -> Estimate:
    """A collective's depth, and so a step's time, grows with the logarithm of the size."""
    most = max(rates)
    seconds = [size / rate for size, rate in rates.items()]
    depths = [math.log2(size) for size in rates]
    slope = statistics.linear_regression(depths, seconds).slope if len(rates) > 1 else 0
    added_s = max(0, slope) * math.log2(nodes / most)
    return Estimate(*(nodes / (most / rates[most] + times * added_s) for times in (2, 1, 0)))


def _tier_limit(point: PointRecord, nodes: int, tier: Baseline) -> Estimate | None:
    if not (point.dataset_files and point.dataset_bytes and point.files_per_sample):
        return None
    # One number of nodes cannot show whether the tier or a node's own link is the limit.
    if len(rates := tier.own_files_per_s()) > 1:
        limit = ceiling.extend(rates, nodes)
    elif rates := tier.files_per_s(point.dataset_bytes / point.dataset_files):
        limit = ceiling.extend(rates, nodes * point.ranks // point.nodes * (point.threads or 1))
    else:
        return None
    return Estimate(*(rate / point.files_per_sample for rate in limit))


def _widen(rate: Estimate, own: Points, nodes: int) -> Estimate:
    """By the spread of the largest size's repeats, and by the distance from it."""
    most = max(point.nodes for point in own)
    repeats = [point.samples_per_s or 0 for point in own if point.nodes == most]
    middle, doubt = statistics.median(repeats), (1 + DOUBT_PER_DOUBLING) ** math.log2(nodes / most)
    low, high = rate.low * min(repeats) / middle / doubt, rate.high * max(repeats) / middle * doubt
    return Estimate(low, rate.likely, high)


def _as_record(last: PointRecord, nodes: int, **figures: Any) -> PointRecord:
    same = {"workload", "source", "launcher", "synthetic", "throughput", "epochs", "batch"}
    return PointRecord(
        **last.model_dump(include=same),
        nodes=nodes,
        ranks=nodes * last.ranks // last.nodes,
        gpus=nodes * last.gpus // last.nodes,
        repeat=1,
        kind="predicted",
        **figures,
    )
