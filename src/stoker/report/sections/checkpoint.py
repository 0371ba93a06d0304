"""Reports the `checkpoint` study: what checkpoints cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from stoker.quantities import counted, format_size
from stoker.report import activity, caveats, mlperf_rules, plots
from stoker.report.blocks import Block, Headline, Plot, Section, Table, Text
from stoker.studies import comparing
from stoker.studies.checkpoint_cases import RUN_BUFFER, Case, CheckpointTime, run_name
from stoker.studies.comparing import Ratio
from stoker.studies.engine.monitor import Activity

ORDER = 40
METHODS = ["none", "direct", "buffer", RUN_BUFFER]


def sections(results: Path) -> Iterator[Section]:
    if (times := CheckpointTime.read(results, "checkpoint")) is None:
        return
    times = times.fillna({"tier": "", "buffer": ""})
    if times["ranks"].notna().any():
        yield _sharded(pd.concat(_compared(own) for _, own in times.groupby("nodes")))
        return
    times = _compared(times)
    blocks = [*caveats.of(times), *_costs(times)]
    if (buffered := times[times["buffer"] != ""]).empty:
        yield Section("Checkpoints", blocks)
        return
    ranked = _ranked(buffered)
    blocks += _timelines(results, times, ranked[-1:])
    best = ranked.to_dict("records")[-1]
    headline, answer, steps = _conclude(best, caveats.basis(times, best["runs"]))
    yield Section("Checkpoints", blocks, [answer], steps, [headline])


def _sharded(times: pd.DataFrame) -> Section:
    """Report the emulated saves of a large model. The conclusion is for the most nodes."""
    sizes = [counted(int(nodes), "node") for nodes in times["nodes"]]
    times = times.assign(label=times["label"] + " on " + sizes)
    largest = times[times["nodes"] == times["nodes"].max()]
    answers = [
        f"Checkpoints {row['label']} are saved at {format_size(1e9 * row['save_gb_per_s'])}/s, "
        f"and restored at {format_size(1e9 * row['restore_gb_per_s'])}/s."
        for row in largest[largest["buffer"] == ""].to_dict("records")
    ]
    headlines: list[Headline] = []
    steps: list[str] = []
    for best in _ranked(largest[largest["buffer"] != ""])[-1:].to_dict("records"):
        headline, answer, steps = _conclude(best, caveats.basis(largest, best["runs"]))
        restores = f"{best['restore_s']:.2g} s, against {best['direct_restore_s']:.2g} s directly"
        headlines, answers = [headline], [*answers, answer, f"A restore takes {restores}."]
    findings = mlperf_rules.of_checkpoints(largest)
    blocks = [
        *caveats.of(times),
        *_sharded_costs(times),
        Text(f"MLPerf Storage has no passing mark for checkpoints. {mlperf_rules.tally(findings)}"),
        mlperf_rules.table(findings, f"the job on {sizes[-1]}"),
    ]
    title = f"Sharded checkpoints: {times['model'].iloc[0]}"
    return Section(title, blocks, [" ".join(answers)], steps, headlines)


def _sharded_costs(times: pd.DataFrame) -> Iterator[Block]:
    titles = {
        "stall_s": "a save, seconds a checkpoint",
        "restore_s": "a restore, seconds a checkpoint",
        "job_s": "all saves until durable, seconds",
    }
    drawn = times.assign(series=times["method"].map(METHODS.index) - 1)
    caption = (
        "Real writes and reads, with a pause in the training's place. The slowest rank counts. Saves "
        "and restores are medians, with bars from the fastest to the slowest run."
    )
    yield Plot("checkpoint_shards", plots.dot_panels(drawn, "label", titles), times, caption)
    yield Table(
        times.assign(found=_verdicts(times)),
        {
            "label": "checkpoints",
            "checkpoint_mb": ("size (MB)", ",.0f"),
            "stall_s": ("save (s)", ".2f"),
            "save_gb_per_s": ("save (GB/s)", ".3g"),
            "buffered_share": ("buffered", ".0%"),
            "last_drain_s": ("last drain (s)", ".2f"),
            "restore_s": ("restore (s)", ".2f"),
            "restore_gb_per_s": ("restore (GB/s)", ".3g"),
            "job_s": ("whole job (s)", ".2f"),
            "found": "gain over direct (95% interval)",
        },
        "With --buffer, a save goes to the nodes, so its rate is not the tier's. Another job can "
        "read the last one only after the last drain. The whole job lasts until then, without the "
        "restores.",
    )


def _ranked(buffered: pd.DataFrame) -> pd.DataFrame:
    return buffered.sort_values(["gain", "stall_ratio"], na_position="first")


def _verdicts(times: pd.DataFrame) -> list[str]:
    gains = [_gain(row) if row["buffer"] else None for row in times.to_dict("records")]
    return [f"{gain.verdict()} ({gain.interval})" if gain else "" for gain in gains]


def _conclude(best: dict[Any, Any], basis: str) -> tuple[Headline, str, list[str]]:
    gain, subject = _gain(best), f"checkpoints {best['label']}"
    stalls = (
        f"A checkpoint of {format_size(best['checkpoint_bytes'])} {best['label']} stops the "
        f"training for {best['stall_s']:.2g} s, against {best['direct_stall_s']:.2g} s directly."
    )
    keys = ("direct_job_s", "job_s", "direct_stalled_s", "stalled_s")
    if gain.is_worthwhile and comparing.waiting_explains(*([best[key]] for key in keys)):
        label = f"the whole job, with {subject} ({gain.interval})"
        headline = Headline(f"{gain.likely:.2f}× as fast", label, basis)  # noqa: RUF001
        step = f"Checkpoint through {best['buffer']}: see slurm/templates/checkpoint.sbatch."
        return headline, f"{stalls} With its last drain, the whole job is {gain}.", [step]
    if gain.is_negligible:
        headline = Headline("No gain", f"from {subject} ({gain.interval})", basis)
        return headline, f"{stalls} With its last drain, the whole job gains nothing.", []
    again = comparing.more_runs(best["runs"], "checkpoint.runs")
    answer = f"{stalls} The runs cannot tell whether the buffer makes the whole job faster."
    step = f"To tell whether {subject} pay, {again}."
    return Headline("Cannot tell", f"whether {subject} pay", basis), answer, [step]


def _gain(row: dict[Any, Any]) -> Ratio:
    return Ratio.from_cells(row["gain"], row["gain_low"], row["gain_high"])


def _cases(times: pd.DataFrame) -> list[Case]:
    return [Case(*fields) for fields in times[list(Case._fields)].itertuples(index=False)]


def _compared(times: pd.DataFrame) -> pd.DataFrame:
    direct = times[times["method"] == "direct"].set_index("tier")
    buffered = times["tier"].where(times["buffer"] != "")
    return times.assign(
        label=[case.label for case in _cases(times)],
        checkpoint_mb=times["checkpoint_bytes"] / 1e6,
        direct_stall_s=buffered.map(direct["stall_s"]),
        direct_restore_s=buffered.map(direct["restore_s"]),
        direct_job_s=buffered.map(direct["job_s"]),
        direct_stalled_s=buffered.map(direct["stalled_s"]),
        stall_ratio=buffered.map(direct["stall_s"]) / times["stall_s"],
    )


def _costs(times: pd.DataFrame) -> Iterator[Block]:
    first = times.iloc[0]
    if first["model"] != "alexnet":
        yield Text(
            "This is the narrow AlexNet, whose checkpoints are too small to test a tier's "
            "bandwidth. Set checkpoint.small to false for the paper's size."
        )
    stalls = times.filter(["stall_s", "stall_s_min", "stall_s_max"])
    drawn = times.assign(
        **stalls.where(times["method"] != "none"), series=times["method"].map(METHODS.index) - 1
    )
    titles = {
        "job_s": "whole job, seconds",
        "run_s": f"its {first['steps']} steps, seconds",
        "stall_s": "stall, seconds a checkpoint",
    }
    figure = plots.dot_panels(drawn, "label", titles)
    caption = (
        "What checkpoints cost. The whole job, with its last drain, is a mean. The others are "
        "medians, with bars from the fastest to the slowest run."
    )
    yield Plot("checkpoint", figure, times, caption)
    yield Table(
        times.assign(found=_verdicts(times)),
        {
            "label": "checkpoints",
            "checkpoint_mb": ("size (MB)", ",.1f"),
            "run_s": ("run (s)", ".2f"),
            "stall_s": ("median stall (s)", ".3f"),
            "last_drain_s": ("last drain (s)", ".2f"),
            "job_s": ("whole job (s)", ".2f"),
            "found": "gain over direct (95% interval)",
        },
        "The whole job lasts from the first step until the last checkpoint is durable. It is a "
        f"mean, which leaves out the first run only if {comparing.ENOUGH_RUNS} are left.",
    )


def _timelines(results: Path, times: pd.DataFrame, best: pd.DataFrame) -> Iterator[Block]:
    if (samples := Activity.read(results, "checkpoint")) is None:
        return
    pair = pd.concat(
        [times[(times["method"] == "direct") & times["tier"].isin(best["tier"])], best]
    )
    figure, panels = plots.panels(1, rows=2, sharex=True)
    drawn = []
    for axes, case, row in zip(panels, _cases(pair), pair.to_dict("records"), strict=True):
        drawn.append(samples[samples["run"] == run_name(case, row["runs"])])
        activity.timeline(axes, drawn[-1], ["disk_write_mb_per_s"], "written to local disks", 0)
        activity.timeline(axes, drawn[-1], ["net_out_mb_per_s"], "sent to the network", 1)
        axes.set(title=case.label)
    activity.fit(panels)
    for axes, run_s in zip(panels, pair["run_s"], strict=True):
        axes.axvline(run_s, color="grey", linestyle=":")
    plots.legend(figure)
    caption = "The node's activity in the last run. The grey line is the median end of training."
    yield Plot("checkpoint_activity", figure, pd.concat(drawn), caption)
