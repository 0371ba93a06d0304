"""Reports the passing mark of a sweep's MLPerf Storage preset, beside the rules that it rests on."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from stoker.config.presets import PRESETS
from stoker.config.workloads import Workload
from stoker.project.provenance import FILE_NAME, Provenance
from stoker.report import mlperf_rules
from stoker.report.blocks import Section
from stoker.studies.scaling import table
from stoker.studies.scaling.records import PointRecord

ORDER = 11


def sections(results: Path) -> Iterator[Section]:
    if not ((results / "scaling.csv").exists() and (results / FILE_NAME).exists()):
        return
    rows = table.read(results / "scaling.csv")
    rows = rows[table.is_measured(rows)].dropna(
        subset=["passing_utilization", "utilization", "file_bytes", "files_per_sample"]
    )
    for name, runs in rows.groupby("workload"):
        config = Provenance.model_validate_json((results / FILE_NAME).read_bytes()).config
        given = config.get("workloads", {}).get(name, {})
        preset = PRESETS.get(given.get("emulate"))
        # The config may have changed since the sweep.
        if preset and (runs["passing_utilization"] == preset.passing_utilization).all():
            yield _section(str(name), Workload.model_validate(given), runs, results)


def _section(name: str, workload: Workload, runs: pd.DataFrame, results: Path) -> Section:
    """Judge the largest size, and there the source that has the fewest runs."""
    runs = runs[runs["ranks"] == runs["ranks"].max()]
    sources = {s: own for s in table.SOURCE_NAMES if len(own := runs[runs["source"] == s])}
    reached = ", and ".join(
        f"{own['utilization'].mean():.1%} from {table.SOURCE_NAMES[source]}"
        for source, own in sources.items()
    )
    fewest, size = min(sources.values(), key=len), table.size_of(runs.iloc[0])
    findings = mlperf_rules.of_training(workload, fewest, _host_memory_bytes(results, name))
    answer = (
        f"MLPerf Storage passes {workload.emulate} at {runs['passing_utilization'].max():.0%} "
        f"utilization over all epochs. On {size}, with emulated compute, the first epoch reached "
        f"{reached}. {mlperf_rules.tally(findings)}"
    )
    rules = mlperf_rules.table(findings, f"{name} on {size}")
    return Section(f"MLPerf Storage's rules: {name}", [rules], [answer])


def _host_memory_bytes(results: Path, workload: str) -> int | None:
    """The most that any rank of the emulator has noted."""
    records = map(PointRecord.read, results.glob(f"scaling/*/{quote(workload, safe='')}/*/*.json"))
    noted = (notes.get("host_memory_bytes") for record in records for notes in record.notes)
    return max(filter(None, noted), default=None)
