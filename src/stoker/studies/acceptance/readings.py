"""Reads any figure from any table of results/, with the runs that are behind it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stoker.config.expect import Unit, amount
from stoker.quantities import counted
from stoker.studies import comparing
from stoker.studies.comparing import Ratio
from stoker.studies.engine import tables
from stoker.studies.engine.node_rates import NodeRate
from stoker.studies.engine.records import OK
from stoker.studies.engine.rows import Row
from stoker.studies.registry import STUDIES
from stoker.studies.scaling import table as sweep

# The columns that say what a row measured. Rows that agree in all of them are runs of one thing.
_LABELS = (
    *("tier", "workload", "dataset", "source", "method", "buffer", "case", "variant", "model"),
    *("recording", "stage", "codec", "mode", "test", "tool", "node", "nodes", "ranks"),
    *("ranks_per_node", "threads", "batch", "prefetch", "file_bytes", "transfer_bytes"),
)
# Those that a row's name always has.
PLACE = ("tier", "workload", "source", "nodes")
_UNITS = {
    "mib_per_s": "MiB/s",
    "mb_per_s": "MB/s",
    "_per_s": "/s",
    "_s": "s",
    "_ms": "ms",
    "_us": "µs",
    "bytes": "B",
    "hours": "h",
}
# A bandwidth that has no spread of its own is in proportion to one of these.
_SPREAD_FROM = {"mb_per_s": ("files_per_s", "images_per_s")}

Where = Mapping[str, Sequence[str]]


class Layout(NamedTuple):
    study: str
    columns: list[str]
    texts: list[str]


@functools.cache
def layouts() -> dict[str, Layout]:
    """By the name of each table."""
    found = {"scaling": Layout("scaling", sweep.COLUMNS, sweep.TEXT_COLUMNS)}
    for study, own in STUDIES.items():
        kinds: list[type[Row]] = [*own.rows, *[NodeRate] * (study in ("baseline", "scaling"))]
        for kind in kinds:
            columns, texts = [*kind.model_fields, "status"], [*kind.texts(), "status"]
            found[study + kind.part] = Layout(study, columns, texts)
    return found


@dataclass(frozen=True)
class Reading:
    """One figure of one thing that was measured."""

    labels: dict[str, str]
    value: float
    """As its table has it, or the median of a sweep's repeats."""
    unit: str
    runs: list[float]
    """Empty if the table keeps only the value."""
    interval: Ratio | None
    """That of a figure which is itself a comparison."""
    rows: pd.DataFrame

    @property
    def is_too_short(self) -> bool:
        return "too_short" in self.rows and bool((self.rows["too_short"] == 1).any())

    @property
    def kind(self) -> str:
        is_emulated = "kind" in self.rows and (self.rows["kind"] == "emulated").any()
        return "emulated" if is_emulated else "measured"

    @property
    def size(self) -> list[float]:
        """Orders the readings of one table from the smallest test to the largest."""
        return list(self.rows.filter(["nodes", "ranks", "threads", "batch"]).max().fillna(0))

    def over(self, other: Reading, among: int = 1) -> Ratio:
        """Divide it by another, whose value is not 0. Only positive runs give an interval."""
        if all(one.runs and min(one.runs) > 0 for one in (self, other)):
            return comparing.ratio(self.runs, other.runs, among)
        return Ratio(self.value / other.value)

    def estimate(self, among: int = 1) -> Ratio:
        """Return the value with its interval, which a single run or a lone value lacks."""
        if self.interval or len(self.runs) < 2:
            return self.interval or Ratio(self.value)
        ends = self.runs
        # The rule works on logarithms.
        if min(self.runs) > 0:
            mean = comparing.ratio(self.runs, [1] * len(self.runs), among)
            ends = [mean.low or 0, mean.high or 0]
        return Ratio(self.value, min(*ends, self.value), max(*ends, self.value))

    def basis(self) -> str:
        rows = self.rows
        runs = rows["runs"].max() if "runs" in rows else len(self.runs)
        reads = rows[rows["test"].str.endswith("read")] if "test" in rows else rows
        words = {
            "Measured" + " with emulated compute" * (self.kind == "emulated"): True,
            counted(int(runs), "run") if runs > 1 else "a single run": runs > 0,
            "no interval": self.estimate().low is None,
            "synthetic data": "synthetic" in rows and (rows["synthetic"] == 1).any(),
            "cache not cold": "cache" in reads and (reads["cache"] != "cold").any(),
            "too short to trust": self.is_too_short,
        }
        return ", ".join(word for word, holds in words.items() if holds)


