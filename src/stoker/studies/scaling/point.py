"""One point of a sweep: a training from one source on one number of nodes."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from stoker.quantities import counted
from stoker.runtime.training import READER_THREADS
from stoker.studies.datasets.layout import Packing
from stoker.studies.engine.spec import JobSpec, Launcher
from stoker.studies.scaling import commands, named_scripts

# The sources that read the pack, and not the plain files.
PACKED = ("store", "staged")


class Point(BaseModel, frozen=True):
    """What is trained, from where and on how many nodes. `tune` measures points too."""

    launcher: Launcher
    workload: str
    source: str
    nodes: int
    """Without Slurm, this many ranks on one machine."""
    repeat: int
    ranks_per_node: int
    cpus_per_rank: int
    dataset: Packing
    site: str
    local: str
    capacity: int | None
    setup: list[str]
    python: str
    driver_options: list[str]
    command: str | None = None
    is_emulated: bool = False
    launch: str = "per-rank"
    gpus_per_node: int = 0
    files_per_sample: float = 1
    passing_utilization: float | None = None
    profile: bool = False
    startup_s: int = 900
    mode: Literal["weak", "strong"] = "weak"

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def hosts(self) -> int:
        return self.nodes if self.launcher == "slurm" else 1

    @property
    def name(self) -> str:
        size = counted(self.nodes, "node" if self.launcher == "slurm" else "rank")
        return f"{self.workload}, {self.source}, {size}, repeat {self.repeat}"

    @property
    def times_steps(self) -> bool:
        """Whether Stoker times the training from inside. Built-in drivers report their steps."""
        return self.command is not None and bool(self.option("timing", 1))

    @property
    def emulated_step_s(self) -> float | None:
        return float(self._options()["--step-ms"]) / 1000 if self.is_emulated else None

    def option(self, name: str, default: int = 0) -> int:
        """Return one of `driver_options`, such as the batch or the duration."""
        return int(self._options().get(f"--{name}", default))

    def _options(self) -> dict[str, str]:
        return dict(option.partition("=")[::2] for option in self.driver_options)

    def with_options(self, **options: float) -> Point:
        """Change some of `driver_options`. Of two settings of one, the later counts."""
        added = [f"--{name}={value}" for name, value in options.items()]
        return self.model_copy(update={"driver_options": [*self.driver_options, *added]})

    def with_batch_of(self, batch: int) -> Point:
        """Make this a point of strong scaling. An emulated step shrinks with its batch."""
        changes: dict[str, float] = {"batch": batch}
        if self.is_emulated:
            changes["step-ms"] = float(self._options()["--step-ms"]) * batch / self.option("batch")
        return self.with_options(**changes).model_copy(update={"mode": "strong"})

    def labels(self) -> dict[str, Any]:
        """Return the fields of its record that are known before it runs."""
        return {
            **self.model_dump(include={"launcher", "workload", "source", "repeat", "mode"}),
            "gpus": self.hosts * self.gpus_per_node,
            "nodes": self.hosts,
            "ranks": self.ranks,
            "kind": "emulated" if self.is_emulated else "measured",
            "synthetic": self.dataset.is_synthetic,
            "batch": self.option("batch"),
            "epochs": self.option("epochs"),
            "threads": None if self.command else self.option("threads", READER_THREADS),
            "passing_utilization": self.passing_utilization,
        }

    def environment(self) -> dict[str, object]:
        """Return the variables with which the shell helpers stage for it and launch its ranks."""
        return {
            "STOKER_SITE": self.site,
            "STOKER_LOCAL": self.local,
            "STOKER_SETUP": "\n".join(self.setup),
            "STOKER_LAUNCH": self.launch,
            "STOKER_RANKS_PER_NODE": self.ranks // self.hosts,
            "OMP_NUM_THREADS": self.cpus_per_rank,
        }

    def training_argv(self, **values: object) -> list[str]:
        """Return each task's command, up to the dataset's path. `values` fill placeholders."""
        if self.command is None:
            driver = "stoker.runtime.training" + (".emulator" if self.is_emulated else "")
            return [self.python, "-m", driver, *self.driver_options, "--data"]
        known = {
            "batch": self.option("batch"),
            "nodes": self.hosts,
            "ranks": self.ranks,
            "ranks_per_node": self.ranks // self.hosts,
        }
        return commands.argv(self.command, known | values)


class TrainingJob(JobSpec, frozen=True):
    """A job that trains a point, with the point's own Python and `setup`."""

    launches_steps: ClassVar[bool] = True

    point: Point

    def interpreter(self) -> str | None:
        return None if self.point.command else self.point.python

    def scripts(self) -> dict[str, str]:
        command = self.point.command
        return named_scripts.digests(command, self.point.setup) if command else {}

    def setup_lines(self) -> list[str]:
        return self.point.setup
