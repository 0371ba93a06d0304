"""Judges the config's expectations: pass, fail or cannot tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from stoker.config.expect import Expectation, Unit
from stoker.config.loader import suggestion
from stoker.config.settings import DEFAULT_TIERS, Settings
from stoker.errors import StokerError
from stoker.studies import comparing
from stoker.studies.acceptance import readings
from stoker.studies.acceptance.readings import Reading
from stoker.studies.baseline.tools import SMALL_FILE_TESTS
from stoker.studies.comparing import Ratio
from stoker.studies.engine.records import OK

PASS, FAIL, UNKNOWN = "pass", "fail", "cannot tell"
# The exit status of a run, by its worst verdict. Snakemake has 2 for a wrong command line.
STATUS = {FAIL: 1, UNKNOWN: 3, PASS: 0}
_SHARES = ("share", "utilization", "efficiency")


@dataclass(frozen=True)
class Verdict:
    """On one row that an expectation chose, or on its lack of any."""

    expectation: str
    verdict: str
    study: str
    figure: str
    wanted: str
    row: str = ""
    value: float | None = None
    value_low: float | None = None
    value_high: float | None = None
    unit: str = ""
    basis: str = ""
    kind: str = "measured"
    remedy: str = ""

    @property
    def found(self) -> str:
        if self.value is None:
            return "no figure"
        return spelled(Ratio(self.value, self.value_low, self.value_high), self.unit)

    def __str__(self) -> str:
        subject = f"{self.expectation} ({self.row})" if self.row else self.expectation
        text = f"{self.verdict}: {subject}: {self.found}, where {self.wanted} is expected."
        return f"{text} {self.remedy}".strip()


def spelled(figure: Ratio, unit: str) -> str:
    """Write a figure with its interval, such as `124 MB/s (121 to 127)`."""

    def digits(number: float) -> str:
        return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"

    text = digits(figure.likely) + " " * (unit[:1].isalpha() and unit != "x") + unit
    if figure.low is None or figure.high is None:
        return text
    return f"{text} ({digits(figure.low)} to {digits(figure.high)})"


def within(figure: Ratio, least: float, most: float) -> str:
    """Judge by the whole interval, or by the value where there is none."""
    low, high = (figure.likely if end is None else end for end in (figure.low, figure.high))
    if high < least or low > most:
        return FAIL
    return PASS if least <= low and high <= most else UNKNOWN


def judge(results: Path, expected: Mapping[str, Expectation]) -> list[Verdict]:
    """Return the verdicts, the worst first."""
    found = [verdict for name, one in expected.items() for verdict in _judge(results, name, one)]
    return sorted(found, key=lambda one: list(STATUS).index(one.verdict))


def table(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, verdicts))


def _judge(results: Path, name: str, one: Expectation) -> Iterator[Verdict]:
    study = readings.layouts()[one.table].study
    found = readings.read(results, one.figure, one.where, one.unit)
    for reading, row in zip(
        found, readings.names(found, [*one.where, *readings.PLACE]), strict=True
    ):
        figure = reading.estimate(among=len(found))
        is_single = len(reading.runs) == 1 or (reading.interval and figure.low is None)
        verdict = UNKNOWN if is_single or reading.is_too_short else within(figure, *one.limits)
        cells = figure.likely, figure.low, figure.high, reading.unit, reading.basis(), reading.kind
        remedy = _remedy(reading, study) if verdict == UNKNOWN else ""
        yield Verdict(name, verdict, study, one.figure, one.wanted, row, *cells, remedy)
    rows = readings.chosen_rows(results, one.table, one.where)
    gaps = [f"A job has no result: {status}" for status in rows["status"].unique() if status != OK]
    if not (results / f"{study}.csv").exists():
        gaps = [f"Run the target {'scaling_sweep' if study == 'scaling' else study}."]
    elif not gaps:
        gaps = _unmatched(results, one, has_any=bool(found))
    for gap in gaps:
        yield Verdict(name, UNKNOWN, study, one.figure, one.wanted, remedy=gap)


def _unmatched(results: Path, one: Expectation, has_any: bool) -> list[str]:
    """Name a value of `where` that chose no row, since the others must not pass for it."""
    nodes = " on several nodes" if one.table.endswith("_nodes") else ""
    remedy = f"Measure that{nodes}, or correct `where` or the bound's unit."
    for column, values in one.where.items():
        for value in values:
            where = {**(one.where if has_any else {}), column: [value]}
            if not readings.read(results, one.figure, where, one.unit):
                return [f"No row with {column} {value} has it. {remedy}"]
    return [] if has_any else [f"No such row of {one.table}.csv has it. {remedy}"]


def _remedy(reading: Reading, study: str) -> str:
    if reading.is_too_short:
        return "The test was too short to trust. Raise the baseline's sizes."
    runs = reading.rows["runs"].max() if "runs" in reading.rows else len(reading.runs)
    key = "scaling.repeats" if study == "scaling" else f"{study}.runs"
    return f"To tell, {comparing.more_runs(int(runs), key)}."


def check(settings: Settings) -> None:
    """Refuse an expectation that no result could meet, before anything is measured."""
    known = {
        "tier": list(settings.tiers or DEFAULT_TIERS),
        "workload": list(settings.workloads),
        "test": ["read", "write", *SMALL_FILE_TESTS],
    }
    for name, one in settings.expect.items():
        try:
            _check(one, known)
        except ValueError as error:
            raise StokerError(f"expect.{name}: {error}") from None


def _check(one: Expectation, known: Mapping[str, list[str]]) -> None:
    def require(word: str, choices: Sequence[str], lack: str) -> None:
        if word.strip().casefold() not in map(str.casefold, choices):
            raise ValueError(f'{lack} "{word}". {suggestion(word, choices)}')

    require(one.table, list(readings.layouts()), "there is no table")
    _, columns, texts = readings.layouts()[one.table]
    require(one.column, [c for c in columns if c not in texts], f"{one.table} has no figure")
    for column, values in one.where.items():
        require(column, columns, f"{one.table} has no column")
        for value in values:
            if column not in texts:
                readings.number_in(column, value)
            elif column in known:
                require(value, known[column], f"there is no {column}")
    given = Unit.parse(one.unit).dimension
    if one.column.startswith("rate"):
        # The table has MiB/s and the report MB/s, so a bare number could mean either.
        if given not in ("a bandwidth", "a count a second"):
            raise ValueError(f"a bound on {one.figure} needs a unit, such as MB/s or files/s.")
    elif not one.unit and one.column.endswith(_SHARES):
        # An efficiency can be a little over 1.
        if too_large := [bound for bound in (one.min, one.max) if bound and float(bound) > 2]:
            raise ValueError(
                f"{one.figure} is a share of 1. Write {too_large[0]}% for a percentage."
            )
    elif one.unit and given != (own := Unit.parse(readings.unit_of(one.column)).dimension):
        raise ValueError(f"{one.figure} is {own}, but {one.unit} is for {given}. Correct the unit.")
