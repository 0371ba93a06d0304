"""Draws a sweep: the whole job, the first epoch, later epochs and the efficiency, by size."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stoker.report import plots

# In the order of their colours.
SOURCES = ("shared", "store", "copy", "cache", "staged")
# Each column's title, and its unit.
PANELS = {
    "job_s": ("Whole job, from launch to exit", "seconds (less is better)"),
    "samples_per_s": ("First epoch", "{unit}/s"),
    "later_samples_per_s": ("Later epochs", "{unit}/s"),
    "efficiency": ("First epoch, without start-up and staging", "efficiency"),
}
RATES = ("samples_per_s", "later_samples_per_s")


def size_axis(rows: pd.DataFrame) -> tuple[str, str]:
    """Return the column and the name of what a plot's sizes count."""
    if (rows["launcher"] == "local").any():
        return "ranks", "ranks on one machine"
    return ("gpus", "GPUs") if (rows["gpus"] > 0).all() else ("nodes", "nodes")


def draw(summary: pd.DataFrame) -> Figure:
    """Leave out a panel for which nothing was measured."""
    columns = [column for column in PANELS if summary[column].notna().any()]
    figure, panels = (
        plots.panels(2, 2) if len(columns) == len(PANELS) else plots.panels(len(columns))
    )
    size, counts = size_axis(summary)
    sizes = sorted(map(int, summary[size].unique()))
    ideal = (summary["samples_per_s"] / summary[size] / summary["efficiency"]).median()
    scaled = summary.assign(ideal=ideal * summary[size])
    for axes, column in zip(panels, columns, strict=True):
        if column != "job_s":
            heights = [ideal * count if column in RATES else 1 for count in sizes]
            axes.plot(sizes, heights, ":", color="grey", label="ideal")
        for source, rows in summary.dropna(subset=column).groupby("source"):
            _draw_source(axes, rows, size, column, str(source))
        plots.doubling_axis(axes, sizes)
        title, unit = PANELS[column]
        axes.set(xlabel=counts, ylabel=unit.format(unit=summary["unit"].iloc[0]))
        axes.set_xlim(sizes[0] / 1.25, sizes[-1] * 1.25)
        axes.set_title(title.partition(",")[0] if len(columns) == 3 else title, fontsize="medium")
        if column == "efficiency":
            axes.set_ylim(0, (1 + plots.MARGIN) * max(1, summary["efficiency_max"].max()))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            # Both kinds of epoch get one scale, so that they can be compared by eye.
            plots.fit(axes.yaxis, scaled, *((*RATES, "ideal") if column in RATES else [column]))
    plots.legend(figure)
    return figure


def _draw_source(axes: Axes, rows: pd.DataFrame, size: str, column: str, source: str) -> None:
    measured, predicted = rows[rows["kind"] != "predicted"], rows[rows["kind"] == "predicted"]
    series, kind = SOURCES.index(source), measured["kind"].iloc[0]
    label = source if kind == "measured" else f"{source}, emulated compute"
    plots.line(axes, measured, size, column, label, plots.line_style(series, kind))
    if len(predicted):
        onward, style = pd.concat([measured[-1:], predicted]), plots.line_style(series, "predicted")
        label, low, high = f"{source}, predicted", onward[f"{column}_min"], onward[f"{column}_max"]
        axes.plot(onward[size], onward[column], label=label, markevery=slice(1, None), **style)
        if column in ("samples_per_s", "efficiency"):
            axes.fill_between(
                onward[size], low, high, color=style["color"], alpha=0.15, linewidth=0
            )
