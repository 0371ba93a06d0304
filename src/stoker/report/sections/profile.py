"""Reports Darshan profiles with their advice: the `profile` study's, and those of sweep points."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from stoker.analysis import digest
from stoker.analysis.advice.text import no_findings
from stoker.analysis.darshan import text
from stoker.report import activity, caveats, plots
from stoker.report.blocks import Block, Code, Items, Plot, Section, Table, Text
from stoker.studies.engine.monitor import Activity
from stoker.studies.profile import comparison
from stoker.studies.profile.rows import CaseRun, Overhead, Window, run_name

ORDER = 60
_INCOMING = ["disk_read_mb_per_s", "net_in_mb_per_s"]


def sections(results: Path) -> Iterator[Section]:
    cases, windows, costs = (kind.read(results, "profile") for kind in (CaseRun, Window, Overhead))
    if found := [table for table in (cases, windows, costs) if table is not None]:
        blocks: list[Block] = [*caveats.of(pd.concat(found))]
        figures = comparison.table(cases, windows, costs)
        caption = "Measured. All but the time added come from single runs, so they show no gain."
        blocks.append(Table(figures, {name: name for name in figures.columns}, caption))
        blocks += _stream(windows) if windows is not None else []
        blocks += _overhead(costs) if costs is not None else []
        blocks += _cases(results, cases) if cases is not None else []
        yield Section("I/O profiles: tf-Darshan's experiments", blocks)
    if points := [digest.read(path) for path in sorted(results.glob("profiles/*.json"))]:
        note = Text("Real I/O, measured. The sweep's table gives each point's kind and cache.")
        blocks = [note, _overview(points), *_distributions(points[:4], "points"), *_advice(points)]
        rules = dict.fromkeys(finding.rule for point in points for finding in point.findings)
        steps = [f"Apply the fixes under the sweep's profiles: {', '.join(rules)}."] * bool(rules)
        yield Section("I/O profiles of workloads", blocks, next_steps=steps)


def _stream(windows: pd.DataFrame) -> Iterator[Block]:
    runs = list(windows.groupby(["tier", "case"]))
    figure, panels = plots.wrapped_panels(len(runs))
    for axes, ((tier, case), rows) in zip(panels, runs, strict=True):
        middles = (rows["start_s"] + rows["end_s"]) / 2
        axes.plot(middles, rows["monitor_mb_per_s"], label="monitor", **plots.line_style(1))
        dots = plots.line_style(0)
        dots["linestyle"] = "none"
        axes.plot(middles, rows["read_mb_per_s"], label="recorder", **dots)
        axes.set(title=f"{case}, {tier}", xlabel="time (s)", ylabel="MB/s")
        activity.fit([axes])
    plots.legend(figure)
    caption = (
        "STREAM in windows of five steps. The monitor sees the whole node, other jobs included."
    )
    yield Plot("profile-stream", figure, windows, caption)


def _overhead(costs: pd.DataFrame) -> Iterator[Block]:
    if (costs := costs.dropna(subset="slowdown_low")).empty:
        return
    figure, (axes,) = plots.panels()
    costs = costs.assign(label=costs["case"] + "\n" + costs["tier"])
    labels = list(costs["label"].unique())
    for number, (recording, rows) in enumerate(costs.groupby("recording")):
        positions = [labels.index(label) + 0.3 * number - 0.15 for label in rows["label"]]
        errors = [100 * side for side in plots.interval_bars(rows, "slowdown", most=3)]
        style = plots.line_style(number)
        style.update(linestyle="none", capsize=3, label=recording)
        axes.errorbar(100 * (rows["slowdown"] - 1), positions, xerr=errors, **style)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    figure.set_figheight(max(3, 1 + 0.45 * len(labels)))
    axes.set(xlabel="time added (%)")
    plots.legend(figure)
    caption = (
        "The cost of recording cold runs, starting and stopping included, with 95% intervals up to "
        "200%. Only an interval that lies wholly above zero shows a cost."
    )
    yield Plot("profile-overhead", figure, costs.drop(columns="label"), caption)


def _cases(results: Path, cases: pd.DataFrame) -> Iterator[Block]:
    yield Table(
        cases,
        {
            **{column: column for column in ("tier", "case", "variant", "model")},
            "threads": ("threads", "d"),
            "read_mb_per_s": ("MB/s", ",.1f"),
            "wait_share": ("waiting for input", ".0%"),
            "opens": ("opens", ",d"),
            "reads": ("reads", ",d"),
            "zero_length_reads": ("of length zero", ",d"),
            "cache": "cache",
        },
        "One epoch each, or ten steps with checkpoints. results/profile.csv names the Darshan logs.",
    )
    samples, malware = Activity.read(results, "profile"), cases[cases["case"] == "malware"]
    if samples is not None and len(malware):
        tiers, variants = malware.groupby("tier"), list(malware["variant"].unique())
        figure, panels = plots.wrapped_panels(len(tiers))
        names = []
        for axes, (tier, own) in zip(panels, tiers, strict=True):
            for variant in own["variant"]:
                names.append(run_name(str(tier), "malware", variant))
                rows = samples[samples["run"] == names[-1]]
                activity.timeline(axes, rows, _INCOMING, variant, variants.index(variant))
            axes.set(title=tier)
            activity.fit([axes])
        plots.legend(figure)
        caption = "What the node read from its disks and its network during the malware epochs."
        yield Plot("profile-activity", figure, samples[samples["run"].isin(names)], caption)
    paths = [results / folder / digest.NAME for folder in cases["logs"]]
    digests = {path.parent.name: digest.read(path) for path in paths if path.exists()}
    shown = [found for name, found in digests.items() if name.endswith("one-thread")]
    yield from _distributions(shown, "cases")
    yield Text("The fixes below name the study's own sample, now removed. Put in your own paths.")
    yield from _advice([digest.read(path) for path in paths if path.exists()])


def _overview(digests: Sequence[digest.Digest]) -> Table:
    rows = [
        {
            **found.summary["posix"],
            "name": found.name + (" (partial)" if found.summary["partial"] else ""),
            "read_mb": found.summary["posix"]["bytes_read"] / 1e6,
            "balance": found.summary["balance"]["max_over_mean"],
        }
        for found in digests
    ]
    columns: dict[str, str | tuple[str, str]] = {
        "name": "point",
        **{count: (count, ",d") for count in ("files", "opens", "reads")},
        "read_mb": ("MB read", ",.1f"),
        "read_mib_per_s": ("MiB/s", ",.1f"),
        "balance": ("busiest rank over the mean", ".2f"),
    }
    return Table(pd.DataFrame(rows), columns, "POSIX calls on the dataset's files.")


def _distributions(digests: Sequence[digest.Digest], name: str) -> Iterator[Block]:
    rows = pd.DataFrame(
        {"profile": found.name, "bytes": text.bin_label(size), "reads": reads, "files": files}
        for found in digests
        for (size, reads), files in zip(
            found.summary["posix"]["read_sizes"].items(),
            found.summary["posix"]["file_sizes"].values(),
            strict=True,
        )
    )
    if rows.empty:
        return
    figure, panels = plots.panels(2, sharey=True)
    labels, height = list(rows["bytes"].unique()), 0.8 / len(digests)
    for axes, column in zip(panels, ("reads", "files"), strict=True):
        for number, (profile, own) in enumerate(rows.groupby("profile", sort=False)):
            positions = [
                labels.index(label) + height * (number + 0.5) - 0.4 for label in own["bytes"]
            ]
            shares = 100 * own[column] / max(own[column].sum(), 1)
            axes.barh(positions, shares, height, label=profile, **plots.bar_style(number))
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=f"share of {column} (%)")
    plots.legend(figure)
    yield Plot(f"profile-sizes-{name}", figure, rows, "Sizes of reads and of files, in bytes.")


def _advice(digests: Sequence[digest.Digest]) -> Iterator[Block]:
    """Yield each profile's findings. A fix is shown where it first applies."""
    shown = set()
    for found in digests:
        lines = [f"{finding.rule}: {finding.evidence}" for finding in found.findings]
        unseen = [f"Not seen: {what}" for what in found.unseen]
        yield Items(f"Advice: {found.name}", [*(lines or [no_findings(found.unseen)]), *unseen])
        yield from map(Code, filter(None, [found.time_table]))
        for finding in found.findings:
            if finding.fix not in shown:
                yield from map(Code, filter(None, [finding.fix, finding.next_step]))
        shown |= {finding.fix for finding in found.findings}
    yield from [Text(note) for found in digests for note in found.notes][:1]
