"""Draws a node's activity over time."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stoker.report import plots


def timeline(axes: Axes, rows: pd.DataFrame, columns: list[str], label: str, series: int) -> None:
    """Draw one run's samples, as the sum of `columns` in MB/s."""
    colour = plots.line_style(series)["color"]
    dashes = ("-", (0, (1, 1)))[series % 2]
    total = rows[columns].sum(axis=1)
    axes.step(rows["time_s"], total, where="pre", color=colour, linestyle=dashes, label=label)
    axes.set(xlabel="time (s)", ylabel="MB/s")


def fit(panels: Sequence[Axes]) -> None:
    """Give the panels one scale: logarithmic above zero, if their lines' peaks differ widely."""
    heights = (np.asarray(line.get_ydata()) for axes in panels for line in axes.lines)
    peaks = [peak for own in heights if (peak := np.nanmax(own, initial=0)) > 0] or [1]
    least, most = min(peaks), max(peaks)
    for axes in panels:
        if most > plots.WIDE_SPAN * least:
            # An idle device's noise deserves no decades of its own.
            linear_to = 10.0 ** math.floor(math.log10(max(least, most / 1000)))
            axes.set_yscale("symlog", linthresh=linear_to)
            axes.set_ylim(-0.2 * linear_to, 2 * most)
        else:
            axes.set_ylim(-plots.MARGIN / 2 * most, (1 + plots.MARGIN) * most)
        axes.yaxis.set_major_formatter(plots.PLAIN_NUMBERS)
