"""A workload's first epoch, later epochs and whole job, on more nodes than were measured.

A rate is the lesser of what the ranks can take and, where the data must cross from the shared tier,
what that can give.

The tier's rate comes from the source's starved points, or else from the baseline, or else for a
pack from the fastest staging that was seen. A pack is also staged while the training starts up, so
its real first epoch may be faster than that.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from stoker.config.workloads import MAX_REACH
from stoker.quantities import counted
from stoker.studies.engine.records import OK, SKIPPED
from stoker.studies.prediction import ceiling
from stoker.studies.prediction.ceiling import Baseline, Estimate, Readers
from stoker.studies.scaling.records import FED_SHARE, LEAST_TIMED_S, PointRecord

# The range widens by this for each doubling, for what no small job shows.
DOUBT_PER_DOUBLING = 0.04
# No prediction rests on repeats further apart than this.
MOST_SPREAD = 1.25
# The sources whose first epoch waits for the shared tier. The others stage before it.
_FETCHING = ("shared", "cache", "store")
# The page cache may save this much more than a reshuffled epoch lets it, by chance.
_CHANCE_SAVING = 0.1

Points = Sequence[PointRecord]
Limit = tuple[Estimate, str]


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
            figures: dict[str, Any]
            if flaw := flaws[source]:
                figures = {
                    "outcome": SKIPPED,
                    "status": f"{SKIPPED}: it is not predicted, as {flaw}",
                }
            else:
                figures = _figures(own, sound, nodes, tier)
            predicted.append(_as_record(last, nodes, **figures))
    return predicted


def _flaw(own: Points) -> str | None:
    """Say why one source's points cannot bear a prediction, and what to do about it."""
    for size in sorted({point.nodes for point in own}):
        repeats, where = [point for point in own if point.nodes == size], counted(size, "node")
        if (timed_s := min(point.timed_s or 0 for point in repeats)) < LEAST_TIMED_S:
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


def _figures(own: Points, done: Points, nodes: int, tier: Baseline) -> dict[str, Any]:
    rates = _first_rates(own)
    compute = _extend_steps(_fed_rates(own, done) if own[0].source in _FETCHING else rates, nodes)
    first, limit = compute, "compute"
    if own[0].source in _FETCHING:
        # Unless something shows the tier's limit, it may lie just above what the tier gave.
        unknown = Estimate(rates[max(rates)], math.inf, math.inf), ""
        storage, basis = _tier_limit(own, done, nodes, tier) or unknown
        first = Estimate(*map(min, compute, storage))
        limit = f"storage, by {basis}" if storage.likely < compute.likely else limit
    later = _later_rate(own, nodes, first.likely, compute.likely)
    low, _, high = _widen(first, own, nodes)
    return {
        "samples_per_s": first.likely,
        "predicted_range": (low, high),
        "limited_by": limit,
        "later_samples_per_s": later,
        **_whole_job(own, nodes, first.likely, later),
    }


def _tier_limit(own: Points, done: Points, nodes: int, tier: Baseline) -> Limit | None:
    """The most samples a second that the shared tier can give this source's first epoch."""
    point, rates = own[0], _first_rates(own)
    measured = _from_baseline(point, nodes, tier)
    if starved := _starved_limit(own, done, nodes):
        # Points that are still gaining on the tier would be extended past it.
        if measured and (most := max(starved.low, measured.likely)) < starved.likely:
            return starved._replace(likely=most), "the baseline"
        return starved, "the starved points"
    gave = max([*rates.values(), *filter(None, map(_staging_rate, own))])
    plain = _starved_limit([r for r in done if r.source == "shared"], done, nodes)
    if plain and point.source == "cache":
        return Estimate(*(max(gave, rate) for rate in plain)), "the starved points"
    gave = max(gave, plain.likely) if plain else gave
    if measured:
        # A tier may give a crowd less than it gave the baseline's few nodes.
        likely, high = (max(gave, rate) for rate in measured[1:])
        return Estimate(rates[max(rates)], likely, high), "the baseline"
    # The tier has a limit, and a pack's is known only to be no lower than this.
    return (Estimate(rates[max(rates)], gave, math.inf), "the staging rate") if plain else None


def _starved_limit(own: Points, done: Points, nodes: int) -> Estimate | None:
    rates, fed = _first_rates(own), _fed_rates(own, done)
    starved = {size: rate for size, rate in rates.items() if rate < FED_SHARE * fed[size]}
    if not rates or max(rates) not in starved:
        return None
    limit = ceiling.extend(starved, nodes)
    # The tier gave the smaller sizes all that they took, which also bounds its growth.
    return limit._replace(
        high=max(limit.likely, min(limit.high, ceiling.extend(rates, nodes).high))
    )


def _from_baseline(point: PointRecord, nodes: int, tier: Baseline) -> Estimate | None:
    if not (point.dataset_files and point.dataset_bytes and point.files_per_sample):
        return None
    if point.source != "store":
        per_node = point.ranks // point.nodes * (point.threads or 1)
        file_bytes = point.dataset_bytes / point.dataset_files
        return tier.samples_per_s(nodes, Readers(per_node, file_bytes, point.files_per_sample))
    stored_bytes = point.stored_bytes or point.dataset_bytes
    return tier.streamed_per_s(nodes, stored_bytes / point.dataset_files * point.files_per_sample)


