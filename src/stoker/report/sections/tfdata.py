"""Reports the `ingest` and `miniapp` studies of TensorFlow's input pipeline."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stoker.report import activity, caveats, plots
from stoker.report.blocks import Block, Items, Plot, Section, Table, Text
from stoker.studies.engine.monitor import Activity
from stoker.studies.tfdata.ingest import IngestRate
from stoker.studies.tfdata.miniapp import EpochTime, run_label
from stoker.studies.tfdata.runs import Skipped

ORDER = 30
MODES = {"decode": "read, decode and resize", "read": "read only"}
MAX_NAMED = 20


def sections(results: Path) -> Iterator[Section]:
    if (rates := IngestRate.read(results, "ingest")) is not None:
        gains = _gains(rates)
        blocks = [*caveats.of(rates), *_ingest(rates, gains), *_skipped(results, "ingest")]
        worst = gains[gains["source"] == gains["source"].min()].nsmallest(1, "images_per_s").iloc[0]
        answer = (
            f"From {worst['tier']}, tf.data gets {worst['images_per_s']:,.0f} images a second with "
            f"{worst['threads']} threads ({MODES[worst['mode']]}), "
            f"{worst['baseline_share']:.1%} of the tier's bandwidth."
        )
        yield Section("Input pipeline", blocks, [answer])
    if (times := EpochTime.read(results, "miniapp")) is not None:
        blocks = [*caveats.of(times), *_miniapp(times), *_trace(results, times)]
        yield Section("AlexNet mini-application", [*blocks, *_skipped(results, "miniapp")])


def _gains(rates: pd.DataFrame) -> pd.DataFrame:
    """Return each series at its most threads, with the gain over its fewest."""
    series = rates.sort_values("threads").groupby(["mode", "tier", "source"])
    return (
        series.last()
        .assign(gain=series["images_per_s"].last() / series["images_per_s"].first())
        .reset_index()
    )


def _ingest(rates: pd.DataFrame, gains: pd.DataFrame) -> Iterator[Block]:
    modes = rates["mode"].unique()
    figure, panels = plots.panels(len(modes))
    drawn = plots.named_series(rates, ["tier", "source"])
    for axes, mode in zip(panels, modes, strict=True):
        plots.lines(axes, drawn[drawn["mode"] == mode], "threads", "images_per_s")
        plots.fit(axes.yaxis, rates, "images_per_s")
        axes.set(title=MODES[mode], xlabel="threads", ylabel="images/s")
    plots.legend(figure)
    caption = "The rate of tf.data: medians, with bars from the slowest to the fastest run."
    yield Plot("ingest", figure, rates, caption)
    yield Table(
        gains,
        {
            "tier": "tier",
            "source": "source",
            "mode": "mode",
            "threads": ("threads", "d"),
            "images_per_s": ("images/s", ",.0f"),
            "mb_per_s": ("MB/s", ",.0f"),
            "baseline_share": ("of the baseline", ".1%"),
            "gain": ("over the fewest threads", ".2f"),
            "skipped": ("skipped", ",.0f"),
            "cache": "cache",
        },
        "At the most threads. The ratios are of medians, and are not tested against noise.",
    )


def _miniapp(times: pd.DataFrame) -> Iterator[Block]:
    if (share := times["timed_share"].min()) < 1:
        yield Text(
            f"Runs stopped at `duration`, after {share:.0%} of an epoch or more. Times are scaled up."
        )
    batch = times.groupby("batch")["threads"].nunique().idxmax()
    drawn = times.assign(ahead="prefetch " + times["prefetch"].astype(str))
    drawn = plots.named_series(drawn, ["tier", "source", "ahead"])
    views = {
        "threads": drawn[drawn["batch"] == batch],
        "batch": drawn[drawn["threads"] == drawn["threads"].max()],
    }
    figure, panels = plots.panels(len(views))
    for axes, (x, view) in zip(panels, views.items(), strict=True):
        plots.lines(axes, view, x, "epoch_s")
        plots.fit(axes.yaxis, times, "epoch_s")
        axes.set(xlabel=x, ylabel="epoch (s)")
    plots.legend(figure)
    caption = f"One epoch of {times['model'].iloc[0]}: at batch {batch}, and at the most threads."
    yield Plot("miniapp", figure, times, caption)
    yield Table(
        times[times["prefetch"] == times["prefetch"].max()],
        {
            "tier": "tier",
            "source": "source",
            "threads": ("threads", "d"),
            "batch": ("batch", "d"),
            "epoch_s": ("epoch (s)", ".2f"),
            "io_cost_s": ("cost of I/O (s)", ".2f"),
            "hidden_share": ("wait hidden", ".0%"),
            "cache": "cache",
        },
        "The cost of I/O is the median epoch without prefetching, less this one. It is not tested "
        "against noise. Without a GPU, decoding competes with the model for cores.",
    )


def _trace(results: Path, times: pd.DataFrame) -> Iterator[Block]:
    if (samples := Activity.read(results, "miniapp")) is None:
        return
    firsts = times.groupby("tier", sort=False).head(times["prefetch"].nunique())
    figure, panels = plots.wrapped_panels(firsts["tier"].nunique())
    drawn = []
    for axes, (tier, cases) in zip(panels, firsts.groupby("tier", sort=False), strict=True):
        for number, case in enumerate(cases.to_dict("records")):
            label = run_label(case["threads"], case["batch"], case["prefetch"])
            drawn.append(
                samples[samples["run"] == f"{tier}, {case['source']}, {label}, run {case['runs']}"]
            )
            # A network file system's reads pass no local disk, and a local disk's no network.
            busiest = drawn[-1][["disk_read_mb_per_s", "net_in_mb_per_s"]].sum().idxmax()
            shown = f"threads {case['threads']}, batch {case['batch']}, prefetch {case['prefetch']}"
            activity.timeline(axes, drawn[-1], [str(busiest)], shown, number)
        axes.set(title=tier)
        activity.fit([axes])
    plots.legend(figure)
    caption = "The node's reads, from its disks or the network, with and without prefetching."
    yield Plot("miniapp-activity", figure, pd.concat(drawn), caption)


def _skipped(results: Path, study: str) -> Iterator[Block]:
    if (rows := Skipped.read(results, study)) is not None:
        rows = rows.drop_duplicates("path")
        named = [f"{row.path}: {row.cause}" for row in rows.head(MAX_NAMED).itertuples()]
        rest = [f"results/{study}_skipped.csv has the rest."] if len(rows) > MAX_NAMED else []
        yield Items(f"Skipped in the sample: {len(rows):,}", [*named, *rest])
