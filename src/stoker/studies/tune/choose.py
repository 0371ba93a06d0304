"""The second job of `tune`: plans, tries the codecs in training (FanStore's Figure 8), and decides."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from stoker.config.plan import Candidate, Plan
from stoker.quantities import counted, format_size
from stoker.studies.codecs import equations
from stoker.studies.codecs.equations import NO_CODEC, Choice
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.spec import DiskSpace, NamedTier
from stoker.studies.tune import check, planning
from stoker.studies.tune.planning import RAW, Measurements
from stoker.studies.tune.points import TuningJob
from stoker.studies.tune.prediction import Situation
from stoker.studies.tune.rows import CodecSpeed, Decided, Note, Probed

# A partition is placed whole, so a node's room should hold many.
_PARTITIONS_PER_NODE = 32
# Of a node's memory, what the training leaves to the page cache.
_CACHE_SHARE = 0.7
# For packing the sample with a codec that is only tried.
_TRIAL_PACKING_S = 300


class Choose(TuningJob, frozen=True):
    """Chooses the codec and the partition size, and predicts what they give."""

    rule: Literal["tune_choose"] = "tune_choose"
    record_path: ClassVar[str] = "tune/{launcher}/choose"

    measurements: Measurements
    probe: Path
    pack_time_s: int
    sampling: Sampling
    shared: NamedTier
    also_try: list[str] | None
    """By default, two rejected codecs. If it is empty, none is tried at all."""
    runs: int

    def disk_space(self) -> DiskSpace:
        """The sample, and a pack of it for no codec, four planned ones and the others to try."""
        others = 2 if self.also_try is None else len(self.also_try)
        return DiskSpace(
            shared=0 if self.also_try == [] else (6 + others) * self.sampling.max_bytes
        )

    def measure(self, job: JobContext) -> None:
        (probed,), measured = Probed.of_record(self.probe), self.measurements
        situation = measured.situation(probed)
        candidates = planning.frontier(measured.codecs(probed.dataset_bytes, self.pack_time_s / 2))
        plan = measured.write_plan(probed, situation, candidates)
        choice = equations.choose(plan)
        ladder = situation.fallbacks(choice.codec, [RAW, *candidates])
        rejected, speeds = self._rejected(plan, probed), {}
        others = rejected[:1] + rejected[-1:] if self.also_try is None else self.also_try
        names = list(dict.fromkeys([NO_CODEC, *(codec.name for codec in ladder), *others]))
        if self.also_try != [] and len(names) > 1:
            point = self.tuned_point(probed, Path(), None)
            speeds = check.speeds(job, point, self.sampling, self.shared, names, self.runs)
        relative = {name: figures["relative"] for name, figures in speeds.items()}
        checked = check.first_to_keep_up(ladder, relative, plan.tolerance)
        codec = situation.pick(checked, candidates)
        verdicts = dict.fromkeys(rejected, "rejected") | {choice.codec: "planned"}
        verdicts |= {codec.name: "chosen", NO_CODEC: "baseline"}
        for name, figures in speeds.items():
            job.add(CodecSpeed(codec=name, verdict=verdicts.get(name, "other"), **figures))
        is_slow = (speeds.get(choice.codec, {}).get("relative_high") or 1) < 1
        for text in _explain(situation, choice, checked, codec, is_slow):
            job.add(Note(topic="plan", text=text))
        job.add(self._decided(probed, situation, codec))

    def _rejected(self, plan: Plan, probed: Probed) -> list[str]:
        """From the narrowest miss to the widest."""
        sample_bytes = min(probed.dataset_bytes, self.sampling.max_bytes)
        codecs = self.measurements.codecs(sample_bytes, _TRIAL_PACKING_S)
        verdicts = equations.choose(plan.model_copy(update={"codecs": codecs})).candidates
        misses = [verdict for verdict in verdicts if not verdict.fits and verdict.ratio > 1]
        return [miss.name for miss in sorted(misses, key=lambda v: v.decode_us - v.budget_us)]

    def _decided(self, probed: Probed, situation: Situation, codec: Candidate) -> Decided:
        stored_bytes = probed.dataset_bytes / codec.ratio
        partition_bytes = self.point.dataset.partition_bytes
        if stored_bytes + partition_bytes > situation.room_bytes:
            share = max(1 << 16, situation.room_bytes // _PARTITIONS_PER_NODE)
            partition_bytes = min(partition_bytes, share)
        staged_bytes = stored_bytes * situation.staged_share(codec.ratio)
        cache_bytes = _CACHE_SHARE * probed.memory_bytes
        is_cached = staged_bytes == stored_bytes <= cache_bytes
        step_samples = self.point.ranks * self.point.option("batch")
        return Decided(
            codec=codec.name,
            partition_bytes=partition_bytes,
            # The nodes share out the reading of one copy.
            stage_s=situation.shared.at(staged_bytes / situation.nodes),
            samples_per_s=step_samples / situation.predict_step_s(codec),
            later_samples_per_s=step_samples / situation.predict_step_s(codec, is_cached),
            fits_page_cache=probed.dataset_bytes <= cache_bytes,
        )


def _explain(
    situation: Situation, choice: Choice, checked: Candidate, codec: Candidate, is_slow: bool
) -> Iterator[str]:
    yield (
        f"From RAM a step takes {1000 * situation.step_s:,.0f} ms, and the I/O is "
        f"{'synchronous' if situation.is_sync else 'asynchronous'}. The plan's codec is {choice.codec}."
    )
    yield from (f"{v.name}, ratio {v.ratio:.2f}: {v.why}." for v in choice.candidates)
    if checked.name != choice.codec:
        found = "slowed the training" if is_slow else "was not shown to keep the training's speed"
        yield f"{choice.codec} {found} when it was tried, so {checked.name} replaces it."
    if codec != checked:
        yield f"{codec.name} is used instead, since more of its pack fits on the nodes."
    yield f"With the plan's codec the data needs {counted(choice.min_nodes or 1, 'node')}."
    if choice.max_nodes:
        yield f"The largest batch keeps {counted(choice.max_nodes, 'node')} busy."
    else:
        yield "The most nodes worth using is unknown without max_batch and min_batch_per_gpu."
    if (share := situation.staged_share(codec.ratio)) < 1:
        unstaged_s = situation.read_s(codec.ratio, 0)
        small, large = (
            unstaged_s / situation.read_s(codec.ratio, share, first) - 1 for first in (True, False)
        )
        yield (
            f"{format_size(situation.room_bytes)} a node holds {share:.0%} of the pack. Staging the small "
            f"files is predicted to make reads {small:.0%} faster, and the large ones {large:.0%}."
        )
