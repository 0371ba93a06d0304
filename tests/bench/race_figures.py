"""race_figures.py CSV: puts a race's figures in the README and the manual.

It copies the CSV to docs/race.csv, draws docs/race.png, and rewrites the text between each pair of
`<!-- race: NAME -->` and `<!-- end -->`.
"""

import sys
import textwrap

import pandas as pd
from harness import ROOT
from matplotlib.figure import Figure
from matplotlib.patches import Patch

NAMES = {
    "direct": "Direct reads",
    "stoker": "Stoker from a pack",
    "cache": "Stoker with --cache",
    "tar": "tar to each node",
    "sbcast": "sbcast and tar",
    "squashfuse": "squashfuse",
    "webdataset": "WebDataset",
    "litdata": "LitData",
}
STOKERS, REWRITTEN = ("stoker", "cache"), ("webdataset", "litdata")
COLOURS = {
    "Stoker, with the same loader": "#d55e00",
    "Others, with the same loader": "#8c96a0",
    "Others, with a rewritten loader": "#56b4e9",
}
TIMES = "\N{MULTIPLICATION SIGN}"
EPOCHS = {1: "One epoch", 3: "Three epochs"}


def jobs_of(table):
    """The job of several epochs first, as most trainings are."""
    table = table.sort_values("epochs", ascending=False, kind="stable")
    return [rows for _, rows in table.groupby(["files", "file_bytes", "epochs"], sort=False)]


def title(rows):
    job = rows.iloc[0]
    return f"{EPOCHS[job['epochs']]} of {job['file_bytes'] // 1000} KB files"


def describe(rows):
    job = rows.iloc[0]
    return (
        f"{title(rows)}: {job['files']:,} files, and {job['files_per_s']:,} a second on each node"
    )


def medians(rows, key="total_s"):
    return rows.groupby("contestant", sort=False)[key].median()


def losses(rows):
    """A sentence for each of Stoker's two ways that another tool, or none, beat."""
    times_s = medians(rows)
    for ours in STOKERS:
        faster = times_s[times_s < times_s[ours]].drop(list(STOKERS), errors="ignore")
        if len(faster):
            shares = (
                f"{NAMES[name]} ({times_s[ours] / s:.2f}{TIMES})" for name, s in faster.items()
            )
            yield f"{NAMES[ours]} takes longer than {', '.join(shares).replace('Direct', 'direct')}."


def draw(table, path):
    jobs = jobs_of(table)
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    (panels,) = figure.subplots(1, len(jobs), sharey=True, squeeze=False)
    for panel, rows in zip(panels, jobs, strict=True):
        times_s = medians(rows)
        for place, (name, middle_s) in enumerate(times_s.items()):
            group = 0 if name in STOKERS else 2 if name in REWRITTEN else 1
            runs_s = rows["total_s"][rows["contestant"] == name]
            panel.barh(place, middle_s, 0.72, color=list(COLOURS.values())[group])
            panel.plot([runs_s.min(), runs_s.max()], [place] * 2, color="black", linewidth=1)
            beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            panel.annotate(f"{middle_s:.1f}", (runs_s.max(), place), **beside)
        ideal = panel.axvline(rows["ideal_s"].iloc[0], color="black", linestyle=":", label="Ideal")
        panel.set_yticks(range(len(times_s)), [NAMES[name] for name in times_s.index])
        panel.set(title=title(rows), xlim=(0, 1.17 * rows["total_s"].max()))
        panel.set_xlabel("Seconds from launch to exit")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    keys = [Patch(color=colour, label=label) for label, colour in COLOURS.items()]
    note = f"Four nodes, {table['kind'].iloc[0]}. Preparation is not counted."
    figure.legend(
        handles=[*keys, ideal], loc="outside lower center", ncols=4, frameon=False, title=note
    )
    figure.savefig(path, dpi=130, metadata={"Software": None})


def markdown(header, *rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def headline(table):
    def row(rows):
        ratios = medians(rows) / rows["ideal_s"].iloc[0]
        best = [
            ratios[list(names)].idxmin() for names in (("tar", "sbcast", "squashfuse"), REWRITTEN)
        ]
        plain = [f"{ratios[name]:.2f}{TIMES}" for name in ("direct", *STOKERS)]
        return [
            title(rows),
            *plain,
            *(f"{ratios[name]:.2f}{TIMES} ({NAMES[name]})" for name in best),
        ]

    header = ["Time over the ideal", "Direct", "From a pack", "`--cache`"]
    header += ["Best other tool", "Best with a rewritten loader"]
    return markdown(header, *map(row, jobs_of(table)))


def results(table):
    parts = []
    for rows in jobs_of(table):
        lines = []
        for name, runs in rows.groupby("contestant", sort=False):
            times_s, middle = runs["total_s"], runs.median(numeric_only=True)
            spread = f"{times_s.min():.1f} to {times_s.max():.1f} s" if len(runs) > 1 else "one run"
            cells = [NAMES[name], f"{middle['total_s']:.1f} s", spread]
            cells += [f"{middle['first_batch_s']:.1f} s", f"{middle['traffic']:.2f}"]
            lines.append(
                [*cells, f"{middle['prepare_s']:.1f} s" if middle["prepare_s"] else "none"]
            )
        header = ["Contestant", "Time", "Range", "First batch", "Traffic", "Preparation"]
        lost = " ".join(losses(rows)) or "Nothing else is as fast as either of Stoker's ways."
        parts += [f"{describe(rows)}. The ideal is {rows['ideal_s'].iloc[0]:.1f} s."]
        parts += [markdown(header, *lines), textwrap.fill(lost, 105)]
    return "\n\n".join(parts)


def main(source):
    try:
        table = pd.read_csv(source)
    except FileNotFoundError:
        sys.exit(f"There is no {source}. Run `make bench ONLY=race` first.")
    table.to_csv(ROOT / "docs/race.csv", index=False)
    draw(table, ROOT / "docs/race.png")
    for name, write in (("README.md", headline), ("docs/performance.md", results)):
        page, start = ROOT / name, f"<!-- race: {write.__name__} -->"
        before, rest = page.read_text().split(start)
        page.write_text(
            f"{before}{start}\n\n{write(table)}\n\n{rest[rest.index('<!-- end -->') :]}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
