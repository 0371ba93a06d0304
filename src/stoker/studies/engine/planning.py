"""What a study may ask while it plans its jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from stoker.cluster.slurm.options import Shape, sbatch_options, shape_of
from stoker.config.fields import expand_path
from stoker.config.settings import DEFAULT_TIERS, Settings
from stoker.config.site import Site
from stoker.config.studies import SampledSettings, StudySettings
from stoker.errors import StokerError
from stoker.studies.datasets.layout import Packing
from stoker.studies.datasets.samples import Sampling
from stoker.studies.engine.jobs import PlannedJob, record_path
from stoker.studies.engine.rows import Row
from stoker.studies.engine.spec import JobSpec, Launcher, Machine, NamedTier

# The keys of a site and its queues that can change a measurement. An account or a QOS cannot.
_QUEUE_KEYS = {"partition", "constraint", "exclusive", "sbatch"}
_SITE_KEYS = {"gpu_partition", "gpu_gres", "gpu_option", "local_gres", "local_constraint"}
_SITE_KEYS |= {"mpi", "launcher", "srun", "gpu_srun", "interface", *_QUEUE_KEYS}


@dataclass(frozen=True)
class Planner:
    """A project's config and site, and where its jobs will run."""

    settings: Settings
    site: Site
    launcher: Launcher
    max_nodes: int | None = None
    """Of the allocation that the jobs share. None if each is submitted to Slurm."""

    @property
    def submits_jobs(self) -> bool:
        return self.launcher == "slurm" and self.max_nodes is None

    def tiers(self, section: StudySettings | None = None) -> list[NamedTier]:
        """List a study's tiers. Without any in the config, they are data/ and the site's `local`."""
        tiers = self._configured_tiers or [self.shared_tier(), self.fast_tier()]
        return [
            tier for tier in tiers if not (section and section.tiers) or tier.name in section.tiers
        ]

    @cached_property
    def _configured_tiers(self) -> list[NamedTier]:
        return [
            NamedTier(
                name=name,
                path=tier.path if tier.local else str(expand_path(tier.path)),
                local=tier.local,
                stripe_count=tier.stripe_count,
            )
            for name, tier in self.settings.tiers.items()
        ]

    def fast_tier(self) -> NamedTier:
        """Return the tier that the store stages on."""
        fallback = NamedTier(name=DEFAULT_TIERS[1], path=self.site.local, local=True)
        return next((tier for tier in self._configured_tiers if tier.local), fallback)

    def shared_tier(self) -> NamedTier:
        """Return the tier that packs go to."""
        fallback = NamedTier(name=DEFAULT_TIERS[0], path=str(Path("data").absolute()), local=False)
        return next((tier for tier in self._configured_tiers if not tier.local), fallback)

    @cached_property
    def packings(self) -> dict[str, Packing]:
        """By the dataset's name, where its files and its pack lie."""
        named = {name: Packing.of(self.settings, name) for name in self.settings.datasets}
        sweep, grown = self.settings.scaling, {}
        for workload, nodes in product(sweep.workloads, sweep.nodes) if sweep else []:
            packing = self.swept_packing(named[self.settings.workloads[workload].dataset], nodes)
            if named.get(packing.name, packing) != packing:
                raise StokerError(f"datasets.{packing.name} has a grown dataset's name. Rename it.")
            grown[packing.name] = packing
        return named | grown

    def swept_packing(self, packing: Packing, nodes: int) -> Packing:
        """Return the dataset of a sweep's point. In strong scaling all have the smallest's."""
        sweep = self.settings.scaling
        if not (sweep and self.settings.datasets[packing.name].files_per_node):
            return packing
        return packing.for_nodes(min(sweep.nodes) if sweep.mode == "strong" else nodes)

    def node_counts(self, wanted: Sequence[int]) -> list[int]:
        """Keep those that can run: all with the profile, fewer in an allocation, 1 on a laptop."""
        most = 1 if self.launcher == "local" else self.max_nodes or max(wanted)
        return [count for count in sorted(wanted) if count <= most] or [most]

    def sampling(self, section: SampledSettings) -> Sampling:
        dataset = self.settings.dataset(section.dataset)
        return Sampling.of(section.dataset, dataset, section.max_files, section.max_bytes)

    def shape(self, time_s: int, nodes: int = 1, *, uses_local: bool, trains: bool) -> Shape:
        """Ask for one process a node, with all the cores that the site gives to a node's ranks."""
        site = self.site
        return replace(
            shape_of(site, nodes, uses_local),
            ranks_per_node=1,
            cpus_per_rank=max(site.ranks_per_node * site.cpus_per_rank, site.pack_cpus),
            gpus_per_node=min(site.gpus_per_node, 1) if trains else 0,
            time_s=time_s,
        )

    def machine(self, shape: Shape) -> Machine:
        """Describe where a job of this shape runs."""
        site, request = self.site, {}
        if self.launcher == "slurm":
            request = site.model_dump(mode="json", include=_SITE_KEYS, exclude_defaults=True)
            for queue in (*site.queues, *self.settings.queues):
                if queue.applies_to(shape.nodes, shape.gpus_per_node):
                    request |= queue.model_dump(include=_QUEUE_KEYS, exclude_defaults=True)
            sizes = {"memory": shape.memory_bytes, "gpus_per_node": shape.gpus_per_node}
            request |= {key: value for key, value in sizes.items() if value}
        return Machine(
            launcher=self.launcher,
            site=self.settings.site,
            nodes=shape.nodes if self.launcher == "slurm" else 1,
            cpus=shape.cpus_per_rank,
            python=site.interpreter,
            setup=site.setup,
            request=request,
        )

    def sbatch_options(self, shape: Shape) -> list[str]:
        return sbatch_options(self.site, shape, self.settings.account, self.settings.queues)

    def record(self, spec: type[JobSpec], **wildcards: object) -> Path:
        """Return the path of a job's record, for another job to take as an input."""
        return record_path(spec, self.launcher, wildcards)


JobPlan = Iterable[PlannedJob[JobSpec]]


@dataclass(frozen=True)
class Study:
    """A target's jobs, and the tables that their records become."""

    plan: Callable[[Planner], JobPlan]
    rows: Sequence[type[Row]] = ()
    """One kind for each table."""
