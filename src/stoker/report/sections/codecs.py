"""Reports the `compressors` study: what each codec saves, and what it costs to decode."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stoker.config.codecs import LEVELS
from stoker.report import caveats, plots
from stoker.report.blocks import Block, Plot, Section, Table
from stoker.studies.codecs.compressors import CodecTrial
from stoker.studies.codecs.equations import NO_CODEC

ORDER = 50


def sections(results: Path) -> Iterator[Section]:
    if (trials := CodecTrial.read(results, "compressors")) is not None:
        trials["family"] = trials["codec"].str.partition(":")[0]
        blocks: list[Block] = [*caveats.of(trials), _trade_off(trials), _ratios(trials)]
        yield Section("Codecs", blocks)


def _trade_off(trials: pd.DataFrame) -> Plot:
    datasets = trials.groupby("dataset", sort=False)
    figure, panels = plots.wrapped_panels(len(datasets))
    for axes, (name, rows) in zip(panels, datasets, strict=True):
        for number, family in enumerate([*LEVELS, NO_CODEC]):
            if len(points := rows[rows["family"] == family]):
                style = plots.line_style(number)
                style.update(linestyle="", markersize=4)
                axes.plot(points["decode_us"], points["ratio"], label=family, **style)
        best = rows[rows["frontier"] == 1].sort_values("decode_us")
        axes.step(best["decode_us"], best["ratio"], where="post", color="grey", label="frontier")
        axes.set(title=name, xlabel="µs to decode a file", ylabel="ratio")
        plots.log_axis(axes.xaxis)
        plots.fit(axes.yaxis, rows, "ratio")
    plots.legend(figure)
    return Plot(
        "codecs",
        figure,
        trials,
        "Every codec and level that was tried. Up and left is better. Close decoding times "
        "may differ by chance, so tune tries its codec in training.",
    )


def _ratios(trials: pd.DataFrame) -> Table:
    rows = []
    for name, tried in trials.groupby("dataset", sort=False):
        best, suffix = tried.groupby("family")["ratio"].max(), tried["format"].iloc[0]
        raw = tried[tried["codec"] == NO_CODEC].iloc[0]
        rows.append(
            {"dataset": name, "format": suffix, "kb": raw["file_bytes"] / 1000}
            | {family: best.get(family) for family in LEVELS}
            | {"packing": raw["packed_ratio"]}
        )
    headings = {name: name for name in ("lz4hc", "zstd", "brotli", "xz")} | {
        "packing": "packing alone"
    }
    ratios = {column: (heading, ".2f") for column, heading in headings.items()}
    return Table(
        pd.DataFrame(rows),
        {"dataset": "dataset", "format": "format", "kb": ("mean kB", ",.1f"), **ratios},
        "Each codec's best ratio. Packing "
        "alone saves the unused part of each file's last 4 KiB block.",
    )
