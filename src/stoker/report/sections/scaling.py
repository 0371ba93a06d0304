"""Weak scaling."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from stoker.report import plots
from stoker.report.blocks import Block, Items, Plot, Section, Table, Text
from stoker.studies.engine.records import OK, SKIPPED
from stoker.studies.prediction import verdict
from stoker.studies.scaling import table

ORDER = 10
SOURCES = ("shared", "store", "copy", "cache")
COLUMNS: dict[str, str | tuple[str, str]] = {
    "ranks": ("ranks", ",.0f"),
    "nodes": ("nodes", ",.0f"),
    "source": "source",
    "samples_per_s": ("samples/s", ",.0f"),
    "later_samples_per_s": ("later epochs", ",.0f"),
    "efficiency": ("efficiency", ".0%"),
    "utilization": ("utilization", ".0%"),
    "stage_s": ("staging (s)", ".2f"),
    "startup_s": ("start-up (s)", ".0f"),
    "val_accuracy": ("accuracy", ".1%"),
    "cache": "cache",
    "kind": "kind",
    "runs": ("runs", ".0f"),
}
_DRAWN = ("samples_per_s", "efficiency")
_CAPTION = (
    "Medians, with bars from the slowest to the fastest repeat. Efficiency is throughput per rank "
    "as a share of the best source's at the smallest size."
)
# Beyond this many times the smallest size, a linear axis would flatten the small ones.
_WIDE_SPAN = 8


def sections(results: Path) -> Iterator[Section]:
    if (results / "scaling.csv").exists():
        for name, rows in table.read(results / "scaling.csv").groupby("workload"):
            yield _section(str(name), rows)


def _section(name: str, rows: pd.DataFrame) -> Section:
    blocks: list[Block] = []
    said = verdict.Verdict([f"No point of {name} succeeded."], [])
    if table.is_measured(rows).any():
        summary = _summarise(rows[rows["status"] == OK])
        measured = summary[summary["kind"] != "predicted"]
        said = verdict.judge(name, measured, summary[summary["kind"] == "predicted"])
        shown = {key: heading for key, heading in COLUMNS.items() if summary[key].notna().any()}
        is_predicted = len(measured) < len(summary)
        caption = (
            _CAPTION + is_predicted * " Dashed lines are predicted, and shading is their range."
        )
        blocks = [
            Text(" ".join([*said.answers, *_remarks(rows[table.is_measured(rows)])])),
            Plot(f"scaling-{name}", _draw(summary), summary, caption),
            Table(summary, shown),
        ]
    unfinished = rows[rows["status"] != OK].drop_duplicates(["source", "ranks", "status"])
    is_skipped = unfinished["status"].str.startswith(SKIPPED)
    for title, points in (("Failed", unfinished[~is_skipped]), ("Skipped", unfinished[is_skipped])):
        if len(points):
            blocks.append(Items(f"{title} points", list(_describe(points))))
    mend = [] if is_skipped.all() else [f"Mend {name}'s failed points, then set retry_failed."]
    return Section(f"Weak scaling: {name}", blocks, said.answers, [*said.next_steps, *mend])


def _summarise(done: pd.DataFrame) -> pd.DataFrame:
    """A row for each size and source. A prediction's range takes the place of the spread."""
    groups = done.groupby(["ranks", "nodes", "source", "kind"])
    numbers = [
        c for c in table.COLUMNS if c not in (*table.TEXT_COLUMNS, "ranks", "nodes", "repeat")
    ]
    summary = (
        groups[numbers].median().join(groups[["launcher", "throughput", "limited_by"]].first())
    )
    # `warm` sorts last and `cold` first, so one doubtful repeat shows.
    summary = summary.assign(cache=groups["cache"].max(), runs=groups.size())
    for column in _DRAWN:
        scale = summary[column] / summary["samples_per_s"]
        summary[f"{column}_min"] = (summary["predicted_low"] * scale).fillna(groups[column].min())
        summary[f"{column}_max"] = (summary["predicted_high"] * scale).fillna(groups[column].max())
    summary = summary.reset_index()
    summary.loc[summary["kind"] == "predicted", ["cache", "runs"]] = None
    return summary


def _remarks(measured: pd.DataFrame) -> Iterator[str]:
    if (measured["launcher"] == "local").any():
        yield "All ranks shared one machine's cores and disk, so this says little about a cluster."
    if (measured["cache"] != "cold").any():
        yield "Some points did not read from a cache that was verified as cold, and may be too fast."
    if (measured["synthetic"] == 1).any():
        yield "The dataset is synthetic."
    if pd.notna(mark := measured["passing_utilization"].max()):
        yield f"MLPerf Storage passes this workload at {mark:.0%} utilization."
    if len(timed := measured.dropna(subset="allreduce_mb_per_s").sort_values("ranks")):
        last = timed.iloc[-1]
        rate = f"{last['allreduce_mb_per_s']:,.0f} MB/s on {last['ranks']:,} ranks"
        yield f"An allreduce of 4 MiB ran at {rate} ({last['collective']})."


def _describe(points: pd.DataFrame) -> Iterator[str]:
    for (source, status), rows in points.groupby(["source", "status"]):
        yield f"{source}, {', '.join(map(str, rows['ranks']))} rank(s): {status}"


def _draw(summary: pd.DataFrame) -> Figure:
    figure, (rate, efficiency) = plots.panels(2)
    sizes = sorted(summary["ranks"].unique())
    per_rank = (summary["samples_per_s"] / summary["ranks"] / summary["efficiency"]).median()
    rate.plot(sizes, [per_rank * size for size in sizes], ":", color="grey", label="ideal")
    efficiency.axhline(1, linestyle=":", color="grey")
    for axes, column in zip((rate, efficiency), _DRAWN, strict=True):
        for source, rows in summary.groupby("source"):
            _draw_source(axes, rows, column, str(source))
        plots.doubling_axis(axes, sizes)
        axes.tick_params(axis="x", labelrotation=45 if len(sizes) > 8 else 0)
    rate.set(xlabel="ranks", ylabel="samples/s, first epoch")
    if sizes[-1] > _WIDE_SPAN * sizes[0]:
        plots.log_axis(rate.yaxis)
    else:
        rate.set_ylim(0, None)
    rate.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    efficiency.set(xlabel="ranks", ylabel="efficiency", ylim=(0, None))
    efficiency.yaxis.set_major_formatter(PercentFormatter(1))
    plots.legend(rate)
    return figure


def _draw_source(axes: Axes, rows: pd.DataFrame, column: str, source: str) -> None:
    measured, predicted = rows[rows["kind"] != "predicted"], rows[rows["kind"] == "predicted"]
    series, kind = SOURCES.index(source), measured["kind"].iloc[0]
    label = source if kind == "measured" else f"{source}, {kind}"
    plots.line(axes, measured, "ranks", column, label, plots.line_style(series, kind))
    if len(predicted):
        onward, style = pd.concat([measured[-1:], predicted]), plots.line_style(series, "predicted")
        label, low, high = f"{source}, predicted", onward[f"{column}_min"], onward[f"{column}_max"]
        axes.plot(onward["ranks"], onward[column], label=label, markevery=slice(1, None), **style)
        axes.fill_between(onward["ranks"], low, high, color=style["color"], alpha=0.15, linewidth=0)
