"""`expect`: the bounds, their verdicts, the run's status, and the trend of earlier results."""

import csv
import html
import re
import statistics

import pytest
import sweeps

from stoker.config import loader
from stoker.config.settings import Settings
from stoker.errors import StokerError
from stoker.report.sections import trends
from stoker.studies.acceptance import history, verdicts
from stoker.studies.baseline.rows import Rate
from stoker.studies.engine import tables
from stoker.studies.engine.records import JobRecord

READS = "figure: baseline.rate, where: {test: read}"
WEEK_S = 7 * 24 * 3600


def expected(text):
    layer = loader.parse("config.yaml", f"expect: {{fast: {{{text}}}}}".encode())
    settings = loader.validate(Settings, [layer])
    verdicts.check(settings)
    return settings.expect


def reads(*runs, **cells):
    """A row of the baseline, from runs in MiB/s."""
    row = {"tier": "shared", "nodes": 1, "test": "read", "unit": "MiB/s", "cache": "cold"}
    row |= {"rate": statistics.median(runs), "rates": " ".join(map(str, runs)), "runs": len(runs)}
    return row | cells


def write_baseline(results, *rows):
    record = JobRecord(status="ok", rows={"": list(rows)})
    tables.write(Rate.table([record]), results / "baseline.csv")


def judged(results, text):
    return [one.verdict for one in verdicts.judge(results, expected(text))]


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ("min: 1 GB/s", "pass"),
        ("min: 1GiB/s", "fail"),
        ("min: 1000 MiB/s", "cannot tell"),
        ("max: 1.02e3 MB/s", "fail"),
        ("min: 900 MiB/s, max: 1.1 GB/s", "pass"),
    ],
)
def test_a_verdict_needs_the_whole_interval_in_the_bounds_own_unit(bounds, verdict, tmp_path):
    write_baseline(tmp_path, reads(995, 1000, 1005), reads(5, 6, 7, test="write"))
    assert judged(tmp_path, f"{READS}, {bounds}") == [verdict]


@pytest.mark.parametrize(
    ("row", "remedy"),
    [
        (reads(1000), "set baseline.runs to 3"),
        (reads(999, 1000, 1001, too_short=1), "too short to trust"),
        ({"tier": "shared", "nodes": 1, "status": "disk full"}, "no result: disk full"),
        (reads(999, 1000, 1001, test="write"), "No row with test read"),
    ],
)
def test_what_was_not_shown_never_passes(row, remedy, tmp_path):
    write_baseline(tmp_path, row)
    (found,) = verdicts.judge(tmp_path, expected(f"{READS}, min: 1 MB/s"))
    assert found.verdict == "cannot tell" and remedy in found.remedy


def test_each_row_is_judged_and_one_that_is_missing_is_named(tmp_path):
    write_baseline(tmp_path, reads(99, 100, 101), reads(9, 10, 11, nodes=2))
    text = "figure: baseline.rate, where: {nodes: [1, 2, 4]}, min: 50 MB/s"
    slow, missing, fast = verdicts.judge(tmp_path, expected(text))
    assert [(one.verdict, one.row) for one in (slow, fast)] == [
        ("fail", "shared, 2 nodes"),
        ("pass", "shared, 1 node"),
    ]
    assert "No row with nodes 4" in missing.remedy


def test_a_sweeps_repeats_are_its_runs(tmp_path):
    points = [sweeps.point("shared", n, 100 + n, 40 + n) for n in (1, 2, 3)]
    sweeps.write(
        [*points, *(sweeps.point("store", n, 60 + n, n / 10) for n in (1, 2, 3))], tmp_path
    )
    assert judged(tmp_path, "figure: scaling.utilization, min: 90%") == ["fail", "pass"]
    assert judged(tmp_path, "figure: scaling.job_s, where: {source: Store}, max: 1.5min") == [
        "pass"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("figure: baseline.rat, min: 1 MB/s", 'Did you mean "rate"?'),
        ("figure: basline.rate, min: 1 MB/s", 'Did you mean "baseline"?'),
        ("figure: rate, min: 1 MB/s", "is not TABLE.COLUMN"),
        ("figure: baseline.rate, where: {tier: shard}, min: 1 MB/s", 'Did you mean "shared"?'),
        ("figure: baseline.rate, where: {nodes: many}, min: 1 MB/s", "nodes"),
        ("figure: scaling.job_s, max: 5 MB/s", "is a time"),
        ("figure: scaling.utilization, min: 90", "Write 90%"),
        (READS, "it has no bound"),
        (f"{READS}, min: 500", "needs a unit"),
        (f"{READS}, min: 10 Gb/s", "may mean bits"),
        (f"{READS}, min: '1,5 GB/s'", "with no comma"),
        (f"{READS}, min: 2 GB/s, max: 900 MB/s", "min is above max"),
    ],
)
def test_a_bound_that_cannot_work_gets_one_line(text, message):
    with pytest.raises(StokerError, match=re.escape(message)) as raised:
        expected(text)
    assert "expect.fast" in str(raised.value) and "\n" not in str(raised.value)


def test_the_trend_names_the_week_in_which_storage_got_slower(tmp_path):
    def after(week, *runs):
        write_baseline(tmp_path, reads(*runs))
        history.keep(tmp_path, "baseline", week * WEEK_S)
        return [answer for section in trends.sections(tmp_path) for answer in section.answers]

    assert after(0, 990, 1000, 1010) == []
    assert "no change" in after(1, 970, 990, 1020)[0]
    after(2, 495, 500, 505)
    (answer,) = after(3, 490, 502, 510)
    assert "fell from 1,038 MB/s to 524 MB/s between 1970-01-08 00:00 and 1970-01-15" in answer


@pytest.mark.slow
def test_the_report_opens_with_the_verdicts_and_the_status_follows(project):
    def measure(bound, *words, status):
        project.configure(
            datasets={"texts": {"synthetic": "tokamak", "files": 8}},
            compressors={"datasets": "texts", "codecs": "zstd:3"},
            expect={"<b>small": {"figure": "compressors.ratio", **bound}},
        )
        return project.snakemake("compressors", *words, status=status).stderr

    assert "stoker: pass: <b>small" in measure({"min": 1}, status=0)
    first = project.rows("compressors")
    # A new bound measures nothing, and is judged all the same.
    assert "stoker: fail: <b>small" in measure({"min": 1000}, status=1)
    assert project.rows("compressors") == first
    assert {row["verdict"] for row in project.rows("expect")} == {"fail"}
    page = (project.folder / "reports/report.html").read_text()
    assert "<b>small" not in page
    assert "at least 1000" in html.unescape(page[: page.index("<nav>")])
    unknown = {"min": 1, "where": {"codec": "xz:9"}}
    assert "stoker: cannot tell: " in measure(unknown, "--forcerun=measure_codecs", status=3)
    old, _ = history.of(project.folder / "results", "compressors")
    with (old.folder / "compressors.csv").open() as table:
        assert list(csv.DictReader(table)) == first
