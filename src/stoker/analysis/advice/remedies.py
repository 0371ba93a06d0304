"""Chooses what may be packed, and turns a rule's remedy into a line that later jobs can run."""

import os
import re
from dataclasses import replace
from pathlib import Path

from stoker.analysis.advice import later_jobs
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.training import Training

_SOURCE = re.compile(r"\.(pyc?|ipynb|sh|sbatch|jl|R|lua)\Z")
INSTALLED = re.compile(r".*/(site|dist)-packages(?=/)|.*/lib(64)?/python[^/]*(?=/)")
_GONE = "# Those files are gone, or are this job's alone, so no command can name them."


def holds_source_code(training: Training, root: str) -> bool:
    """Whether the job ran code from there that no installer put there."""
    launch = training.launch
    # A site's Darshan leaves Python's files out, but the command names the script.
    named = (os.path.normpath(Path(launch.folder, word)) for word in launch.words)
    return any(
        path.startswith(f"{root}/")
        and _SOURCE.search(path)
        and not (INSTALLED.match(path) or path.startswith((f"{root}/bin/", f"{root}/etc/")))
        for path in (*training.job.paths, *named)
    )


def with_packs(root: str) -> Remedy:
    return Remedy(cache=(root,), packed=(root,))


def serving(training: Training, root: str, **options: tuple[str, ...]) -> Remedy:
    """Return the remedy that mounts a folder's pack, unless the job or its user writes there."""
    is_written = any(path.startswith(f"{root}/") for path in training.written)
    is_cached = is_written or holds_source_code(training, root)
    return with_packs(root) if is_cached else Remedy(mount=(root,), **options)


def _lasting(training: Training, remedy: Remedy) -> Remedy | None:
    launch = training.launch
    return later_jobs.lasting(remedy, launch.folder, launch.values, training.written)


def step(training: Training, remark: str, remedy: Remedy) -> str:
    """Return a remark and the line for its remedy, or nothing if no later job could run that."""
    kept = _lasting(training, remedy)
    return f"{remark}\n{training.launch.with_remedy(kept)}" if kept else ""


def with_line(training: Training, finding: Finding) -> Finding:
    """Complete a rule's finding, whose fix so far is only the remark on its remedy."""
    if not finding.remedy:
        return finding
    fix = step(training, finding.fix, finding.remedy)
    return replace(finding, fix=fix or _GONE, remedy=_lasting(training, finding.remedy))


def cautions(training: Training) -> list[str]:
    """Say what the user must still change in the command."""
    launch, paths = training.launch, training.job.paths
    read = [paths[file] for file in training.inputs.file.unique()]
    said = later_jobs.cautions(launch.words, launch.folder, read, training.span_s[0])
    started = (one.invocation for one in training.job.sidecars if one and one.invocation)
    if len({tuple(one.argv) for one in started}) > 1:
        said.append("Each task had arguments of its own, and these are one task's. Put yours back.")
    return said
