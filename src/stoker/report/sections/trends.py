"""Plots the figures that were measured more than once against time, and says when they changed."""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from stoker.project import provenance
from stoker.report import plots
from stoker.report.blocks import Headline, Plot, Section, Text
from stoker.studies import comparing
from stoker.studies.acceptance import history, readings, verdicts
from stoker.studies.acceptance.history import Measurement
from stoker.studies.acceptance.readings import Reading

ORDER = 5
_MOST_SERIES = len(plots.COLOURS)
_MOST_CHANGES = 10


class Watched(NamedTuple):
    title: str
    figure: str
    where: readings.Where = {}
    unit: str = ""
    limits: tuple[float, ...] = ()


# These are followed, at their largest size, unless an expectation follows the same row.
_USUAL = (
    Watched("read", "baseline.rate", {"test": ["read"]}, "MB/s"),
    Watched("write", "baseline.rate", {"test": ["write"]}, "MB/s"),
    Watched("small files read", "baseline.rate", {"test": ["small-read"]}),
    Watched("first epoch", "scaling.samples_per_s", unit="samples/s"),
)

Points = list[tuple[Measurement, Reading]]


def sections(results: Path) -> Iterator[Section]:
    watched = [
        Watched(name, one.figure, one.where, one.unit, one.limits)
        for name, one in provenance.expectations(results).items()
    ]
    followed: set[tuple[str, ...]] = set()
    trends = [(one, own) for one in (*watched, *_USUAL) if (own := _series(results, one, followed))]
    if not trends:
        return
    among = sum(len(points) - 1 for _, series in trends for points in series.values())
    changes = [
        change
        for one, series in trends
        for name, points in series.items()
        for change in _latest_change(one, name, points, among)
    ]
    figure, panels = plots.wrapped_panels(len(trends))
    labels = list(dict.fromkeys(name for _, series in trends for name in series))
    rows = pd.concat(
        _draw(axes, *trend, labels) for axes, trend in zip(panels, trends, strict=True)
    )
    plots.legend(figure)
    caption = (
        "Each time that a figure was measured: medians, with bars from the least to the most of the "
        f"runs, for up to {_MOST_SERIES} rows of each. Dotted lines are the expected bounds."
    )
    answers = [text for text, _ in changes[:_MOST_CHANGES]]
    note = Text("A change may come from anything that differed between two times, such as load.")
    yield Section(
        "Trends",
        [Plot("trends", figure, rows, caption), note],
        answers or ["The runs show no change from any measurement to the next."],
        headlines=[headline for _, headline in changes if headline][:1],
    )


def _study(one: Watched) -> str:
    return readings.layouts()[one.figure.partition(".")[0]].study


def _series(results: Path, one: Watched, followed: set[tuple[str, ...]]) -> dict[str, Points]:
    """Follow each row back in time. A table repeats the rows that were not measured again."""
    found: dict[tuple[str, ...], Points] = defaultdict(list)
    measurements = history.of(results, _study(one))
    for measurement in measurements if len(measurements) > 1 else []:
        for reading in readings.read(measurement.folder, one.figure, one.where, one.unit):
            if reading.is_too_short:
                continue
            points = found[one.figure, *reading.labels.values()]
            last = points[-1][1] if points else None
            if not last or last.value != reading.value or last.runs != reading.runs:
                points.append((measurement, reading))
    found = {key: points for key, points in found.items() if len(points) > 1}
    if not one.limits:
        sizes = {key: points[-1][1].size[:2] for key, points in found.items()}
        largest = max(sizes.values(), default=None)
        found = {key: found[key] for key in found if key not in followed and sizes[key] == largest}
    followed.update(found)
    kept = list(found.values())
    shown = [*readings.PLACE, *(one.where if one.limits else [])]
    names = readings.names([points[-1][1] for points in kept], shown)
    return {name or one.title: points for name, points in zip(names, kept, strict=True)}


def _latest_change(
    one: Watched, name: str, points: Points, among: int
) -> Iterator[tuple[str, Headline | None]]:
    """Describe the last step that the rule can tell from noise. If it is news, it is a headline."""
    for (then, old), (now, new) in reversed(list(itertools.pairwise(points))):
        if min(old.value, new.value) <= 0:
            continue
        ratio = new.over(old, among)
        is_large = max(ratio.likely, 1 / ratio.likely) >= comparing.WORTHWHILE
        if is_large and (ratio.is_above_one or ratio.is_below_one):
            subject, way = f"{one.title} ({name})", ratio.verdict("rose", "fell")
            before, after = (verdicts.spelled(comparing.Ratio(r.value), r.unit) for r in (old, new))
            configs = [at.run().get("config", {}).get(_study(one)) for at in (then, now)]
            text = (
                f"{subject} {way} from {before} to {after} between {then.time:%Y-%m-%d %H:%M} and "
                f"{now.time:%Y-%m-%d %H:%M} UTC, a ratio of {ratio.likely:.2f} ({ratio.interval})."
            )
            text += " The study's config changed too." * (configs[0] != configs[1])
            label = f"{subject}, from {before} on {then.time:%Y-%m-%d}"
            headline = Headline(f"{way.capitalize()} to {after}", label, new.basis())
            yield text, headline if new is points[-1][1] else None
            return


def _draw(axes: Axes, one: Watched, series: dict[str, Points], labels: list[str]) -> pd.DataFrame:
    rows = pd.DataFrame(
        {"figure": one.title, "row": name, "time": at.time, "unit": found.unit, "kind": found.kind}
        | {"value": found.value, "value_min": min(ends), "value_max": max(ends)}
        for name, points in series.items()
        for at, found in points
        for ends in [[found.value, *found.runs]]
    )
    for name, own in itertools.islice(rows.groupby("row", sort=False), _MOST_SERIES):
        style = plots.line_style(labels.index(str(name)), own["kind"].iloc[0])
        plots.line(axes, own, "time", "value", str(name), style)
    bounds = list(filter(math.isfinite, one.limits))
    for bound in bounds:
        axes.axhline(bound, color="black", linestyle=":")
    plots.fit(axes.yaxis, pd.concat([rows, pd.DataFrame({"value": bounds}, dtype=float)]), "value")
    ticks = dates.AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(ticks)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    axes.set(title=textwrap.fill(one.title, 28), xlabel="UTC", ylabel=rows["unit"].iloc[0])
    return rows
