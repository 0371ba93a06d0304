"""Reports each node's own rate in the baseline and the sweep, and names the slow ones."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from stoker.quantities import counted
from stoker.report import about, plots
from stoker.report.blocks import Block, Headline, Plot, Section, Table
from stoker.report.sections import baseline
from stoker.studies.engine.node_rates import SLOW_SHARE, NodeRate

ORDER = 22
_MOST_PANELS = 6
# With more nodes, only the slow ones are named on an axis.
_MOST_TICKS = 12


def sections(results: Path) -> Iterator[Section]:
    found = [NodeRate.read(results, study) for study in ("baseline", "scaling")]
    if not (tables := [table for table in found if table is not None]):
        return
    rows = baseline.in_megabytes(pd.concat(tables, ignore_index=True))
    own = rows["workload"] + " from " + rows["source"]
    rows["what"] = own.where(rows["workload"] != "", rows["tier"] + ", " + rows["test"])
    slow = rows[rows["slow"] == 1].sort_values("relative")
    blocks: list[Block] = [_plot(rows)]
    if slow.empty:
        answer = (
            f"No node stands out. None of {about.listed(rows['node'])} was shown to run at "
            f"{SLOW_SHARE:.0%} or less of the others' rate."
        )
        yield Section("Nodes", blocks, [answer])
        return
    columns: dict[str, str | tuple[str, str]] = {
        "node": "slow node",
        "what": "in",
        "nodes": ("nodes", ",.0f"),
        "rate": ("rate", ",.1f"),
        "unit": "unit",
        "relative": ("of the others' median (95% interval)", ".0%"),
        "kind": "kind",
    }
    ends = slow.assign(relative_min=slow["relative_low"], relative_max=slow["relative_high"])
    blocks.append(Table(ends, columns, "Each test in which a node was slow."))
    names, worst = about.listed(slow["node"]), slow.iloc[0]
    verdict = f"{names} {'is' if slow['node'].nunique() == 1 else 'are'} slow"
    label = (
        f"{worst['node']} has {worst['relative']:.0%} of the others' rate in {worst['what']}, "
        f"on {counted(worst['nodes'], 'node')}"
    )
    basis = "Measured" + " with emulated compute" * (worst["kind"] == "emulated")
    exclude = ",".join(slow["node"].unique())
    step = f"Have the link and mounts of {names} checked. `sbatch --exclude={exclude}` avoids that."
    yield Section(
        "Nodes", blocks, [f"{verdict}: {label}."], [step], [Headline(verdict, label, basis)]
    )


def _plot(rows: pd.DataFrame) -> Plot:
    """Draw each test at its largest size, those with a slow node first."""
    largest = rows[rows["nodes"] == rows.groupby("what")["nodes"].transform("max")]
    tests = sorted(largest.groupby("what", sort=False), key=lambda test: -test[1]["slow"].max())
    figure, panels = plots.wrapped_panels(len(tests[:_MOST_PANELS]))
    for axes, (what, own) in zip(panels, tests, strict=False):
        _draw(axes, own)
        axes.set(title=textwrap.fill(str(what), 28), ylabel=own["unit"].iloc[0])
    plots.legend(figure)
    caption = (
        "Each node's rate while all ran together: medians, with bars from the least to the most. A "
        "training's is what the node would reach in the first epoch if it waited for no other."
    )
    return Plot("nodes", figure, rows, caption)


def _draw(axes: Axes, rows: pd.DataFrame) -> None:
    places, names = pd.factorize(rows["node"])
    rows = rows.assign(place=places)
    for is_slow, own in rows.groupby("slow"):
        style = plots.line_style(0 if is_slow else 1, own["kind"].iloc[0])
        style.update(linestyle="none", markersize=6 if is_slow or len(names) <= _MOST_TICKS else 2)
        plots.line(axes, own, "place", "rate", "slow node" if is_slow else "node", style)
    named = rows if len(names) <= _MOST_TICKS else rows[rows["slow"] == 1]
    named = named.drop_duplicates("node").head(_MOST_TICKS)
    is_crowded = named["node"].str.len().sum() > 2 * _MOST_TICKS
    axes.set_xticks(named["place"], named["node"], rotation=90 * is_crowded)
    axes.set_xlim(-0.5, len(names) - 0.5)
    plots.fit(axes.yaxis, rows, "rate")
