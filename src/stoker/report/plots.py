"""The look that the report's figures share."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import StrMethodFormatter

# From Okabe and Ito's palette, with a marker each for readers who cannot tell colours apart.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("s", "o", "^", "D", "v", "P", "X")
_LINES = {"measured": "-", "emulated": "-.", "predicted": "--"}
_HATCHES = {"measured": "", "emulated": "..", "predicted": "//"}
_FILLS = {"measured": "full", "emulated": "left", "predicted": "none"}
_WIDTH_IN, _NARROW_IN = 9, 4
# What a legend's entry takes: its sample, each letter, and a row.
_HANDLE_IN, _LETTER_IN, _ROW_IN = 0.8, 0.07, 0.22


def panels(count: int = 1, rows: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels in each row."""
    figure = Figure(figsize=(_WIDTH_IN, 0.6 + 3 * rows), layout="constrained")
    grid = list(figure.subplots(rows, count, squeeze=False, **options).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def line_style(series: int, kind: str = "measured") -> dict[str, Any]:
    """Style a line so that its kind shows without colour, in its dashes and its markers' fill."""
    colour = COLOURS[series % len(COLOURS)]
    return {
        "color": colour,
        "marker": MARKERS[series % len(MARKERS)],
        "linestyle": _LINES[kind],
        "fillstyle": _FILLS[kind],
        "markerfacecoloralt": "white",
    }


def bar_style(series: int, kind: str = "measured") -> dict[str, Any]:
    return {"color": COLOURS[series % len(COLOURS)], "hatch": _HATCHES[kind], "edgecolor": "white"}


def error_bars(rows: pd.DataFrame, column: str) -> list[Any]:
    """Return bars that reach from COLUMN_min to COLUMN_max."""
    sides = rows[column] - rows[f"{column}_min"], rows[f"{column}_max"] - rows[column]
    # Rounding can put the mean of equal runs just outside them.
    return [side.clip(lower=0) for side in sides]


def line(axes: Axes, rows: pd.DataFrame, x: str, y: str, label: str, style: dict[str, Any]) -> None:
    rows = rows.sort_values(x)
    axes.errorbar(rows[x], rows[y], error_bars(rows, y), capsize=3, label=label, **style)


def doubling_axis(axes: Axes, values: Iterable[int], labels: Iterable[str] | None = None) -> None:
    ticks = sorted(set(values))
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, labels=list(labels or map(str, ticks)))
    axes.xaxis.minorticks_off()


def log_axis(axis: Axis) -> None:
    """Make an axis logarithmic, with plain numbers since the report turns mathematical text off."""
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))

    def minor_label(value: float, _: float) -> str:
        """Label more ticks only where the powers of ten are too few to read the axis by."""
        low, high = sorted(axis.get_view_interval())
        is_needed = high < 3 * low or (high < 40 * low and f"{value:e}"[0] in "25")
        return f"{value:,.10g}" if is_needed else ""

    axis.set_minor_formatter(minor_label)


def legend(figure: Figure) -> None:
    """Put one legend for all panels below them, where it covers nothing.

    It keeps names with a leading underscore, which Matplotlib would drop.
    """
    named: dict[str, Any] = {}
    for axes in figure.axes:
        drawn: list[Any] = [*axes.containers, *axes.lines, *axes.collections]
        for item in drawn:
            if not str(item.get_label()).startswith(("_child", "_no", "_cont")):
                named.setdefault(f" {item.get_label()}", item)
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (_HANDLE_IN + _LETTER_IN * max(map(len, named), default=0))))
    figure.set_size_inches(width, height + _ROW_IN * -(-len(named) // columns))
    look = {"frameon": False, "fontsize": "small", "handlelength": 4, "ncols": columns}
    figure.legend(named.values(), named.keys(), loc="outside lower center", **look)


def narrow(figure: Figure) -> None:
    """Stack the panels in one column, so that their text can be read on a phone."""
    grid = GridSpec(len(figure.axes), 1, figure=figure)
    for row, axes in enumerate(figure.axes):
        axes.set_subplotspec(grid[row])
        axes.tick_params(labelleft=True, labelbottom=True, labelsize="small")
    figure.set_size_inches(_NARROW_IN, 0.2 + 2.7 * len(figure.axes))
    if figure.legends:
        figure.legends.pop()
        legend(figure)


def interval_bars(rows: pd.DataFrame, column: str, most: float) -> list[Any]:
    """Return bars that reach from COLUMN_low to COLUMN_high, and end at `most`."""
    high = rows[f"{column}_high"].clip(upper=most)
    return [
        side.fillna(0).clip(lower=0)
        for side in (rows[column] - rows[f"{column}_low"], high - rows[column])
    ]
