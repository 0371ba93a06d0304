"""Reports a sweep: its verdict, what a whole training costs, and weak or strong scaling."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from stoker.report import caveats, plots
from stoker.report.blocks import Block, Headline, Items, Plot, Section, Table, Text
from stoker.studies.engine.records import OK, SKIPPED
from stoker.studies.prediction import verdict
from stoker.studies.scaling import table

ORDER = 10
SOURCES = ("shared", "store", "copy", "cache")
COLUMNS: dict[str, str | tuple[str, str]] = {
    "nodes": ("nodes", ",.0f"),
    "gpus": ("GPUs", ",.0f"),
    "ranks": ("ranks", ",.0f"),
    "source": "source",
    "samples_per_s": ("samples/s", ",.0f"),
    "later_samples_per_s": ("later epochs", ",.0f"),
    "efficiency": ("efficiency", ".0%"),
    "utilization": ("utilization", ".0%"),
    "gpu_utilization": ("GPUs busy", ".0%"),
    "stage_s": ("staging (s)", ".2f"),
    "startup_s": ("start-up (s)", ".0f"),
    "val_accuracy": ("accuracy", ".1%"),
    "cache": "cache",
    "kind": "kind",
    "runs": ("runs", ".0f"),
}
_COSTS: dict[str, str | tuple[str, str]] = {
    **{key: COLUMNS[key] for key in ("nodes", "gpus", "ranks", "source")},
    "job_s": ("whole job (s)", ",.1f"),
    "wait_s": ("waiting (s)", ",.1f"),
    "node_hours": ("node-hours", ",.4g"),
    "gpu_hours": ("GPU-hours", ",.4g"),
    "timed_share": ("share that was run", ".0%"),
    "gain": "gain (95% interval)",
    "kind": "kind",
}
_SUMMED = ["job_s", "wait_s", "node_hours", "gpu_hours"]
_DRAWN = ("samples_per_s", "efficiency")
_CAPTION = (
    "Medians, with bars from the slowest to the fastest repeat. Efficiency is throughput per rank "
    "as a share of the best source's at the smallest size."
)
# Beyond this many times the smallest size, a linear axis would flatten the small ones.
_WIDE_SPAN = 8


def sections(results: Path) -> Iterator[Section]:
    if (results / "scaling.csv").exists():
        workloads = table.read(results / "scaling.csv").groupby("workload")
        for name, rows in workloads:
            yield _section(str(name), rows, len(workloads))


def _section(name: str, rows: pd.DataFrame, workloads: int) -> Section:
    blocks: list[Block] = []
    answers, steps, headlines = [f"No point of {name} succeeded."], [], []
    if len(runs := rows[table.is_measured(rows)]):
        summary, said = summarise(rows[rows["status"] == OK]), verdict.judge(name, runs, workloads)
        answers, steps = [said.answer, *_ceiling(summary)], list(filter(None, [said.next_step]))
        headlines = list(_headlines(name, said))
        is_predicted = bool((summary["kind"] == "predicted").any())
        caption = (
            _CAPTION + is_predicted * " Dashed lines are predicted, and shading is their range."
        )
        blocks = [
            *map(Text, filter(None, [" ".join(_remarks(runs))])),
            Plot(f"scaling-{name}", _draw(summary), summary, caption),
            *_costs(summary, said),
            _table(
                summary,
                COLUMNS,
                "The first epoch, without its first step, unless a column says otherwise.",
            ),
        ]
    unfinished = rows[rows["status"] != OK].drop_duplicates(["source", "ranks", "status"])
    is_skipped = unfinished["status"].str.startswith(SKIPPED)
    for title, points in (("Failed", unfinished[~is_skipped]), ("Skipped", unfinished[is_skipped])):
        if len(points):
            blocks.append(Items(f"{title} points", list(_describe(points))))
    mend = [] if is_skipped.all() else [f"Mend {name}'s failed points, then set retry_failed."]
    mode = "Strong" if (rows["mode"] == "strong").any() else "Weak"
    return Section(f"{mode} scaling: {name}", blocks, answers, [*steps, *mend], headlines)


def _headlines(name: str, said: verdict.Verdict) -> Iterator[Headline]:
    compared = [said.plain, *(one.runs for one in said.contenders)]
    basis = caveats.basis(pd.concat(compared), min(map(len, compared)))
    where, best = f"{name} on {verdict.size_of(said.plain.iloc[0])}", said.claimed
    if best and said.state in (verdict.STARVED, verdict.FASTER):
        label = f"{where}, whole job from {verdict.NAMES[best.source]} ({best.gain.interval})"
        yield Headline(f"{best.gain.likely:.2f}× as fast", label, basis)  # noqa: RUF001
        runs = best.runs
    else:
        question = "whether storage starves " * (said.state == verdict.UNKNOWN)
        yield Headline(said.state.capitalize(), question + where, basis)
        runs = said.plain
    unit = "gpu_hours" if runs["gpu_hours"].notna().all() else "node_hours"
    if pd.notna(hours := runs[unit].mean()):
        amount = f"{hours:,.0f}" if hours >= 100 else f"{hours:.2g}"
        label = f"one training of {where}, from {verdict.NAMES[runs['source'].iloc[0]]}"
        yield Headline(f"{amount} {_COSTS[unit][0]}", label, basis)


def _ceiling(summary: pd.DataFrame) -> Iterator[str]:
    capped = summary[(summary["kind"] == "predicted") & (summary["limited_by"] != "compute")]
    for row in capped.head(1).to_dict("records"):
        yield (
            f"On {row['nodes']:,.0f} nodes the shared files are predicted to hold it to "
            f"{row['samples_per_s']:,.0f} samples/s."
            + " That rests on single runs."
            * bool(summary["runs"].min() == 1)
        )


def _costs(summary: pd.DataFrame, said: verdict.Verdict) -> Iterator[Table]:
    rows = summary.dropna(subset="job_s")
    gains = {
        (one.source, one.runs["ranks"].iloc[0]): (
            one.flaw or f"{one.gain.verdict()} ({one.gain.interval})"
        )
        for one in said.contenders
    }
    if len(rows):
        caption = (
            "Means of a whole training, from launch to exit, with staging and without packing. What "
            "was not run is extrapolated from the rates. Sources are compared at one size, the "
            "largest that they share."
        )
        points = zip(rows["source"], rows["ranks"], strict=True)
        yield _table(rows.assign(gain=[gains.get(point, "") for point in points]), _COSTS, caption)


def _table(rows: pd.DataFrame, columns: dict[str, str | tuple[str, str]], caption: str) -> Table:
    """Leave out the columns that say nothing."""
    idle = {"gpus": not rows["gpus"].any(), "ranks": (rows["ranks"] == rows["nodes"]).all()}
    used = [key for key in columns if rows[key].notna().any() and not idle.get(key)]
    return Table(rows, {key: columns[key] for key in used}, caption)


def size_axis(rows: pd.DataFrame) -> tuple[str, str]:
    """Return the column and the name of what a plot's sizes count."""
    if (rows["launcher"] == "local").any():
        return "ranks", "ranks on one machine"
    return ("gpus", "GPUs") if (rows["gpus"] > 0).all() else ("nodes", "nodes")


