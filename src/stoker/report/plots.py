"""The report's figures."""

from __future__ import annotations

import io

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

# From Okabe and Ito's palette, with a marker each for readers who cannot tell colours apart.
STYLES = {"shared": ("#D55E00", "s"), "copy": ("#009E73", "^"), "store": ("#0072B2", "o")}


def weak_scaling(points: pd.DataFrame) -> bytes:
    """An SVG of one workload's successful points: medians, with bars from least to most."""
    with mpl.rc_context({"svg.hashsalt": "stoker", "text.parse_math": False}):
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        rate, efficiency = figure.subplots(1, 2)
        sizes = sorted(points["ranks"].unique())
        baseline = (points["samples_per_s"] / points["ranks"] / points["efficiency"]).median()
        rate.plot(sizes, [baseline * size for size in sizes], ":", color="grey", label="ideal")
        efficiency.axhline(100, linestyle=":", color="grey")
        for source, rows in points.groupby("source"):
            colour, marker = STYLES.get(str(source), ("black", "x"))
            for axes, values in (
                (rate, rows["samples_per_s"]),
                (efficiency, 100 * rows["efficiency"]),
            ):
                by_size = values.groupby(rows["ranks"])
                middle = by_size.median()
                spread = [middle - by_size.min(), by_size.max() - middle]
                style = {"color": colour, "marker": marker, "capsize": 3, "label": source}
                axes.errorbar(middle.index, middle, spread, **style)
        for axes, label in ((rate, "samples/s, first epoch"), (efficiency, "efficiency (%)")):
            axes.set_xscale("log", base=2)
            axes.set_xticks(sizes, labels=[str(size) for size in sizes])
            axes.set(xlabel="ranks", ylabel=label, ylim=(0, None))
            axes.minorticks_off()
            axes.spines[["top", "right"]].set_visible(False)
        rate.legend(frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
