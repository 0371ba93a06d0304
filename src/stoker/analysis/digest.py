"""Keeps a profile's summary and advice in a file that is small enough for results/."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stoker.analysis.advice.findings import Finding, Remedy
from stoker.files import read_versioned, write_versioned

FORMAT_VERSION = 2
# In a folder of logs that a study keeps.
NAME = "digest.json"


@dataclass(frozen=True)
class Digest:
    name: str
    # As `stoker parse darshan --json` prints it.
    summary: dict[str, Any]
    findings: list[Finding]
    notes: list[str]
    # New in version 2: where the time went, as `stoker advise` prints it, and what was not seen.
    time_table: str = ""
    unseen: list[str] = field(default_factory=list)


def write(profile_folder: Path, under: str | None, name: str, output: Path) -> Digest:
    # Planning a study imports this module, and must not wait for PyDarshan.
    from stoker.analysis.advice import ranking, text
    from stoker.analysis.darshan import job, summary

    whole = job.load([profile_folder])
    advice = ranking.apply_rules(whole, under)
    time, details = advice.time, advice.time_details
    table = text.time_table(time, details) if time and details else ""
    totals = summary.summarize(whole.under(under))
    digest = Digest(name, totals, advice.findings, advice.notes, table, advice.unseen)
    write_versioned(output, FORMAT_VERSION, asdict(digest))
    return digest


def _finding(remedy: Any = None, **rest: Any) -> Finding:
    return Finding(remedy=remedy and Remedy(**{k: tuple(v) for k, v in remedy.items()}), **rest)


def read(path: Path) -> Digest:
    def build(findings: Any, **rest: Any) -> Digest:
        return Digest(findings=[_finding(**finding) for finding in findings], **rest)

    return read_versioned(path, FORMAT_VERSION, build, "Remove it, and run its job again.")
