"""One report of several results/ folders: before and after a change, or two clusters."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from stoker.errors import StokerError
from stoker.quantities import counted
from stoker.report import about, caveats, page, plots, scaling_plot
from stoker.report.blocks import Block, Headline, Plot, Section, Table, Text
from stoker.report.scaling_plot import RATES
from stoker.report.sections import baseline, scaling
from stoker.studies import comparing
from stoker.studies.baseline.rows import Rate
from stoker.studies.baseline.tools import MIB
from stoker.studies.comparing import Ratio
from stoker.studies.scaling import table

# Whole jobs can be compared only if these agree.
_TRAINING = ("kind", "launcher", "epochs", "epoch_samples", "batch", "nodes")
_NOT_IN_TURNS = (
    "The folders were not measured in turns, so a difference may come from anything that changed "
    "between them, such as other users' load."
)


@dataclass(frozen=True)
class Difference:
    """One measurement of a later folder, against the same one of the first folder."""

    study: str
    what: str
    results: str
    unit: str
    first: float
    here: float
    runs: int
    basis: str
    speed: Ratio | None
    """Over the first folder's. None if the two did not measure the same thing."""

    @property
    def verdict(self) -> str:
        if not self.speed:
            return "not comparable"
        return "a single run" if self.speed.low is None and self.runs == 1 else self.speed.verdict()


@dataclass(frozen=True)
class _Pair:
    """The runs behind a Difference."""

    study: str
    what: str
    results: str
    unit: str
    first: Sequence[float]
    here: Sequence[float]
    rows: pd.DataFrame
    is_alike: bool

    def judged(self, among: int) -> Difference:
        sides = (self.first, self.here) if self.unit == "s" else (self.here, self.first)
        runs = min(map(len, sides))
        return Difference(
            study=self.study,
            what=self.what,
            results=self.results,
            unit=self.unit,
            first=statistics.fmean(self.first),
            here=statistics.fmean(self.here),
            runs=runs,
            basis=caveats.basis(self.rows, runs),
            speed=comparing.ratio(*sides, among) if self.is_alike else None,
        )


def write(folders: Sequence[Path], output: Path) -> list[Difference]:
    """Write the page, and return each difference from the first folder."""
    named = _named([_results(folder) for folder in folders])
    first = next(iter(named))
    sweeps, rates = _sweeps(named), _rates(named)
    pairs = [*_sweep_pairs(sweeps, first), *_rate_pairs(rates, first)]
    differences = [pair.judged(sum(other.is_alike for other in pairs)) for pair in pairs]
    with page.drawing():
        sections = [
            _overview(differences, first),
            *_scaling_plots(sweeps),
            *_baseline_plots(rates),
            *(_own_findings(name, results) for name, results in named.items()),
        ]
        origins = [f"{name}: {about.summary(results)}" for name, results in named.items()]
        figures = output.with_name(f"{output.stem}-figures")
        page.render("Stoker comparison", origins, sections, output, figures)
    return differences


def _results(folder: Path) -> Path:
    """Take a project for its results/."""
    for results in (folder / "results", folder):
        if any(results.glob("*.csv")):
            return results.resolve()
    cause = "holds no tables of results" if folder.is_dir() else "is not a folder"
    raise StokerError(f"{folder} {cause}. Give a project's results/ folder.")


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each by the shortest end of its path that tells them all apart."""
    if twice := [folder for folder in folders if folders.count(folder) > 1]:
        raise StokerError(f"{twice[0]} is given twice. Give different folders.")
    paths = [folder.parent if folder.name == "results" else folder for folder in folders]
    paths = paths if len(set(paths)) == len(paths) else list(folders)
    depth = 1
    while len(names := {str(Path(*path.parts[-depth:])): None for path in paths}) < len(paths):
        depth += 1
    return dict(zip(names, folders, strict=True))


def _sweeps(named: Mapping[str, Path]) -> dict[str, pd.DataFrame]:
    paths = {name: results / "scaling.csv" for name, results in named.items()}
    found = {name: table.read(path) for name, path in paths.items() if path.exists()}
    return {name: rows[table.is_measured(rows)] for name, rows in found.items()}


def _rates(named: Mapping[str, Path]) -> dict[str, pd.DataFrame]:
    found = {name: Rate.read(results, "baseline") for name, results in named.items()}
    return {name: baseline.with_labels(rows) for name, rows in found.items() if rows is not None}


def _sweep_pairs(sweeps: Mapping[str, pd.DataFrame], first: str) -> Iterator[_Pair]:
    """Pair the whole jobs of each workload and source, at the largest size that both have."""
    for name, rows in sweeps.items() if first in sweeps else []:
        keys = ["workload", "source"]
        olds = dict(list(sweeps[first].dropna(subset="job_s").groupby(keys)))
        for key, new in rows.dropna(subset="job_s").groupby(keys) if name != first else []:
            if key not in olds or not (sizes := set(olds[key]["ranks"]) & set(new["ranks"])):
                continue
            old, new = (side[side["ranks"] == max(sizes)] for side in (olds[key], new))
            both = pd.concat([old, new])
            # A job that is wholly worked out from its rates leaves out the launch and the exit.
            is_alike = (both[list(_TRAINING)].nunique() <= 1).all()
            is_alike &= (both["timed_share"] == 0).nunique() == 1
            what = f"{key[0]} from {key[1]} on {table.size_of(new.iloc[0])}, whole job"
            times_s = [*old["job_s"]], [*new["job_s"]]
            yield _Pair("scaling", what, name, "s", *times_s, both, bool(is_alike))


def _rate_pairs(rates: Mapping[str, pd.DataFrame], first: str) -> Iterator[_Pair]:
    """Pair each tier's tests, on the most nodes that both have."""

    keys = ["tier", "test", "transfer"]
    olds = dict(list(rates[first].groupby(keys))) if first in rates else {}
    for name, rows in rates.items():
        for key, news in rows.groupby(keys, sort=False) if name != first else []:
            if key not in olds or not (sizes := set(olds[key]["nodes"]) & set(news["nodes"])):
                continue
            both = pd.concat([side[side["nodes"] == max(sizes)] for side in (olds[key], news)])
            old, new = both.iloc[0], both.iloc[1]
            what = f"{' '.join(filter(None, map(str, key)))} on {counted(max(sizes), 'node')}"
            is_alike = (
                both[["tool", "ranks_per_node", "direct", "shared_file"]].nunique() <= 1
            ).all()
            # Only a read's cache matters.
            both = both if new["test"].endswith("read") else both.assign(cache="cold")
            yield _Pair("baseline", what, name, new["unit"], _runs(old), _runs(new), both, is_alike)


