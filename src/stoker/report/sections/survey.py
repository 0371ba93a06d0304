"""Reports the `survey`: which jobs and users of a centre lose most time to storage."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stoker.quantities import counted
from stoker.report import plots
from stoker.report.blocks import Block, Headline, Plot, Section, Table
from stoker.studies.survey import rows
from stoker.studies.survey.jobs import NO_CURE
from stoker.studies.survey.rows import SkippedLog, SurveyedJob

ORDER = 70
_SHOWN, _DRAWN, _LETTERS = 20, 10, 26
_LOST = "lost_process_hours"


def sections(results: Path) -> Iterator[Section]:
    if (jobs := SurveyedJob.read(results, rows.NAME)) is None:
        return
    jobs = jobs.sort_values(_LOST, ascending=False, kind="stable")
    users, lost = rows.by_user(jobs), jobs[_LOST].sum()
    first, last = jobs["start"].min()[:10], jobs["start"].max()[:10]
    scope = f"{counted(len(jobs), 'job')} of {counted(len(users), 'user')}"
    worst = jobs.iloc[0]
    answer = (
        f"From {first} to {last}, {scope} lost {_hours(lost)} process-hours to storage. "
        f"Job {worst['job_id']} lost most, {_hours(worst[_LOST])}. A job's loss is the time that "
        "its slowest process spent in file calls, times its processes. Darshan measured it, and "
        "cannot tell whether compute went on meanwhile."
    )
    headline = Headline(
        f"{_hours(lost)} process-hours", f"lost to storage by {scope}", "measured by Darshan"
    )
    steps = [
        f"For job {job['job_id']} of {job['user']}: {job['cure']}"
        for job in jobs[jobs["cure"] != NO_CURE][:1].to_dict("records")
    ]
    blocks = [_plot(jobs, users), *_rankings(jobs, users), *_skipped(results)]
    yield Section("Survey of Darshan logs", blocks, [answer], steps, [headline])


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.001 else "under 0.001"


def _plot(jobs: pd.DataFrame, users: pd.DataFrame) -> Plot:
    drawn = {
        "jobs": jobs[:_DRAWN].assign(name=lambda top: top["job_id"] + " " + top["program"]),
        "users": users[:_DRAWN].assign(name=lambda top: top["user"]),
    }
    figure, grid = plots.panels(2)
    for series, (axes, (title, top)) in enumerate(zip(grid, drawn.items(), strict=True)):
        bars = axes.barh(range(len(top)), top[_LOST], **plots.bar_style(series))
        axes.bar_label(bars, list(map(_hours, top[_LOST])), padding=3, fontsize="small")
        names = [name[:_LETTERS] + "…" * (len(name) > _LETTERS) for name in top["name"]]
        axes.set_yticks(range(len(top)), names, fontsize="small")
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set(title=title, xlabel="process-hours lost")
    table = pd.concat(top[["name", _LOST]].assign(panel=title) for title, top in drawn.items())
    return Plot("survey", figure, table, "The jobs and users that lost most time, as measured.")


def _rankings(jobs: pd.DataFrame, users: pd.DataFrame) -> Iterator[Block]:
    lost = ("lost (process-hours)", ",.3f")
    yield Table(
        jobs[:_SHOWN].assign(io_share=jobs["io_s"] / jobs["run_s"]),
        {
            "job_id": "job",
            "user": "user",
            "program": "program",
            "nprocs": ("processes", ",.0f"),
            "run_s": ("run (s)", ",.0f"),
            "io_share": ("in file calls", ".0%"),
            _LOST: lost,
            "findings": "findings",
            "cure": "cure",
        },
        "The jobs that lost most time. results/survey.csv has them all.",
    )
    yield Table(
        users[:_SHOWN].assign(share=users[_LOST] / users[_LOST].sum()),
        {
            "user": "user",
            "jobs": ("jobs", ",.0f"),
            _LOST: lost,
            "share": ("of all lost time", ".0%"),
            "cure": "cure",
        },
        "The users who lost most time, each with the cure for the largest part of it.",
    )


def _skipped(results: Path) -> Iterator[Block]:
    if (skipped := SkippedLog.read(results, rows.NAME)) is not None:
        causes = skipped["reason"].str.partition(":")[0].value_counts().reset_index()
        yield Table(
            causes.set_axis(["cause", "logs"], axis="columns"),
            {"cause": "the log", "logs": ("logs", ",d")},
            "The logs that were skipped. results/survey_skipped.csv names them.",
        )
