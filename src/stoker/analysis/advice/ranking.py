"""Applies every rule to a job's logs, ranks what they find, and joins the fixes in one command."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stoker.analysis.advice import (
    balance,
    blind_spots,
    breakdown,
    checkpoints,
    launch,
    mappings,
    readers,
    remedies,
    repeats,
    sizes,
    startup,
    waiting,
)
from stoker.analysis.advice.findings import Finding, RuleSkipped
from stoker.analysis.advice.training import Training
from stoker.analysis.darshan import summary
from stoker.analysis.darshan.job import JobLogs, load
from stoker.quantities import counted

FORMAT_VERSION = 1
_NOTED_READS = 10
# Packing takes a while, so beside other fixes it must promise this share of the job's time.
_WORTH_A_PACK = 0.05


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
    # None unless `stoker profile` recorded a whole command.
    time: breakdown.Time | None = None
    time_details: breakdown.Details | None = None
    mapped_files: list[mappings.MappedFile] = field(default_factory=list)
    # What the logs cannot show.
    unseen: list[str] = field(default_factory=list)
    # All the fixes that need no change to the script, as one line for a shell. It may be empty.
    command: str = ""
    # What in it the user must still change or provide.
    cautions: list[str] = field(default_factory=list)
    saves_at_most_s: float = 0.0
    # The nodes of the allocation in which the command has to run, or 0 if it needs none.
    nodes: int = 0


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
    findings, skipped = _find(training)
    notices = [
        f"skipped {', '.join(names)}: {reason}. Record the job with `stoker profile`."
        for reason, names in skipped.items()
    ]
    time, details = breakdown.of_job(training) or (None, None)
    cured = _cured(findings, training.total_s)
    remedy = launch.combine([finding.remedy for finding in cured if finding.remedy])
    return Advice(
        findings=findings,
        notes=[*_mapping_note(training, findings), *_zero_length_note(part, len(training.files))],
        skipped_rules=[name for names in skipped.values() for name in names],
        notices=[*part.notices, *notices],
        time=time,
        time_details=details,
        mapped_files=mappings.largest(training),
        unseen=blind_spots.of_job(training),
        command=training.launch.with_remedy(remedy) if cured else "",
        cautions=remedies.cautions(training) if cured else [],
        saves_at_most_s=_most_saved_s(cured, time, details),
        nodes=training.nodes,
    )


def _find(training: Training) -> tuple[list[Finding], dict[str, list[str]]]:
    """Return the findings, and the rules that were skipped for each reason."""
    found: dict[str, Finding] = {}
    skipped = collections.defaultdict(list)
    for name, rule in RULES.items():
        try:
            if not found.keys() & _SAID_BETTER_BY.get(name, ()) and (finding := rule(training)):
                found[name] = remedies.with_line(training, finding)
        except RuleSkipped as reason:
            skipped[str(reason)].append(name)
    return sorted(found.values(), key=lambda one: (one.rule != "partial-log", -one.cost_s)), skipped


def _cured(findings: list[Finding], total_s: float) -> list[Finding]:
    """Return the findings whose remedies go into the one command."""
    curable = [finding for finding in findings if finding.remedy]
    return [
        finding
        for finding in curable
        if not (finding.remedy and finding.remedy.mount)
        or finding.cost_s >= _WORTH_A_PACK * total_s
    ] or curable


def _most_saved_s(
    cured: list[Finding], time: breakdown.Time | None, details: breakdown.Details | None
) -> float:
    """Findings may count the same seconds, and reads may hide behind the compute."""
    apart = ("python-imports", "checkpoint-stall")
    reading_s = sum(finding.cost_s for finding in cured if finding.rule not in apart)
    if details and any(finding.rule not in apart for finding in cured):
        reading_s = details.storage_s + details.listing_s + details.loading_s
    saved_s = reading_s + sum(finding.cost_s for finding in cured if finding.rule in apart)
    return min(saved_s, time.total_s) if time else saved_s


def _partial_log(training: Training) -> Finding | None:
    job = training.job
    if not job.partial:
        return None
    flagged = list({one.path: one for one in job.logs if one.partial_modules}.values())
    modules = ", ".join(sorted({name for header in flagged for name in header.partial_modules}))
    overflow = f"{counted(len(flagged), 'log')} ran out of room for {modules} records."
    remark = "Stoker's recorder has no cap on files, and keeps the counts of killed processes."
    if flagged and all(header.is_stokers for header in flagged):
        overflow = f"{counted(len(flagged), 'log')} lost counts to a full disk or a killed job."
        remark = "Make room for the profile, and let the job end before its time limit."
    causes = [overflow] if flagged else []
    imports = int(training.records.is_code.sum())
    if not all(job.sidecars) and flagged and 2 * imports > len(training.records):
        causes.append(f"Python's imports took {imports:,} of {len(training.records):,} records.")
    if job.unfinished:
        causes.append(
            f"{counted(len(job.unfinished), 'process')} ended while writing a log, as terminated "
            f"workers do, such as {job.unfinished[0].name}."
        )
    return Finding(
        rule="partial-log",
        evidence=" ".join([*causes, "The totals are too low, and faults may be missed."]),
        fix=f"# {remark}\n{training.launch.profiled()}",
        cost_s=0.0,
        figures={"flagged_logs": len(flagged), "unfinished_logs": len(job.unfinished)},
    )


RULES: dict[str, Callable[[Training], Finding | None]] = {
    "partial-log": _partial_log,
    "small-files": sizes.small_files,
    "repeated-reads": repeats.repeated_reads,
    "mapped-reads": mappings.mapped_reads,
    "single-reader": readers.single_reader,
    "too-many-readers": readers.too_many_readers,
    "metadata-storm": startup.metadata_storm,
    "stage-small-files": sizes.stage_small_files,
    "checkpoint-stall": checkpoints.checkpoint_stall,
    "slow-saves": checkpoints.slow_saves,
    "rank-imbalance": balance.rank_imbalance,
    "python-imports": startup.python_imports,
    "slow-storage": waiting.slow_storage,
    "slow-decoding": waiting.slow_decoding,
    "slow-epoch-start": waiting.slow_epoch_start,
    "slow-compile": startup.slow_compile,
    "slow-start": startup.slow_start,
}
# These rules catch a wait that no earlier rule explains.
_SAID_BETTER_BY = {
    "slow-storage": ("small-files", "repeated-reads", "mapped-reads"),
    "slow-decoding": ("single-reader",),
    "slow-start": (
        "python-imports",
        "slow-compile",
        "metadata-storm",
        "repeated-reads",
        "mapped-reads",
    ),
}


def _mapping_note(training: Training, findings: list[Finding]) -> list[str]:
    is_said = any("major_faults" in finding.figures for finding in findings)
    return [] if is_said or training.mapped.empty else [mappings.describe(training.mapped)]


def _zero_length_note(job: JobLogs, data_files: int) -> list[str]:
    (count, is_exact), reads = summary.zero_length_reads(job), int(job.posix.reads.sum())
    if data_files < _NOTED_READS or count < max(_NOTED_READS, data_files / 2):
        return []
    note = (
        f"{'' if is_exact else 'About '}{count:,} of {reads:,} reads are zero-length. Many "
        "programs read a file until a read returns nothing. Such reads move no data and are no "
        "fault, though they make many reads look tiny."
    )
    return [note]
