"""Reports the `baseline` study: what each tier can give."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.quantities import counted
from stoker.report import caveats, plots
from stoker.report.blocks import Block, Code, Headline, Plot, Section, Table, Text
from stoker.studies.baseline.rows import Rate, ReadRate
from stoker.studies.baseline.tools import MIB

ORDER = 20
HEADINGS = {
    "read": "read (MB/s)",
    "write": "write (MB/s)",
    "create": "create (files/s)",
    "stat": "stat (files/s)",
    "small-read": "read 4 KiB (files/s)",
    "remove": "remove (files/s)",
}
# The tests of each unit, with their plot's name and what it shows.
_PLOTS = {
    "MB/s": ("bandwidth", "Sequential bandwidth"),
    "files/s": ("metadata", "Metadata rates and reads of small files"),
}
_SIZES_IN_A_TABLE = 8
SOURCES = ("files", "store", "squashfuse")


def sections(results: Path) -> Iterator[Section]:
    if (rates := Rate.read(results, "baseline")) is None:
        return
    rates = with_labels(rates)
    wide, large = _by_tier(rates), rates[rates["unit"] == "MB/s"]
    blocks: list[Block] = [
        *caveats.of(rates[rates["test"].str.endswith("read")]),
        *caveats.of_length(rates, rates["test"], "baseline.size or baseline.files"),
        *draw(rates, ["tier", "transfer"], "medians"),
        _table(wide),
    ]
    if (reads := ReadRate.read(results, "baseline")) is not None:
        blocks += _by_size(reads)
    blocks += _commands(rates)
    yield Section("Storage baselines", blocks, list(_answers(wide)), [], list(_headlines(large)))


def in_megabytes(rates: pd.DataFrame) -> pd.DataFrame:
    scale = rates["unit"].map({"MiB/s": MIB / 1e6}).fillna(1)
    return rates.assign(
        **{column: rates[column] * scale for column in ("rate", "rate_min", "rate_max")},
        unit=rates["unit"].replace("MiB/s", "MB/s"),
    )


def with_labels(rates: pd.DataFrame) -> pd.DataFrame:
    """Give bandwidths in MB/s, and name each row's transfer size."""
    return in_megabytes(rates).assign(
        transfer=rates["transfer_bytes"].map(_size, na_action="ignore").astype(object).fillna(""),
    )


