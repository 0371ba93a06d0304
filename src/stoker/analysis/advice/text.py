"""Lays advice out for a terminal: the breakdown, the findings, and last the command to paste."""

import textwrap

from stoker.analysis.advice.breakdown import Details, Time
from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.ranking import Advice
from stoker.quantities import counted, format_time

# A smaller part of a part is not worth its words.
_SHOWN_SHARE = 0.005


def render(advice: Advice) -> str:
    parts = (
        [time_table(advice.time, advice.time_details)]
        if advice.time and advice.time_details
        else []
    )
    parts += [_paragraph(f"Not seen: {unseen}") for unseen in advice.unseen]
    parts += map(_paragraph, advice.notes)
    parts += [_finding(number, finding) for number, finding in enumerate(advice.findings, 1)]
    if not advice.findings:
        parts.append(no_findings(advice.unseen))
    if advice.command:
        parts.append(f"{_introduction(advice)}\n{advice.command}")
    return "\n\n".join(parts)


def no_findings(unseen: list[str]) -> str:
    return "No fault shows in what could be seen." if unseen else "No findings."


def time_table(time: Time, details: Details) -> str:
    startup = {"imports": details.imports_s, "listing": details.listing_s}
    startup["loading weights and other files"] = details.loading_s
    startup["compiling"] = details.compiling_s
    waiting = {"storage": details.storage_s, "decoding": details.decoding_s}
    waiting["starting the loader"] = details.loader_start_s
    rows = [
        ("start-up", time.startup_s, startup),
        ("waiting for input", time.input_wait_s, waiting),
        ("checkpoints", time.checkpoint_s, {}),
        ("the rest", time.other_s, {}),
    ]
    basis = "measured at its steps" if details.basis == "steps" else "inferred from its file calls"
    lines = [f"The job took {format_time(time.total_s)}. Rank {details.rank}'s time, {basis}:"]
    for name, seconds, parts in rows:
        shown = (
            f"{k} {format_time(s)}" for k, s in parts.items() if s > _SHOWN_SHARE * time.total_s
        )
        share = seconds / time.total_s if time.total_s else 0
        lines.append(
            f"  {name:<18}{format_time(seconds):>9}{share:>6.0%}   {', '.join(shown)}".rstrip()
        )
    return "\n".join(lines)


def _paragraph(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return "\n".join(indent + line for line in lines)


def _finding(number: int, finding: Finding) -> str:
    """A fix that `stoker run` can make is left to the command at the end, and is no second one."""
    said = f"{number}. {finding.rule}\n{_paragraph(finding.evidence, '   ')}"
    if not finding.remedy:
        return f"{said}\n\n{finding.fix}"
    remarks = f"{finding.fix}\n{finding.next_step}".splitlines()
    remark = " ".join(line.removeprefix("# ") for line in remarks if line.startswith("# "))
    return f"{said}\n{_paragraph(remark, '   ')}"


def _introduction(advice: Advice) -> str:
    saved = format_time(advice.saves_at_most_s)
    if advice.time:
        saved += f" ({advice.saves_at_most_s / advice.time.total_s:.0%})"
    lines = [f"# This saves at most {saved}, as predicted from this run."]
    if advice.nodes:
        nodes = counted(advice.nodes, "node")
        lines.append(f"# Run it in a batch script or under salloc, with {nodes} as before.")
    if "stoker pack " in advice.command:
        lines.append("# The first run also makes the pack, which takes time once.")
        lines.append("# If you change those files later, run its `stoker pack` again.")
    return "\n".join([*lines, *(f"# {caution}" for caution in advice.cautions)])
