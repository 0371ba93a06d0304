"""Training speed under each of several codecs, from a staged sample."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from stoker.config.plan import Candidate
from stoker.studies import comparing
from stoker.studies.codecs.equations import NO_CODEC
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine import progress
from stoker.studies.engine.cache import coldest
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.rows import spread
from stoker.studies.engine.spec import NamedTier
from stoker.studies.scaling.point import Point
from stoker.studies.scaling.records import PointRecord
from stoker.studies.tune import points

# A codec costs no training time if it keeps this share of the speed.
KEPT_SHARE = 0.97


def speeds(
    job: JobContext,
    point: Point,
    sampling: Sampling,
    shared: NamedTier,
    codecs: Sequence[str],
    runs: int,
) -> dict[str, dict[str, Any]]:
    """Train under each of `codecs`, which include `none`, for the figures of its CodecSpeed."""
    done: dict[str, list[PointRecord]] = defaultdict(list)
    with points.shared_sample(sampling, shared, job.nodes, len(codecs)) as sample:
        packed = {codec: points.pack_sample(sample, codec) for codec in codecs}
        # The codecs take turns, so that drift hits all alike.
        for number in range(1, runs + 1):
            for codec, (pack, _) in packed.items():
                progress.log(f"{codec}, run {number} of {runs}")
                one_epoch = points.from_pack(point, pack).with_options(epochs=1)
                done[codec].append(points.run(job, one_epoch))
    rates = {codec: [run.samples_per_s or 0 for run in done[codec]] for codec in codecs}

    def relative(codec: str) -> comparing.Ratio:
        top, bottom = (comparing.settled(rates[name]) for name in (codec, NO_CODEC))
        among = len(codecs) - 1
        return comparing.Ratio(1) if codec == NO_CODEC else comparing.ratio(top, bottom, among)

    return {
        codec: {
            **spread("samples_per_s", rates[codec]),
            **relative(codec).cells("relative"),
            "ratio": packed[codec][1],
            "runs": runs,
            "cache": coldest(run.cache for run in done[codec]),
            "kind": done[codec][0].kind,
        }
        for codec in codecs
    }


def first_to_keep_up(
    ladder: Sequence[Candidate], relative: Mapping[str, float], tolerance: float
) -> Candidate:
    """Pick the first codec that costs no time, or else the last. One not tried is trusted."""
    least = KEPT_SHARE / (1 + tolerance)
    return next((codec for codec in ladder if relative.get(codec.name, 1) >= least), ladder[-1])
