"""The scorecard of the papers' claims: as a table, as Markdown, and above their own report."""

from pathlib import Path

from tabulate import tabulate

from stoker.files import write_atomically
from stoker.report import about, page
from stoker.report.blocks import Section, Table
from stoker.studies.acceptance import claims
from stoker.studies.engine import tables

TABLE, PAGE = Path("results/papers.csv"), Path("reports/papers.html")
_COLUMNS = {
    "shape": "shape",
    "claim": "claim",
    "source": "where",
    "paper": "in the paper",
    "ours": "here (95% interval)",
    "same_if": "the same if",
    "basis": "basis",
}
_VERDICTS = {shape: verdict for verdict, shape in claims.SHAPES.items()}


def write(results: Path) -> str:
    """Score the experiments in `results`, and return the Markdown."""
    card, origin = claims.scorecard(results), about.summary(results)
    counts = card["shape"].value_counts()
    tally = ", ".join(f'"{shape}" for {count}' for shape, count in counts.items())
    summary = f"Of {len(card)} claims, the shape is {tally}."
    caption = f"{summary} The papers' values come from other machines, sizes and data."
    table = Table(card.assign(verdict=card["shape"].map(_VERDICTS).fillna("")), _COLUMNS, caption)
    with page.drawing():
        parts = [
            Section("", [table], opens=True),
            *page.find_sections(results),
            about.section(results),
        ]
        page.render(
            "The papers' scorecard", [origin], parts, PAGE, PAGE.with_name("papers-figures")
        )
    tables.write(card, TABLE)
    headings = [heading.capitalize() for heading in _COLUMNS.values()]
    lines = tabulate(card[list(_COLUMNS)].to_numpy(), headings, "github", disable_numparse=True)
    text = f"{origin}\n\n{lines}\n\n{summary}\n"
    write_atomically(PAGE.with_suffix(".md"), text.encode())
    return text
