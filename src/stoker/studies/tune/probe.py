"""The first job of `tune`: the workload as it is, profiled, and then from a sample in RAM."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar, Literal

from stoker.analysis.recorder import sidecar
from stoker.errors import StokerError
from stoker.runtime.training import READER_THREADS, SYNCHRONOUS_MODELS
from stoker.studies.codecs.equations import NO_CODEC
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine import nodes
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.scratch import MeasureFreeSpace
from stoker.studies.engine.spec import DiskSpace, NamedTier
from stoker.studies.scaling.point import Point
from stoker.studies.scaling.records import PointRecord
from stoker.studies.tune import points
from stoker.studies.tune.rows import Note, Probed

RAM = "/dev/shm"
# Other reader settings must be this much faster than the workload's own.
_CLEAR_GAIN = 1.03


class Probe(points.TuningJob, frozen=True):
    """Measures the workload as it is, and how fast it could be."""

    rule: Literal["tune_probe"] = "tune_probe"
    record_path: ClassVar[str] = "tune/{launcher}/probe"

    sampling: Sampling
    shared: NamedTier
    fast: NamedTier
    io: str | None

    def disk_space(self) -> DiskSpace:
        return DiskSpace(shared=2 * self.sampling.max_bytes)

    def measure(self, job: JobContext) -> None:
        from stoker.analysis.advice.ranking import advise

        source = self.point.dataset.source
        assert source
        before = points.run(job, self.point.model_copy(update={"profile": True}))
        profile = points.profile_folder(job)
        for finding in advise([profile], source).findings:
            job.add(Note(topic="profile", text=f"{finding.rule}: {finding.evidence}"))
        readers = [self._readers(self.point.with_options(**r), profile) for r in self.readers]
        rates = self._rates_from_ram(job, before)
        best = max(range(len(rates)), key=lambda at: rates[at] / (_CLEAR_GAIN if at else 1))
        threads, is_sync = readers[best]
        spaces = nodes.on_each(MeasureFreeSpace(tier=self.fast))
        job.add(
            Probed(
                **before.model_dump(
                    include={"samples_per_s", "later_samples_per_s", "cache", "kind"}
                ),
                **before.model_dump(include={"files_per_sample", "dataset_files", "dataset_bytes"}),
                **{key: min(node[key] for node in spaces) for key in spaces[0]},
                readers=best,
                ram_samples_per_s=rates[best],
                threads=threads,
                is_sync=self.io == "sync" if self.io else is_sync,
            )
        )

    def _rates_from_ram(self, job: JobContext, before: PointRecord) -> list[float]:
        """For each setting of the readers."""
        with points.shared_sample(self.sampling, self.shared, self.machine.nodes, 1) as sample:
            pack, _ = points.pack_sample(sample, NO_CODEC)
            point = points.from_pack(self.point, pack).model_copy(update={"local": RAM})
            tries = [point.with_options(epochs=1, **readers) for readers in self.readers]
            try:
                return [points.run(job, one).samples_per_s or 0 for one in tries]
            except StokerError as error:
                # A script may need files that the sample lacks.
                if not before.step_ms:
                    raise StokerError(
                        f"on a sample in RAM, {error} Try a larger tune.max_files."
                    ) from None
                text = f"The step time is that of the first run without its waits, since on a sample {error}"
                job.add(Note(topic="plan", text=text))
                return [1000 * before.ranks * self.point.option("batch") / before.step_ms]

    def _readers(self, point: Point, profile: Path) -> tuple[int, bool]:
        """How many read on a node, and whether a step waits for them."""
        if point.command is None:
            own = point.option("threads", READER_THREADS)
            waits = any(f"--model={name}" in point.driver_options for name in SYNCHRONOUS_MODELS)
            is_sync = point.option("prefetch", not waits) == 0
            return own * point.ranks // point.hosts, is_sync
        assert point.dataset.source
        tops = (point.dataset.source, point.dataset.source.resolve())
        processes = [
            [
                row
                for folder, row in process.reading.items()
                if any(map(Path(folder).is_relative_to, tops))
            ]
            for path in profile.rglob(f"*{sidecar.SUFFIX}")
            for process in sidecar.read_processes(path)
        ]
        reading = [rows for rows in processes if rows]
        threads = sum(max(row.threads for row in rows) for rows in reading)
        in_main = sum(2 * row.main_thread_files - row.files for rows in reading for row in rows) > 0
        # A loader's workers are further processes, and may be new ones in each epoch.
        return max(1, threads // point.hosts), in_main and len(reading) <= point.ranks
