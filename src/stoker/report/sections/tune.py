"""Reports what `tune` found: before, predicted and after."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.quantities import counted, format_time
from stoker.report import caveats, plots
from stoker.report.blocks import Block, Code, Headline, Items, Plot, Section, Table, Text
from stoker.studies import comparing
from stoker.studies.comparing import Ratio
from stoker.studies.tune.rows import FOLDER, CodecSpeed, Note, TuningStage

ORDER = 15
KEPT = {
    "overlay.yaml": "These config lines keep the gain",
    "train.sbatch": "So does this job script",
}
VERDICTS = ("rejected", "chosen", "other", "baseline", "planned")


def sections(results: Path) -> Iterator[Section]:
    outcomes, notes = TuningStage.read(results, "tune"), Note.read(results, "tune")
    if outcomes is None or notes is None:
        return
    texts = notes.groupby("topic", sort=False)["text"].agg(list).to_dict()
    blocks = [*caveats.of(outcomes[outcomes["stage"] != "predicted"]), *_outcomes(outcomes)]
    blocks += [
        Items(title, texts[topic])
        for topic, title in (("profile", "Its profile"), ("plan", "The plan"))
        if topic in texts
    ]
    headline, answer, step, is_kept = _conclude(outcomes)
    for name, lead in KEPT.items() if is_kept else []:
        if (path := results / "tune" / name).exists():
            blocks += [Text(f"{lead} (results/tune/{name}):"), Code(path.read_text())]
    if (speeds := CodecSpeed.read(results, "tune")) is not None:
        blocks += _codecs(speeds)
    title = f"Tuning {outcomes['workload'].iloc[0]}"
    yield Section(title, blocks, [answer], [step], [headline])


def _conclude(outcomes: pd.DataFrame) -> tuple[Headline, str, str, bool]:
    """Return the headline, the answer, the next step, and whether that is to keep the tuning."""
    before, predicted, after = outcomes.to_dict("records")
    name, runs = after["workload"], int(after["runs"])
    gain = Ratio.from_cells(after["gain"], after["gain_low"], after["gain_high"])
    basis = caveats.basis(outcomes[outcomes["stage"] != "predicted"], runs)
    times = (
        f"On {counted(after['nodes'], 'node')}, the whole job of {counted(after['epochs'], 'epoch')} "
        f"takes {format_time(after['total_s'])} when tuned, against {format_time(before['total_s'])} "
        f"({basis.lower()}). A gain of {predicted['gain']:.2f} had been predicted."
    )
    again = f"To tell whether tuning helps {name}, {comparing.more_runs(runs, 'tune.runs')}."
    if runs == 1:
        again += " If the config says so already, add `--forcerun tune_prove`."
    unknown = Headline("Cannot tell", f"whether tuning helps {name}", basis)
    if gain.is_negligible:
        headline = Headline("No gain", f"from tuning {name} ({gain.interval})", basis)
        step = f"Nothing that tuning can change helps {name}, so leave it as it is."
        return headline, f"{times} The ratio is {gain.interval}.", step, False
    if not gain.is_worthwhile:
        doubt = "A single run cannot tell that from noise."
        doubt = (
            f"The runs cannot tell whether that is worth having ({gain.interval})."
            if runs > 1
            else doubt
        )
        return unknown, f"{times} {doubt}", again, False
    pairs = ([row[key]] for key in ("total_s", "wait_s") for row in (before, after))
    if pd.isna(before["wait_s"] + after["wait_s"]):
        cause = "It reports no `stoker.steps`, so the cause is unknown."
    elif comparing.waiting_explains(*pairs):
        cause = "It was starved by its reads, and now waits less."
    else:
        doubt = "Less waiting does not explain that, so storage may not be the cause."
        return unknown, f"{times} It is {gain}. {doubt}", again, False
    even = after["break_even_epochs"]
    pays = f", whose packing pays after {even:.1f} epochs" if even > 0 else ""
    step = (
        f"Submit {FOLDER}/train.sbatch, or add {FOLDER}/overlay.yaml to the config. Both use the "
        f"new pack{pays}."
    )
    label = f"{name} when tuned, whole job ({gain.interval})"
    headline = Headline(f"{gain.likely:.2f}× as fast", label, basis)  # noqa: RUF001
    return headline, f"{times} It is {gain}. {cause}", step, True


def _outcomes(outcomes: pd.DataFrame) -> Iterator[Block]:
    drawn = outcomes.assign(series=(outcomes["stage"] != "before").astype(int))
    titles = {
        "total_s": "whole job, seconds",
        "samples_per_s": "first epoch, samples/s",
        "later_samples_per_s": "later epochs, samples/s",
    }
    figure = plots.dot_panels(drawn, "stage", titles, {"later_samples_per_s": "later_kind"})
    caption = "Means over the runs. Hollow markers are predicted, and half-filled ones emulated."
    yield Plot("tune", figure, outcomes, caption)
    yield Table(
        outcomes.assign(gain_min=outcomes["gain_low"], gain_max=outcomes["gain_high"]),
        {
            "stage": "",
            "first_epoch_s": ("first epoch (s)", ",.1f"),
            "later_epoch_s": ("later epoch (s)", ",.1f"),
            "pack_s": ("packing (s)", ",.1f"),
            "stage_s": ("staging (s)", ",.1f"),
            "total_s": (f"{outcomes['epochs'].iloc[0]} epochs (s)", ",.1f"),
            "gain": ("ratio", ".2f"),
            "break_even_epochs": ("pays after (epochs)", ",.1f"),
            "runs": ("runs", ".0f"),
            "kind": "kind",
        },
        "Epoch times follow from the rates. The totals are whole jobs, from launch and with staging. "
        "Packing is paid once, and counts only towards when it pays.",
    )


def _codecs(speeds: pd.DataFrame) -> Iterator[Block]:
    figure, (axes,) = plots.panels()
    speeds = speeds.assign(found=[_found(row) for row in speeds.to_dict("records")])
    yield from caveats.of(speeds[["cache"]])
    below, above = (100 * side for side in plots.interval_bars(speeds, "relative", most=2))
    for at, row in enumerate(speeds.to_dict("records")):
        style = plots.bar_style(VERDICTS.index(row["verdict"]), row["kind"])
        label = f"{row['codec']}, {row['verdict']}\nratio {row['ratio']:.1f}{row['found']}"
        axes.barh(label, 100 * row["relative"], xerr=[[below[at]], [above[at]]], capsize=3, **style)
    axes.axvline(100, linestyle=":", color="grey")
    axes.set(xlabel="speed (% of uncompressed)")
    axes.invert_yaxis()
    figure.set_figheight(max(3, 1 + 0.45 * len(speeds)))
    caption = (
        "Training from a staged sample under each codec, with 95% intervals up to 200%. Where one "
        f"crosses 100%, the runs cannot tell a difference; to narrow it, raise tune.check_runs from {speeds['runs'].max()}."
    )
    yield Plot("tune-codecs", figure, speeds.drop(columns="found"), caption)


def _found(row: dict[Any, Any]) -> str:
    speed = Ratio.from_cells(row["relative"], row["relative_low"], row["relative_high"])
    return "" if row["verdict"] == "baseline" else f", {speed.verdict()}"