def summarise(done: pd.DataFrame) -> pd.DataFrame:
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
    # What a series of trainings costs follows from the mean.
    summary[_SUMMED] = groups[_SUMMED].mean()
    summary = summary.assign(job_s_min=groups["job_s"].min(), job_s_max=groups["job_s"].max())
    summary = summary.reset_index()
    summary.loc[summary["kind"] == "predicted", ["cache", "runs"]] = None
    return summary


def _remarks(measured: pd.DataFrame) -> Iterator[str]:
    if (measured["mode"] == "strong").any():
        yield f"The global batch is {(measured['batch'] * measured['ranks']).max():,.0f} at every size."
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
        yield f"{source}, on {', '.join(verdict.size_of(row) for _, row in rows.iterrows())}: {status}"


def _draw(summary: pd.DataFrame) -> Figure:
    figure, (rate, efficiency) = plots.panels(2)
    size, unit = size_axis(summary)
    sizes = sorted(map(int, summary[size].unique()))
    ideal = (summary["samples_per_s"] / summary[size] / summary["efficiency"]).median()
    rate.plot(sizes, [ideal * count for count in sizes], ":", color="grey", label="ideal")
    efficiency.axhline(1, linestyle=":", color="grey")
    for axes, column in zip((rate, efficiency), _DRAWN, strict=True):
        for source, rows in summary.groupby("source"):
            _draw_source(axes, rows, size, column, str(source))
        plots.doubling_axis(axes, sizes)
        axes.tick_params(axis="x", labelrotation=45 if len(sizes) > 8 else 0)
    rate.set(xlabel=unit, ylabel="samples/s, first epoch")
    if sizes[-1] > _WIDE_SPAN * sizes[0]:
        plots.log_axis(rate.yaxis)
    else:
        rate.set_ylim(0, None)
    rate.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    top = 1.08 * max(1, summary["efficiency_max"].max())
    efficiency.set(xlabel=unit, ylabel="efficiency", ylim=(0, top))
    efficiency.yaxis.set_major_formatter(PercentFormatter(1))
    plots.legend(figure)
    return figure


def _draw_source(axes: Axes, rows: pd.DataFrame, size: str, column: str, source: str) -> None:
    measured, predicted = rows[rows["kind"] != "predicted"], rows[rows["kind"] == "predicted"]
    series, kind = SOURCES.index(source), measured["kind"].iloc[0]
    label = source if kind == "measured" else f"{source}, {kind}"
    plots.line(axes, measured, size, column, label, plots.line_style(series, kind))
    if len(predicted):
        onward, style = pd.concat([measured[-1:], predicted]), plots.line_style(series, "predicted")
        label, low, high = f"{source}, predicted", onward[f"{column}_min"], onward[f"{column}_max"]
        axes.plot(onward[size], onward[column], label=label, markevery=slice(1, None), **style)
        axes.fill_between(onward[size], low, high, color=style["color"], alpha=0.15, linewidth=0)
