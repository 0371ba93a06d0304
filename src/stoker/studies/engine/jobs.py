"""A job as a study plans it and a rule runs it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, SerializeAsAny

from stoker.cluster.slurm.options import Shape
from stoker.studies.engine import held_settings
from stoker.studies.engine.records import Fingerprint, JobRecord, project_folder
from stoker.studies.engine.spec import JobSpec

Spec_co = TypeVar("Spec_co", bound=JobSpec, covariant=True)


class PlannedJob(BaseModel, Generic[Spec_co], frozen=True):
    """A spec with its place in the workflow. It is all that `stoker internal run-job` needs."""

    spec: SerializeAsAny[Spec_co]
    shape: Shape
    wildcards: dict[str, str | int] = {}
    """What tells the rule's jobs apart, such as a tier's name and a number of nodes."""
    inputs: list[Path] = []
    """The records that it builds on. It is skipped if one of them failed."""
    after: list[Path] = []
    """Records that must only exist first, as make's order-only prerequisites."""
    follows: Path | None = None
    """The record of a smaller job of its kind. If that failed, this one is skipped."""
    on_demand: bool = False
    """It runs only if another job takes its record as an input."""
    is_extra: bool = False
    """The config does not ask for it, but its table shows its record while that is current."""
    reusable: Fingerprint | None = None
    """Set if only its inputs are made again. If they come out the same, nothing is measured."""
    has_succeeded: bool = False
    """Whether it is forced although its record is current and good, so no obstacle holds."""

    @property
    def record(self) -> Path:
        return record_path(type(self.spec), self.spec.machine.launcher, self.wildcards)

    @property
    def name(self) -> str:
        """The rule and its wildcards, as squeue and messages show them."""
        return job_name(self.spec.rule, self.wildcards)

    def as_argument(self) -> str:
        """Describe the job for a process that this one starts. The text holds no secret."""
        return held_settings.hold(self.model_dump_json())

    def fingerprint(self) -> Fingerprint:
        """Describe what the job would measure now, given the inputs that exist."""
        found = {str(path): JobRecord.find(path) for path in self.inputs}
        return Fingerprint(
            project=project_folder(),
            settings=self.spec.settings(),
            inputs={path: record.identity for path, record in found.items() if record},
            scripts=self.spec.scripts(),
            time_limit_s=self.shape.time_s,
        )


Job = PlannedJob[JobSpec]


def record_path(spec: type[JobSpec], launcher: str, wildcards: Mapping[str, object]) -> Path:
    """Return where a job's record lies. Names are percent-encoded there, and so in wildcards."""
    encoded = {key: quote(str(value), safe="") for key, value in wildcards.items()}
    return Path("results", spec.record_path.format(launcher=launcher, **encoded) + ".json")


def job_name(rule: str, wildcards: Mapping[str, object]) -> str:
    """Join a rule and its wildcards into a name that is safe in a file's name too."""
    return "-".join(re.sub(r"[^\w.-]+", "_", str(part)) for part in (rule, *wildcards.values()))
