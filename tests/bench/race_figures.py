"""race_figures.py CSV: puts a race's figures in the README and the manual.

It copies the CSV to docs/race.csv, draws docs/race.png, and rewrites the text between each pair of
`<!-- race: NAME -->` and `<!-- end -->`.
"""

import sys

import pandas as pd
from harness import ROOT
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from race_table import JOBS, NAMES, REWRITTEN, STOKERS, UNCHANGED, best, jobs_of, medians

KINDS = {
    "Stoker": (STOKERS, "#d55e00"),
    "Others, with the same script": (UNCHANGED, "#8c96a0"),
    "Others, with a rewritten script": (REWRITTEN, "#56b4e9"),
}


def draw(table, path):
    jobs = {name: runs for name, runs in jobs_of(table).items() if name != "steady"}
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    for panel, (job, runs) in zip(figure.subplots(2, 2).flat, jobs.items(), strict=True):
        lost_s = medians(runs).filter(list(NAMES))
        # A hopeless rival's bar is cut off.
        most_s = 1.25 * min(runs["lost_s"].max(), 2 * lost_s["direct"])
        for place, (name, middle_s) in enumerate(lost_s.items()):
            colour = next(colour for kind, colour in KINDS.values() if name in kind)
            ends_s = runs["lost_s"][runs["contestant"] == name].agg(["min", "max"])
            panel.barh(place, middle_s, 0.72, color=colour)
            panel.plot(ends_s, [place] * 2, color="black", linewidth=1)
            beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            panel.annotate(f"{middle_s:.1f}", (min(ends_s["max"], 0.87 * most_s), place), **beside)
        panel.set_yticks(range(len(lost_s)), [NAMES[name] for name in lost_s.index])
        panel.set(title=f"{JOBS[job].title} ({JOBS[job].nodes} nodes)", xlim=(0, most_s))
        panel.set_xlabel("Seconds lost to storage")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    keys = [Patch(color=colour, label=label) for label, (_, colour) in KINDS.items()]
    note = "Measured with emulated storage. The rivals' preparation is not counted."
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, title=note)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def markdown(header, *rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def headline(table):
    def row(job, runs):
        lost_s, rivals = medians(runs), [best(runs, kind) for kind in (UNCHANGED, REWRITTEN)]
        cells = [f"{lost_s[name]:.1f}" for name in ("direct", *STOKERS)]
        cells += [f"{lost_s[name]:.1f} ({NAMES[name]})" if name else "" for name in rivals]
        return [JOBS[job].title, *cells]

    header = ["Seconds lost", "Direct", *STOKERS.values(), "Best with the same script"]
    return markdown([*header, "Best with a rewrite"], *(row(*it) for it in jobs_of(table).items()))


def results(table):
    def rows(job, runs):
        title = f"{JOBS[job].title}; ideal {runs['ideal_s'].iloc[0]:.1f} s"
        for name, its in runs.groupby("contestant", sort=False):
            lost_s = its["lost_s"]
            spread = f"{lost_s.min():.1f} to {lost_s.max():.1f}" if len(its) > 1 else "one run"
            traffic = f"{its['traffic'].median():.2f}"
            yield [title, NAMES[name], f"{lost_s.median():.1f}", spread, traffic]
            title = ""

    header = ["Job", "Contestant", "Seconds lost", "Range", "Traffic"]
    return markdown(header, *(row for it in jobs_of(table).items() for row in rows(*it)))


def main(source):
    try:
        table = pd.read_csv(source)
    except FileNotFoundError:
        sys.exit(f"There is no {source}. Run `make bench ONLY=race` first.")
    table.round(3).to_csv(ROOT / "docs/race.csv", index=False)
    draw(table, ROOT / "docs/race.png")
    for name, write in (("README.md", headline), ("docs/performance.md", results)):
        page, start = ROOT / name, f"<!-- race: {write.__name__} -->"
        before, rest = page.read_text().split(start)
        page.write_text(
            f"{before}{start}\n\n{write(table)}\n\n{rest[rest.index('<!-- end -->') :]}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