def _staging_rate(point: PointRecord) -> float | None:
    """In samples a second. It is a lower bound, since staging gives way to the job."""
    if not (point.source == "store" and point.store and point.stored_bytes and point.epoch_samples):
        return None
    share = min(1, sum(node["shared_bytes"] for node in point.store) / point.stored_bytes)
    return float(share * point.epoch_samples / max(node["stage_s"] for node in point.store))


def _later_rate(own: Points, nodes: int, first: float, compute: float) -> float | None:
    rates, firsts = _medians(own, lambda point: point.later_samples_per_s), _first_rates(own)
    if (most := max(firsts)) not in rates:
        return None
    if own[0].source != "shared":
        # Each node brings its own storage, so only the step's own growth is left.
        return _extend_steps(rates, nodes).likely
    saved, epochs = max(0, 1 - firsts[most] / rates[most]), max(2, own[0].epochs or 0)
    if saved > _reshuffled_hits(most, epochs) + _CHANCE_SAVING:
        # Each node keeps its files, so the page cache serves as many of them at any size.
        return min(compute, _extend_steps(rates, nodes).likely)
    saved *= _reshuffled_hits(nodes, epochs) / _reshuffled_hits(most, epochs)
    return min(compute, first / (1 - saved))


def _reshuffled_hits(nodes: int, epochs: int) -> float:
    """The share of its later reads that a node has made before, if each epoch deals files anew."""
    return statistics.fmean(1 - (1 - 1 / nodes) ** before for before in range(1, epochs))


def _whole_job(own: Points, nodes: int, first: float, later: float | None) -> dict[str, Any]:
    """Start-up, staging and exit grow in a line with the nodes. So may a synthetic dataset."""
    sizes = _medians(own, lambda point: point.epoch_samples)
    rest_s, most = _medians(own, _rest_s), max(point.nodes for point in own)
    if most not in rest_s:
        return {}
    grows = sizes[most] / sizes[min(sizes)] > math.sqrt(most / min(sizes))
    samples, epochs = sizes[most] * (nodes / most if grows else 1), _epochs(own[0])
    slope = statistics.linear_regression([*rest_s], [*rest_s.values()])[0] if len(rest_s) > 1 else 0
    job_s = max(0, rest_s[most]) + max(0, slope) * (nodes - most)
    job_s += samples / first + ((epochs - 1) * samples / later if later else 0)
    return {"epoch_samples": samples, "job_s": job_s}


def _epochs(point: PointRecord) -> float:
    """A script that ran to its end has shown how many epochs it has."""
    if point.timed_share == 1 and point.samples and point.epoch_samples:
        return point.samples / point.epoch_samples if point.later_samples_per_s else 1
    return point.epochs or 1


def _rest_s(point: PointRecord) -> float | None:
    """The part of a whole job that is in no epoch."""
    if not (point.job_s and point.epoch_samples and point.samples_per_s):
        return None
    later_s = (_epochs(point) - 1) / (point.later_samples_per_s or math.inf)
    return point.job_s - point.epoch_samples * (1 / point.samples_per_s + later_s)


def _medians(points: Points, figure: Callable[[PointRecord], float | None]) -> dict[int, float]:
    by_size = defaultdict(list)
    for point in points:
        if (value := figure(point)) is not None:
            by_size[point.nodes].append(value)
    return {size: statistics.median(values) for size, values in by_size.items()}


def _first_rates(points: Points) -> dict[int, float]:
    return _medians(points, lambda point: point.samples_per_s)


def _fed_rates(own: Points, done: Points) -> dict[int, float]:
    """What the ranks take when they do not wait for input, at each size of `own`."""

    def fastest(point: PointRecord) -> tuple[float, float]:
        later = point.later_samples_per_s or 0, point.later_utilization or 1
        return max((point.samples_per_s or 0, point.utilization or 1), later)

    fed = {}
    for size in {point.nodes for point in own}:
        points = [point for point in done if point.nodes == size]
        best = max(points, key=fastest)
        if fastest(best)[1] < FED_SHARE and best.step_ms and best.batch:
            fed[size] = best.ranks * best.batch * 1000 / best.step_ms
        else:
            fed[size] = statistics.median(fastest(p)[0] for p in points if p.source == best.source)
    return fed


def _extend_steps(rates: Mapping[int, float], nodes: int) -> Estimate:
    """A collective's depth, and so a step's time, grows with the logarithm of the size."""
    most = max(rates)
    seconds = [size / rate for size, rate in rates.items()]
    depths = [math.log2(size) for size in rates]
    slope = statistics.linear_regression(depths, seconds).slope if len(rates) > 1 else 0
    added_s = max(0, slope) * math.log2(nodes / most)
    return Estimate(*(nodes / (most / rates[most] + times * added_s) for times in (2, 1, 0)))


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
