"""The top level of config.yaml, and the checks between its sections."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic import model_validator

from stoker.config.baseline import BaselineSettings
from stoker.config.checkpoint import CheckpointSettings
from stoker.config.codecs import CompressorsSettings
from stoker.config.expect import Expectation
from stoker.config.fields import Line, Name, Positive, Record, Several
from stoker.config.loader import suggestion
from stoker.config.profile import ProfileSettings
from stoker.config.site import Queue
from stoker.config.storage import SYNTHETIC, Dataset, Tier
from stoker.config.studies import Enabled, StudySettings
from stoker.config.survey import SurveySettings
from stoker.config.tfdata import IngestSettings, MiniappSettings
from stoker.config.tune import TuneSettings
from stoker.config.workloads import Scaling, Workload

STUDIES = ("baseline", "ingest", "miniapp", "checkpoint", "compressors", "profile", "tune")
# These exist unless the config has tiers of its own.
DEFAULT_TIERS = ("shared", "local")


class Settings(Record):
    site: Line = "local"
    """A name in slurm/sites/, or the path of a site file."""
    account: Line | None = None
    """The Slurm account that pays for the jobs."""
    max_node_hours: Positive | None = None
    """A run that could cost more is refused. Each job counts with its whole time limit."""
    queues: Several[Queue] = []
    """Requests for some jobs only, which override the site's."""
    retry_failed: bool = False
    """Whether a sweep runs its failed and skipped points again."""
    tiers: dict[Name, Tier] = {}
    """The kinds of storage, by name. Packs go to the first shared tier, and are staged on the first
    local one. Without any, `shared` is the project's data/, and `local` is the site's.
    """
    datasets: dict[Name, Dataset] = {}
    """The data, by name. A study may also name `synthetic-SHAPE` without defining it."""
    workloads: dict[Name, Workload] = {}
    """The trainings, whose keys override the site's. Each is a command, a model or the emulator."""
    scaling: Scaling | None = None
    """The target `scaling_sweep`."""
    baseline: Enabled[BaselineSettings] = None
    """What each tier can give, by IOR and mdtest."""
    ingest: Enabled[IngestSettings] = None
    """How fast tf.data draws batches, with decoding and without."""
    miniapp: Enabled[MiniappSettings] = None
    """What input costs AlexNet, with prefetching and without."""
    checkpoint: Enabled[CheckpointSettings] = None
    """What checkpoints cost, saved straight to each tier and through a buffer."""
    compressors: Enabled[CompressorsSettings] = None
    """What each codec saves and costs."""
    profile: Enabled[ProfileSettings] = None
    """tf-Darshan's experiments."""
    tune: Enabled[TuneSettings] = None
    """Chooses a codec, repacks, and measures the gain."""
    survey: SurveySettings | None = None
    """Ranks a centre's jobs from their Darshan logs."""
    expect: dict[Name, Expectation] = {}
    """Bounds on the studies' figures, by a name for the report."""
    allow_loss: Several[Name] = []
    """Datasets that may be repacked although they have lost files."""

    @model_validator(mode="before")
    @classmethod
    def _a_bare_heading_enables(cls, given: Any) -> Any:
        return given | {name: {} for name in STUDIES if given.get(name, "") is None}

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        for name, workload in self.workloads.items():
            _check_defined(f"workloads.{name}.dataset", [workload.dataset], self.datasets)
        swept = self.scaling.workloads if self.scaling else []
        _check_defined("scaling.workloads", swept, self.workloads)
        _check_defined("allow_loss", self.allow_loss, self.datasets)
        defined: dict[str, Iterable[str]] = {
            "tiers": self.tiers or DEFAULT_TIERS,
            "datasets": self.datasets | SYNTHETIC,
            "workloads": self.workloads,
        }
        for study in self.enabled_studies():
            section: StudySettings = getattr(self, study)
            for key, names, kind in section.references():
                _check_defined(f"{study}.{key}", names, defined[kind])
        return self

    def enabled_studies(self) -> list[str]:
        return [name for name in STUDIES if getattr(self, name) is not None]

    def dataset(self, name: str) -> Dataset:
        return self.datasets.get(name) or SYNTHETIC[name]


def _check_defined(key: str, names: Iterable[str], defined: Iterable[str]) -> None:
    for name in names:
        if name not in defined:
            hint = suggestion(name, defined)
            raise ValueError(f'{key} names "{name}", which is not defined. {hint}')
