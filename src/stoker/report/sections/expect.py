"""Opens the report with the verdict on each of the config's expectations."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stoker.project import provenance
from stoker.report.blocks import Section, Table
from stoker.studies.acceptance import verdicts

ORDER = 0
_COLUMNS = {
    "verdict": "verdict",
    "expectation": "expectation",
    "row": "for",
    "found": "found (95% interval)",
    "wanted": "expected",
    "basis": "basis",
}


def sections(results: Path) -> Iterator[Section]:
    if not (found := verdicts.judge(results, provenance.expectations(results))):
        return
    counts = Counter(one.verdict for one in found)
    summary = "Expectations: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items())
    rows = verdicts.table(found).assign(
        found=[one.found for one in found], basis=[one.basis or one.remedy for one in found]
    )
    caption = f"{summary}. A figure passes or fails only if its whole interval does."
    steps = [f"{one.expectation}: {one.remedy}" for one in found if one.remedy]
    yield Section(
        "Expectations", [Table(rows, _COLUMNS, caption)], [f"{summary}."], steps, opens=True
    )
