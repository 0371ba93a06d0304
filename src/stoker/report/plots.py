"""The look that the report's figures share."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

# From Okabe and Ito's palette, with a marker each for readers who cannot tell colours apart.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("s", "o", "^", "D", "v", "P", "X")
_LINES = {"measured": "-", "emulated": "-.", "predicted": "--"}
_HATCHES = {"measured": "", "emulated": "..", "predicted": "//"}
_FILLS = {"measured": "full", "emulated": "left", "predicted": "none"}
_WIDTH_IN, _NARROW_IN = 9, 4
# What a legend's entry takes: its sample, each letter, and a row.
_HANDLE_IN, _LETTER_IN, _ROW_IN = 0.8, 0.07, 0.22
# Beyond this many times the least value, a linear axis would flatten the small ones.
WIDE_SPAN = 8
# The share of an axis that is kept free at its ends, so that no marker is cut.
MARGIN = 0.08
PLAIN_NUMBERS = "{x:,.10g}"
_PANELS_IN_A_ROW = 3


def panels(count: int = 1, rows: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels in each row."""
    figure = Figure(figsize=(_WIDTH_IN, 0.6 + 3 * rows), layout="constrained")
    grid = list(figure.subplots(rows, count, squeeze=False, **options).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def wrapped_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels, in as many rows as they need."""
    rows = -(-count // _PANELS_IN_A_ROW)
    figure, grid = panels(-(-count // rows), rows)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def line_style(series: int, kind: str = "measured") -> dict[str, Any]:
    """Style a line so that its kind shows without colour, in its dashes and its markers' fill."""
    colour = COLOURS[series % len(COLOURS)]
    return {
        "color": colour,
        "marker": MARKERS[(series + series // len(COLOURS)) % len(MARKERS)],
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


def named_series(rows: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Add `label` and `series`, by the columns `names`, so that a series looks alike in all panels."""
    labels = [", ".join(filter(None, map(str, row))) for row in rows[list(names)].to_numpy()]
    return rows.assign(label=labels, series=pd.factorize(pd.Series(labels))[0])


def lines(axes: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    """Draw a line for each of `named_series`, against an axis that doubles."""
    for _, own in rows.dropna(subset=y).groupby("series"):
        first = own.iloc[0]
        line(axes, own, x, y, first["label"], line_style(first["series"], first["kind"]))
    doubling_axis(axes, map(int, rows[x]))


def dots(axes: Axes, rows: pd.DataFrame, category: str, x: str) -> None:
    """Draw a row of dots for each category. Unlike bars, they stay true on a logarithmic axis."""
    names = list(rows[category].unique())
    for at, name in enumerate(names):
        own = rows[rows[category] == name]
        for place in range(len(own)):
            one, row = own[place : place + 1], own.iloc[place]
            style = line_style(row["series"], row["kind"])
            style.update(linestyle="none", capsize=3)
            spread = error_bars(one, x) if f"{x}_min" in rows else None
            height = at + 0.6 * ((place + 0.5) / len(own) - 0.5)
            axes.errorbar(one[x], [height], xerr=spread, label=row.get("label"), **style)
    axes.set_yticks(range(len(names)), [textwrap.fill(name, 22) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_yticks([at + 0.5 for at in range(len(names) - 1)], minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", which="minor", color="0.9")


def dot_panels(
    rows: pd.DataFrame,
    category: str,
    titles: Mapping[str, str],
    kinds: Mapping[str, str] | None = None,
) -> Figure:
    """Draw a panel of `dots` for each column that has values.

    Titles are `TITLE, UNIT`, and panels of one unit get one scale. `kinds` names the column that
    takes the place of `kind` in a panel.
    """
    columns = [column for column in titles if rows[column].notna().any()]
    figure, grid = panels(len(columns), sharey=True)
    figure.set_figheight(max(2.6, 1 + 0.45 * len(rows)))
    for axes, column in zip(grid, columns, strict=True):
        title, _, unit = titles[column].rpartition(", ")
        dots(axes, rows.assign(kind=rows[(kinds or {}).get(column, "kind")]), category, column)
        alike = [other for other in columns if titles[other].endswith(f", {unit}")]
        fit(axes.xaxis, rows, *alike)
        axes.set(title=title, xlabel=unit)
    return figure


def fit(axis: Axis, rows: pd.DataFrame, *columns: str) -> None:
    """Show the columns with their spreads: from zero, or in powers of ten if they differ widely."""
    names = [column + end for column in columns for end in ("", "_min", "_max")]
    values = pd.Series(rows.filter(names).to_numpy(float).ravel()).dropna()
    positive = values[values > 0]
    least, most = (positive.min(), positive.max()) if len(positive) else (1, 1)
    if most <= WIDE_SPAN * least:
        limits = (-MARGIN * most * (values <= 0).any(), (1 + MARGIN) * most)
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(StrMethodFormatter(PLAIN_NUMBERS))
    else:
        log_axis(axis)
        margin = (most / least) ** MARGIN
        limits = (least / margin, most * margin)
    axis.axes.set(**{"xlim" if axis is axis.axes.xaxis else "ylim": limits})


def doubling_axis(axes: Axes, values: Iterable[int], labels: Iterable[str] | None = None) -> None:
    ticks = sorted(set(values))
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, labels=list(labels or map(str, ticks)))
    axes.xaxis.minorticks_off()
    axes.tick_params(axis="x", labelrotation=45 if len(ticks) > 6 else 0)


def log_axis(axis: Axis) -> None:
    """Make an axis logarithmic, with plain numbers since the report turns mathematical text off."""
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    axis.set_major_formatter(StrMethodFormatter(PLAIN_NUMBERS))
    if axis is axis.axes.xaxis:
        # Side by side, long numbers need more room than Matplotlib leaves them.
        axis.set_major_locator(LogLocator(numticks=5))

    def minor_label(value: float, _: float) -> str:
        """Label more ticks only where the powers of ten are too few to read the axis by."""
        low, high = sorted(axis.get_view_interval())
        steps = "3" if axis is axis.axes.xaxis else "25"
        is_needed = high < 3 * low or (high < 40 * low and f"{value:e}"[0] in steps)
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
    letters = int((width - _HANDLE_IN) / _LETTER_IN)
    labels = [textwrap.fill(name, letters, subsequent_indent=" ") for name in named]
    columns = max(1, int(width / (_HANDLE_IN + _LETTER_IN * max(map(len, named), default=0))))
    text_lines = sum(len(label.splitlines()) for label in labels)
    figure.set_size_inches(width, height + _ROW_IN * -(-text_lines // columns))
    look = {"frameon": False, "fontsize": "small", "handlelength": 4, "ncols": columns}
    figure.legend(named.values(), labels, loc="outside lower center", **look)


def narrow(figure: Figure) -> None:
    """Stack the panels in one column, so that their text can be read on a phone."""
    grid = GridSpec(len(figure.axes), 1, figure=figure)
    for row, axes in enumerate(figure.axes):
        axes.set_subplotspec(grid[row])
        axes.tick_params(labelleft=True, labelbottom=True)
        axes.tick_params(which="both", labelsize="small")
    # A panel that names its rows needs room for each.
    named_rows = [len(axes.get_yticks()) for axes in figure.axes if axes.yaxis_inverted()]
    height = max(2.7, 0.9 + 0.45 * max(named_rows, default=0))
    figure.set_size_inches(_NARROW_IN, 0.2 + height * len(figure.axes))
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
