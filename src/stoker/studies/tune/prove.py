"""The last job of `tune`: the workload as it is and from the new pack, in turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from stoker.studies import comparing
from stoker.studies.codecs.equations import NO_CODEC
from stoker.studies.comparing import Ratio
from stoker.studies.engine import progress
from stoker.studies.engine.cache import coldest
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.records import JobRecord
from stoker.studies.engine.spec import DiskSpace
from stoker.studies.packing import dataset_bytes
from stoker.studies.scaling.records import PointRecord
from stoker.studies.tune import export, points
from stoker.studies.tune.prediction import Schedule, break_even_epochs
from stoker.studies.tune.rows import Decided, Note, Probed, TuningStage

Figures = dict[str, Any]


class Prove(points.TuningJob, frozen=True):
    """Measures the workload before and after tuning, and writes what keeps the gain."""

    rule: Literal["tune_prove"] = "tune_prove"
    record_path: ClassVar[str] = "tune/{launcher}/prove"

    pack: Path
    capacity: int | None
    sbatch: list[str]
    has_sweep: bool
    probe: Path
    choice: Path
    repack: Path
    runs: int = 1

    def disk_space(self) -> DiskSpace:
        return DiskSpace(local=self.capacity or dataset_bytes(self.point.dataset))

    def measure(self, job: JobContext) -> None:
        (probed,), (decided,) = Probed.of_record(self.probe), Decided.of_record(self.choice)
        tuned = self.tuned_point(probed, self.pack, self.capacity)
        before, after = [], []
        for number in range(1, self.runs + 1):
            progress.log(f"before and after, run {number} of {self.runs}")
            before.append(points.run(job, self.point))
            after.append(points.run(job, tuned))
        pack_s = JobRecord.read(self.repack).elapsed_s or 0
        for row in self._stages(probed, decided, before, after, pack_s):
            job.add(row)
        packed = "uncompressed" if decided.codec == NO_CODEC else f"compressed with {decided.codec}"
        job.add(Note(topic="plan", text=f"The new pack is {packed}."))
        if decided.fits_page_cache:
            text = "The dataset fits in a node's page cache anyway, which helps later epochs."
            job.add(Note(topic="plan", text=text))
        export.write_overlay(tuned, decided, self.readers[probed.readers], self.has_sweep)
        export.write_script(tuned, self.sbatch)

    def _stages(
        self,
        probed: Probed,
        decided: Decided,
        before: Sequence[PointRecord],
        after: Sequence[PointRecord],
        pack_s: float,
    ) -> Iterator[TuningStage]:
        samples, epochs = (
            probed.dataset_files / probed.files_per_sample,
            self.point.option("epochs"),
        )

        def schedule(stage: Figures, start_s: float) -> Schedule:
            rates = (stage[key] for key in ("samples_per_s", "later_samples_per_s"))
            return Schedule(start_s, *(samples / rate for rate in rates))

        # Taking cached files to be as fast as RAM can only understate the gain.
        cached = probed.ram_samples_per_s if decided.fits_page_cache else 0
        old_s, old = _summarise(before, cached, samples, epochs)
        new_s, new = _summarise(after, decided.later_samples_per_s, samples, epochs)
        guess = decided.model_dump(include={"samples_per_s", "later_samples_per_s", "stage_s"})
        guess |= {"kind": "predicted", "later_kind": "predicted", "cache": "unverified"}
        # Staging goes on behind the first epoch, which cannot end before it.
        first_s = max(guess["stage_s"], samples / guess["samples_per_s"])
        guess |= {"samples_per_s": samples / first_s, "stage_s": 0}
        # Start-up and exit are taken to stay as they were.
        rest_s = max(0, old["total_s"] - schedule(old, 0).total_s(epochs))
        guess["total_s"] = schedule(guess, rest_s).total_s(epochs)
        new["shared_reads"] = max(sum(node["shared_reads"] for node in run.store) for run in after)
        for name, stage, gain in (
            ("before", old, Ratio(1)),
            ("predicted", guess, Ratio(old["total_s"] / guess["total_s"])),
            ("after", new, comparing.ratio(old_s, new_s)),
        ):
            packing_s = 0 if stage is old else pack_s
            own = schedule(stage, stage["stage_s"] + packing_s)
            even = break_even_epochs(schedule(old, 0), own)
            pays = math.isfinite(even) and (stage is not new or gain.is_above_one)
            derived = {
                "stage": name,
                "pack_s": packing_s,
                "first_epoch_s": own.first_epoch_s,
                "later_epoch_s": own.later_epoch_s,
                "break_even_epochs": even if pays else None,
                "epochs": epochs,
                "synthetic": self.point.dataset.is_synthetic,
            }
            yield TuningStage.model_validate(self.labels() | stage | derived | gain.cells("gain"))


def _summarise(
    runs: Sequence[PointRecord], expected_later: float, samples: float, epochs: int
) -> tuple[list[float], Figures]:
    """Return each run's whole job, and their means."""

    def mean(key: str) -> float | None:
        values = [getattr(run, key) for run in runs]
        return None if None in values else statistics.fmean(values)

    def total_s(run: PointRecord) -> float:
        """Later epochs that could not be timed are taken to be as fast as is expected."""
        assert run.samples_per_s
        start_s = (run.stage_s or 0) + (run.startup_s or 0)
        later_s = (epochs - 1) / max(run.samples_per_s, expected_later)
        return run.job_s or start_s + samples * (1 / run.samples_per_s + later_s)

    totals_s = list(map(total_s, runs))
    first, later, wait_s = mean("samples_per_s") or 0, mean("later_samples_per_s"), mean("wait_s")
    return totals_s, {
        "samples_per_s": first,
        "later_samples_per_s": later or max(first, expected_later),
        "later_kind": runs[0].kind if later else "predicted",
        "stage_s": mean("stage_s"),
        "total_s": statistics.fmean(totals_s),
        "wait_s": wait_s,
        "timed_share": mean("timed_share"),
        "runs": len(runs),
        "kind": runs[0].kind,
        "cache": coldest(run.cache for run in runs),
    }
