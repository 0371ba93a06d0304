"""Applies every rule to a job's logs, and ranks what they find."""

import collections
import dataclasses
import os
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stoker.analysis.advice import balance, checkpoints, readers, repeats, sizes, startup
from stoker.analysis.advice.findings import Finding, RuleSkipped
from stoker.analysis.advice.training import Training
from stoker.analysis.darshan import summary
from stoker.analysis.darshan.job import JobLogs, load
from stoker.quantities import counted

FORMAT_VERSION = 1
_NOTED_READS = 10


@dataclass(frozen=True)
class Advice:
    """All that `stoker advise` has to say about one job."""

    # The costliest first, but after `partial-log`, which casts doubt on the rest.
    findings: list[Finding]
    # What looks like a fault and is none.
    notes: list[str]
    skipped_rules: list[str]
    notices: list[str]
    format_version: int = FORMAT_VERSION


def advise(
    logs: Iterable[str | os.PathLike[str]], under: str | os.PathLike[str] | None = None
) -> Advice:
    """Return advice on logs, or folders of them.

    `under` is the dataset's path. Raises StokerError.
    """
    return apply_rules(load(logs), under)


def apply_rules(job: JobLogs, under: str | os.PathLike[str] | None = None) -> Advice:
    part = job.under(under)
    training = Training(dataclasses.replace(job, prefixes=part.prefixes))
    findings, skipped = [], collections.defaultdict(list)
    for name, rule in RULES.items():
        try:
            if finding := rule(training):
                findings.append(finding)
        except RuleSkipped as reason:
            skipped[str(reason)].append(name)
    findings.sort(key=lambda finding: (finding.rule != "partial-log", -finding.cost_s))
    notices = [
        f"skipped {', '.join(names)}: {reason}. Record the job with `stoker profile`."
        for reason, names in skipped.items()
    ]
    return Advice(
        findings=findings,
        notes=_zero_length_note(part, len(training.files)),
        skipped_rules=[name for names in skipped.values() for name in names],
        notices=[*part.notices, *notices],
    )


def _partial_log(training: Training) -> Finding | None:
    job = training.job
    if not job.partial:
        return None
    flagged = [header for header in job.logs if header.partial_modules]
    modules = ", ".join(sorted({name for header in flagged for name in header.partial_modules}))
    overflow = f"{counted(len(flagged), 'log')} ran out of room for {modules} records."
    causes = [overflow] if flagged else []
    imports = int(training.records.is_code.sum())
    if flagged and 2 * imports > len(training.records):
        causes.append(f"Python's imports took {imports:,} of {len(training.records):,} records.")
    if job.unfinished:
        causes.append(
            f"{counted(len(job.unfinished), 'process')} ended while writing a log, as terminated "
            f"workers do, such as {job.unfinished[0].name}."
        )
    return Finding(
        rule="partial-log",
        evidence=" ".join([*causes, "The totals are too low, and faults may be missed."]),
        fix=(
            "# Stoker's recorder has no cap on files, and keeps the counts of killed processes.\n"
            f"stoker profile --out profile -- {training.command}"
        ),
        cost_s=0.0,
        figures={"flagged_logs": len(flagged), "unfinished_logs": len(job.unfinished)},
    )


RULES: dict[str, Callable[[Training], Finding | None]] = {
    "partial-log": _partial_log,
    "small-files": sizes.small_files,
    "repeated-reads": repeats.repeated_reads,
    "single-reader": readers.single_reader,
    "too-many-readers": readers.too_many_readers,
    "metadata-storm": startup.metadata_storm,
    "stage-small-files": sizes.stage_small_files,
    "checkpoint-stall": checkpoints.checkpoint_stall,
    "rank-imbalance": balance.rank_imbalance,
    "python-imports": startup.python_imports,
}


def _zero_length_note(job: JobLogs, data_files: int) -> list[str]:
    (count, is_exact), reads = summary.zero_length_reads(job), int(job.posix.reads.sum())
    if count < max(_NOTED_READS, data_files / 2):
        return []
    note = (
        f"{'' if is_exact else 'About '}{count:,} of {reads:,} reads are zero-length. TensorFlow, "
        "like Python, reads a file until a read returns nothing. They move no data and are no "
        "fault, though they make many reads look tiny."
    )
    return [note]


def render(advice: Advice) -> str:
    def paragraph(text: str, indent: str = "") -> str:
        lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
        return "\n".join(indent + line for line in lines)

    parts = [
        f"{number}. {finding.rule}\n{paragraph(finding.evidence, '   ')}\n\n{finding.fix}"
        + (f"\n\n{finding.next_step}" if finding.next_step else "")
        for number, finding in enumerate(advice.findings, 1)
    ]
    return "\n\n".join([*(parts or ["No findings."]), *map(paragraph, advice.notes)])
