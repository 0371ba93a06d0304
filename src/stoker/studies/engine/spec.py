"""What a job measures and where, in a form that travels to its nodes as JSON."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel

from stoker.studies.engine.context import JobContext
from stoker.studies.engine.records import OK, JobRecord
from stoker.studies.engine.rows import Row

Launcher = Literal["slurm", "local"]


class NamedTier(BaseModel, frozen=True):
    """A tier of the config, with its name."""

    name: str
    path: str
    """A local tier's variables are not expanded yet."""
    local: bool
    stripe_count: int | None = None


class Machine(BaseModel, frozen=True):
    """Where a job runs, and with what."""

    launcher: Launcher
    site: str
    nodes: int
    cpus: int
    python: str
    """The interpreter that has TensorFlow."""
    setup: list[str]
    request: dict[str, Any] = {}
    """The site's other settings that can change a measurement, such as the partition."""


class DiskSpace(NamedTuple):
    """The most bytes that a job writes. None stands for an amount that is not known yet."""

    shared: int | None = 0
    local: int | None = 0
    """On each node."""
    is_kept: bool = False
    """Whether the shared bytes outlive the job, as a pack does."""

    @classmethod
    def on_tiers(cls, nodes: int, *node_bytes: tuple[NamedTier, int]) -> DiskSpace:
        """Add up what each node writes to each of some tiers."""
        shared = sum(size * nodes for tier, size in node_bytes if not tier.local)
        return cls(shared, sum(size for tier, size in node_bytes if tier.local))


class Obstacle(NamedTuple):
    """Something that would make a job fail, or its figures worthless."""

    cause: str
    """A sentence without its subject, which is the job, and then the remedy."""
    rules_out: bool = False
    """Whether the job is skipped for it. Otherwise it is only a warning."""
    may_lift: bool = False
    """Whether a job that has yet to run may show that it does not hold."""


class JobSpec(BaseModel, frozen=True):
    """One job's work. A change to any field makes the job run again.

    A field that a later release adds needs a default, so that the records made without it stay
    current. Each subclass is a member of the union in studies/registry.py.
    """

    rule: str
    """The Snakemake rule that runs it, which tells the subclasses apart."""
    machine: Machine

    record_path: ClassVar[str]
    """Under results/, with the rule's wildcards and without `.json`."""
    row_type: ClassVar[type[Row] | None] = None
    """The table in which a failure of this job is listed."""
    launches_steps: ClassVar[bool] = False
    """Whether it needs Slurm's launcher even on one node. Otherwise it runs there as on a laptop."""
    needs_interpreter: ClassVar[bool] = False
    retried_unasked: ClassVar[bool] = True
    """Whether the next run tries a failed job again without `retry_failed`."""
    failure_stops_run: ClassVar[bool] = False
    time_key: ClassVar[str] = "the study's `time`"
    """The setting that gives its time limit."""

    @abstractmethod
    def measure(self, job: JobContext) -> None:
        """Do the work, and add its results to `job`."""

    def settings(self) -> dict[str, Any]:
        """Return what the record's fingerprint keeps of this spec."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def scripts(self) -> dict[str, str]:
        """Return a digest of each of the user's scripts that the job runs, by its path."""
        return {}

    def labels(self) -> dict[str, Any]:
        """Return the columns that say which job a row is from."""
        return {}

    def obstacles(self, pending: Container[Path] = ()) -> list[Obstacle] | None:
        """Foresee them, if this kind of job is skipped for any. `pending` are yet to be made."""
        return None

    def disk_space(self) -> DiskSpace:
        return DiskSpace()

    def interpreter(self) -> str | None:
        """Return the Python that the job trains with, if it runs one of Stoker's drivers."""
        return self.machine.python if self.needs_interpreter else None

    def setup_lines(self) -> list[str]:
        """Return the shell lines that run before that Python."""
        return self.machine.setup

    def is_intact(self, record: JobRecord) -> bool:
        """Say whether what the job made beside its record is still there."""
        return True

    def make_record(self, **fields: Any) -> JobRecord:
        """Build this job's record. A failure becomes a row of its table."""
        if fields["outcome"] != OK and self.row_type:
            fields["rows"] = {self.row_type.part: [self.labels() | {"status": fields["status"]}]}
        return JobRecord(launcher=self.machine.launcher, nodes=self.machine.nodes, **fields)


class NodeAction(BaseModel, frozen=True):
    """Work that a job hands to each of its nodes. studies/registry.py lists the subclasses."""

    action: str

    @abstractmethod
    def run(self, node: int) -> dict[str, Any]:
        """Do this node's part. `node` counts from 0, and the result must suit JSON."""