def unit_of(column: str) -> str:
    """Every column but `rate` has its unit in its name."""
    name = column.removesuffix("_min").removesuffix("_max")
    return next((unit for end, unit in _UNITS.items() if name.endswith(end)), "")


def number_in(column: str, text: str) -> float:
    """Read a value of `where`, such as 4M for `transfer_bytes`. Raises ValueError."""
    try:
        number, unit = amount(text)
    except ValueError:
        raise ValueError(f"{column} holds numbers, and {text!r} is none. Correct it.") from None
    given, own = Unit.parse(unit or unit_of(column)), Unit.parse(unit_of(column))
    if given.dimension != own.dimension:
        raise ValueError(f"{column} is {own.dimension}, and {text} is not. Correct it.")
    return number * (given.factor / own.factor)


def chosen_rows(results: Path, table: str, where: Where) -> pd.DataFrame:
    """Return the rows that match and are no prediction. Those of failed jobs have empty cells."""
    _, columns, texts = layouts()[table]
    if not (path := results / f"{table}.csv").exists():
        return pd.DataFrame(columns=columns)
    rows = tables.read(path, columns, texts).replace({"status": {"": OK}})
    for column, values in where.items():
        if column in texts:
            cells, is_empty = rows[column].str.casefold(), rows[column] == ""
            matches = cells.isin([value.strip().casefold() for value in values])
        else:
            is_empty = rows[column].isna()
            matches = rows[column].isin([number_in(column, value) for value in values])
        rows = rows[matches | (is_empty & (rows["status"] != OK))]
    return rows[rows["kind"] != "predicted"] if "kind" in rows else rows


def read(results: Path, figure: str, where: Where, unit: str = "") -> list[Reading]:
    """Read TABLE.COLUMN. With a `unit` it is converted, and rows in another kind are left out."""
    table, _, column = figure.partition(".")
    rows = chosen_rows(results, table, where)
    rows = rows[(rows["status"] == OK) & rows[column].notna()]
    keys = [key for key in _LABELS if key in rows and key != column]
    found = []
    for _, own in rows.groupby(keys, sort=False, dropna=False) if keys else [(None, rows)]:
        if own.empty:
            continue
        first = own.iloc[0]
        stored = first["unit"] if column.startswith("rate") else unit_of(column)
        had, wanted = Unit.parse(stored), Unit.parse(unit or stored)
        if had.dimension != wanted.dimension:
            continue
        scale = had.factor / wanted.factor
        ends = [column + end for end in ("", "_low", "_high")]
        has_interval = len(own) == 1 and ends[1] in own
        reading = Reading(
            labels={key: text for key in keys if (text := _label(key, first[key]))},
            value=scale * own[column].median(),
            unit=unit or stored,
            runs=[scale * run for run in _runs(own, column, table)],
            interval=Ratio.from_cells(*(scale * first[ends])) if has_interval else None,
            rows=own,
        )
        found.append(reading)
    return found


def names(readings: Sequence[Reading], shown: Sequence[str] = ()) -> list[str]:
    """Name each by the labels in which they differ, and by those that are to be `shown`."""
    keys = [k for k in _LABELS if k in shown or len({one.labels.get(k) for one in readings}) > 1]
    return [", ".join(one.labels[key] for key in keys if key in one.labels) for one in readings]


def _label(key: str, cell: str | float) -> str:
    if isinstance(cell, str) or pd.isna(cell):
        return "" if pd.isna(cell) else str(cell)
    if key.endswith("_bytes"):
        size = f"{cell / 2**20:.4g}M" if cell >= 2**20 else f"{cell / 1024:.4g}K"
        return f"{key.removesuffix('_bytes')}s of {size}"
    is_count = key in ("nodes", "ranks", "threads")
    return counted(int(cell), key[:-1]) if is_count else f"{key.replace('_', ' ')} {cell:g}"


def _runs(rows: pd.DataFrame, column: str, table: str) -> list[float]:
    first = rows.iloc[0]
    if len(rows) > 1 or table == "scaling":
        return list(rows[column])
    if column == "rate" and first["rates"]:
        return list(map(float, first["rates"].split()))
    for timed in (column, *_SPREAD_FROM.get(column, ())):
        if f"{timed}_min" in rows and first[timed]:
            # These stand for the runs after the first. More of them would only narrow the interval.
            kept = [first[timed + end] for end in ("_min", "_max", "")]
            count = max(1, int(first["runs"]) - 1)
            return [run * first[column] / first[timed] for run in kept[:count]]
    return [first[column]] if first.get("runs") == 1 else []