def _runs(row: pd.Series) -> list[float]:
    scale = MIB / 1e6 if row["unit"] == "MB/s" else 1
    return [scale * float(rate) for rate in row["rates"].split()] or [row["rate"]]


def _overview(differences: Sequence[Difference], first: str) -> Section:
    title = f"Differences from {first}"
    if not differences:
        step = "Give the folders' workloads or tiers the same names and sizes, and measure again."
        return Section(title, [], ["The folders have no measurement in common."], [step])
    claimed = [(d, d.speed) for d in differences if d.speed and d.verdict in ("faster", "slower")]
    headlines = [
        Headline(
            f"{speed.likely:.2f}× as fast",  # noqa: RUF001
            f"{one.what}, in {one.results} against {first} ({speed.interval})",
            one.basis,
        )
        for one, speed in claimed
    ]
    steps = []
    if unclear := [
        one for one in differences if one.speed and one.verdict not in ("faster", "slower")
    ]:
        label = f"a difference in {len(unclear)} of {counted(len(differences), 'measurement')}"
        headlines.insert(5, Headline("Cannot tell", label, "See the table"))
        for study, key in (("scaling", "scaling.repeats"), ("baseline", "baseline.runs")):
            if runs := [one.runs for one in unclear if one.study == study]:
                again = comparing.more_runs(min(runs), key)
                steps.append(f"To tell smaller differences in {study}, {again} in each project.")
    if any(not one.speed for one in differences):
        steps.append("Measure the rows that are not comparable again, with the same settings.")
    rows = pd.DataFrame(
        asdict(one)
        | {"verdict": one.verdict, "interval": one.speed and one.speed.interval}
        | {"kind": "emulated" if "emulated" in one.basis else "measured"}
        for one in differences
    )
    columns: dict[str, str | tuple[str, str]] = {
        "what": "measurement",
        "results": "in",
        "verdict": "verdict",
        "interval": "speed ratio (95% interval)",
        "first": (first, ",.1f"),
        "here": ("there", ",.1f"),
        "unit": "unit",
        "basis": "basis",
    }
    caption = "Each measurement against the first folder's, as means. The intervals allow for the number of rows."
    return Section(title, [Table(rows, columns, caption)], [_NOT_IN_TURNS], steps, headlines)


def _scaling_plots(sweeps: Mapping[str, pd.DataFrame]) -> Iterator[Section]:
    summaries = [
        scaling.summarise(rows).assign(results=name, workload=workload)
        for name, sweep in sweeps.items()
        for workload, rows in sweep.groupby("workload")
    ]
    for workload, rows in pd.concat(summaries).groupby("workload") if summaries else []:
        size, counts = scaling_plot.size_axis(rows)
        note = rows["kind"].map({"emulated": "emulated compute"}).fillna("")
        drawn = plots.named_series(rows.assign(note=note), ["results", "source", "note"])
        columns = [column for column in ("job_s", *RATES) if rows[column].notna().any()]
        figure, panels = plots.panels(len(columns))
        for axes, column in zip(panels, columns, strict=True):
            plots.lines(axes, drawn, size, column)
            plots.fit(axes.yaxis, rows, *(RATES if column in RATES else [column]))
            title, unit = scaling_plot.PANELS[column]
            unit = unit.format(unit=" or ".join(rows["unit"].unique()))
            axes.set(title=title.partition(",")[0], xlabel=counts, ylabel=unit)
        plots.legend(figure)
        caption = (
            "Median rates and mean times, with bars from the least to the most of the repeats."
        )
        yield Section(f"Scaling: {workload}", [Plot(f"scaling-{workload}", figure, rows, caption)])


def _baseline_plots(rates: Mapping[str, pd.DataFrame]) -> Iterator[Section]:
    """Plot the means, which the table of differences gives too."""
    if rates:
        rows = pd.concat(own.assign(results=name) for name, own in rates.items())
        rows["rate"] = [statistics.fmean(_runs(row)) for _, row in rows.iterrows()]
        drawn = baseline.draw(rows, ["results", "tier", "transfer"], "means")
        yield Section("Storage baselines", list(drawn))


def _own_findings(name: str, results: Path) -> Section:
    """Repeat what the folder's own report finds in each study."""
    blocks: list[Block] = [
        Text(f"{section.title}. {' '.join(section.answers)}")
        for section in page.find_sections(results)
        if section.answers
    ]
    return Section(f"Findings in {name}", blocks)
