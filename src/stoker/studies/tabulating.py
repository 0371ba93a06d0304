"""Turns a study's records into its tables, results/STUDY*.csv."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from stoker.config.fields import expand_path
from stoker.config.settings import DEFAULT_TIERS
from stoker.files import write_atomically
from stoker.studies.acceptance import history
from stoker.studies.engine.node_rates import NodeRate
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import OK, JobRecord, read_bytes
from stoker.studies.registry import STUDIES
from stoker.studies.scaling import study as scaling
from stoker.studies.scaling.records import PointRecord

RESULTS = Path("results")
# What a prediction reads.
BASELINE_TABLES = [RESULTS / f"baseline{part}.csv" for part in ("", "_reads", "_workloads")]


class Tabulation(BaseModel, frozen=True):
    """All that a study's tables are made from."""

    study: str
    records: list[Path]
    left_out: list[PointRecord] = []
    """A sweep's points that get no job."""
    predict: list[int] = []
    tiers: dict[str, str | None] = {}
    """For each workload, the shared tier that holds its files."""
    counts_files: list[str] = []
    """The workloads that do not say how many files make a sample."""

    @classmethod
    def plan(cls, planner: Planner, study: str, records: list[Path]) -> Tabulation:
        if study != "scaling":
            return cls(study=study, records=records)
        sweep = scaling.sweep_settings(planner)
        workloads = {name: planner.settings.workloads[name] for name in sweep.workloads}
        return cls(
            study=study,
            records=records,
            left_out=scaling.left_out(planner),
            predict=sweep.predict if planner.launcher == "slurm" else [],
            tiers={name: _tier_of(planner, name) for name in workloads},
            counts_files=[name for name, own in workloads.items() if not own.files_per_sample],
        )

    def dump(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def is_current(self) -> bool:
        """Say whether the tables were made from these settings and records."""
        return self._digest_file.exists() and self._digest_file.read_text() == self._digest()

    def write(self) -> None:
        # pandas is slow to import from a shared file system, and planning does not need it.
        from stoker.studies.engine import tables

        if self.study == "scaling":
            self._write_sweep()
        records = list(map(JobRecord.read, self.records))
        for kind, path in zip(STUDIES[self.study].rows, tables_of(self.study), strict=False):
            tables.write(kind.table(records), path)
        # No rule has this as an output, so that the rules in projects of earlier releases still fit.
        by_node = RESULTS / f"{self.study}{NodeRate.part}.csv"
        by_node.unlink(missing_ok=True)
        if len(rates := NodeRate.table(records)):
            tables.write(rates, by_node)
        if starts := [one.started_at for one in records if one.outcome == OK and one.started_at]:
            history.keep(RESULTS, self.study, max(starts))
        write_atomically(self._digest_file, self._digest().encode())

    def _write_sweep(self) -> None:
        from stoker.studies.prediction import ceiling, prediction
        from stoker.studies.scaling import table

        found = [*map(PointRecord.read, self.records), *self.left_out]
        for name, tier in self.tiers.items() if self.predict else []:
            own = [record for record in found if record.workload == name]
            found += prediction.predict(
                own, self.predict, ceiling.Baseline.read(RESULTS, tier, name)
            )
        table.write(table.build(found, self.tiers, self.counts_files), *tables_of(self.study))

    @property
    def _digest_file(self) -> Path:
        return RESULTS / self.study / ".tables"

    def _digest(self) -> str:
        paths = [*self.records, *(BASELINE_TABLES if self.predict else [])]
        digest = hashlib.sha256(self.dump().encode())
        for path in paths:
            with suppress(FileNotFoundError):
                digest.update(read_bytes(path))
        return digest.hexdigest()


def tables_of(study: str) -> list[Path]:
    parts = [""] if study == "scaling" else [kind.part for kind in STUDIES[study].rows]
    return [RESULTS / f"{study}{part}.csv" for part in parts]


# Each table's study.
TABLES = {table: study for study in STUDIES for table in tables_of(study)}


def _tier_of(planner: Planner, workload: str) -> str | None:
    """Name the shared tier that holds a workload's files, or else the first."""
    settings = planner.settings
    source = planner.packings[settings.workloads[workload].dataset].source or Path()
    shared = {name: expand_path(t.path) for name, t in settings.tiers.items() if not t.local}
    holding = [name for name, path in shared.items() if source.is_relative_to(path)]
    return next(iter([*holding, *shared]), None if settings.tiers else DEFAULT_TIERS[0])