def _by_tier(rates: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each tier, node count and transfer size. The first holds the small files too."""
    rows = []
    for _, tests in rates.groupby(["tier", "nodes"], sort=False):
        for at, read in enumerate(tests[tests["test"] == "read"].to_dict("records")):
            own = tests[
                (tests["transfer"] == read["transfer"]) | (tests["transfer"].eq("") & (at == 0))
            ]
            how = [*own["tool"].unique(), *["O_DIRECT"] * int(read["direct"])]
            row = read | {"tool": ", ".join([*how, *["one file"] * (read["shared_file"] == 1)])}
            for test in own.to_dict("records"):
                row |= {test["test"] + end: test[f"rate{end}"] for end in ("", "_min", "_max")}
            rows.append(
                row | {"too_short": own[own["test"].str.endswith("read")]["too_short"].any()}
            )
    return pd.DataFrame(rows)


def _headlines(large: pd.DataFrame) -> Iterator[Headline]:
    for tier, rows in large[large["test"] == "read"].groupby("tier", sort=False):
        best = rows[rows["nodes"] == rows["nodes"].max()].nlargest(1, "rate")
        row = best.iloc[0]
        label = f"read from {tier} by {counted(row['nodes'], 'node')}, with {row['tool']}"
        label += f" and transfers of {row['transfer']}" * (rows["transfer"].nunique() > 1)
        yield Headline(f"{row['rate']:,.0f} MB/s", label, caveats.basis(best, row["runs"]))


def _answers(wide: pd.DataFrame) -> Iterator[str]:
    def transfer(row: dict[Any, Any]) -> str:
        return f" in transfers of {row['transfer']}" * (wide["transfer"].nunique() > 1)

    smallest = wide[wide["nodes"] == wide["nodes"].min()].dropna(subset="small-read")
    parts = [
        f"{row['tier']} reads {row['read']:,.0f} MB/s from large files{transfer(row)} and "
        f"{row['small-read']:,.0f} small files a second"
        + ("" if row["cache"] == "cold" else f" ({row['cache']} cache)")
        + (" (too short to trust)" if row["too_short"] else "")
        for row in smallest.to_dict("records")
    ]
    yield f"Measured from {counted(wide['nodes'].min(), 'node')}, {'; '.join(parts)}."


def draw(rates: pd.DataFrame, series: list[str], averages: str) -> Iterator[Plot]:
    """Plot bandwidth and metadata rates, with a series for each value of the columns `series`."""
    titles = {test: heading.partition(" (")[0] for test, heading in HEADINGS.items()}
    for unit, (name, subject) in _PLOTS.items():
        if (drawn := rates[rates["unit"] == unit]).empty:
            continue
        rows = plots.named_series(drawn, series)
        tests = {test: own for test in titles if len(own := rows[rows["test"] == test])}
        if rows["nodes"].nunique() == 1:
            figure, panels = plots.panels()
            rows = pd.concat(own.assign(test=titles[test]) for test, own in tests.items())
            plots.dots(panels[0], rows, "test", "rate")
            plots.fit(panels[0].xaxis, rows, "rate")
            panels[0].set(xlabel=unit)
            size = f"on {counted(rows['nodes'].iloc[0], 'node')}"
        else:
            figure, panels = plots.wrapped_panels(len(tests))
            for axes, (test, own) in zip(panels, tests.items(), strict=True):
                plots.lines(axes, own, "nodes", "rate")
                plots.fit(axes.yaxis, rows, "rate")
                axes.set(title=titles[test], xlabel="nodes", ylabel=unit)
            size = "over all nodes"
        plots.legend(figure)
        caption = f"{subject} {size}: {averages}, with bars from the least to the most."
        yield Plot(f"baseline-{name}", figure, drawn, caption)


def _table(wide: pd.DataFrame) -> Table:
    sizes = {"nodes": ("nodes", "d"), "ranks_per_node": ("ranks a node", ".0f")}
    numbers = {test: (heading, ",.0f") for test, heading in HEADINGS.items()}
    texts = {"tool": "tool", "cache": "cache", "file_system": "file system"}
    texts |= {"striping": "striping"} if wide["striping"].any() else {}
    return Table(
        wide,
        {"tier": "tier", **sizes, "transfer": "transfer", **numbers, **texts},
        "What each tier gives over all nodes: medians without the first run, above the least and the most.",
    )


def _commands(rates: pd.DataFrame) -> Iterator[Block]:
    lines = []
    for _, rows in rates[rates["command"] != ""].groupby(["tier", "nodes"], sort=False):
        row = rows.iloc[0]
        size = (
            f"{counted(row['nodes'], 'node')}, {counted(int(row['ranks_per_node']), 'rank')} each"
        )
        lines += [f"# {row['tier']}: {size}", *rows["command"]]
    if lines:
        yield Text("These were the commands of the last run. For fio, they are the first node's.")
        yield Code("\n".join(lines))


def _by_size(reads: pd.DataFrame) -> Iterator[Block]:
    yield from caveats.of(reads)
    names = "files of " + reads["file_bytes"].map(_size)
    yield from caveats.of_length(reads, names, "baseline.files or baseline.read_size")
    tiers, counts = reads["tier"].unique(), list(reads["nodes"].unique())
    figure, panels = plots.wrapped_panels(len(tiers))
    sizes = sorted(reads["file_bytes"].unique())
    for axes, tier in zip(panels, tiers, strict=True):
        for (source, nodes), rows in reads[reads["tier"] == tier].groupby(["source", "nodes"]):
            style = plots.line_style(
                SOURCES.index(str(source)) + len(SOURCES) * counts.index(nodes)
            )
            label = f"{source}, {counted(rows['nodes'].iloc[0], 'node')}"
            plots.line(axes, rows, "file_bytes", "files_per_s", label, style)
        plots.doubling_axis(axes, sizes, map(_size, sizes))
        axes.set(title=tier, xlabel="file size", ylabel="files/s")
        plots.fit(axes.yaxis, reads, "files_per_s")
    plots.legend(figure)
    yield Plot(
        "baseline-reads", figure, reads, "Cold reads by one reader a node, against file size."
    )
    keys = ["tier", "source", "nodes"]
    ours = reads.pivot(index=keys, columns="file_bytes", values="files_per_s").reset_index()
    for start in range(0, len(sizes), _SIZES_IN_A_TABLE):
        shown = {str(size): (_size(size), ",.0f") for size in sizes[start:][:_SIZES_IN_A_TABLE]}
        yield Table(
            ours.rename(columns=str),
            {"tier": "tier", "source": "source", "nodes": ("nodes", "d"), **shown},
            "Files a second by file size, over all nodes.",
        )


def _size(size: float) -> str:
    return f"{size / MIB:g}M" if size >= MIB else f"{size / 1024:g}K"
