"""What stands in a job's way, as far as that is known before it is submitted."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from stoker.cluster.slurm import options
from stoker.cluster.slurm.options import Shape
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.spec import JobSpec, Obstacle


def of_request(planner: Planner, shape: Shape, spec: JobSpec | None) -> Iterator[Obstacle]:
    """Check a job against its queue or allocation, and look for its Python.

    A user's own rule has no `spec`.
    """
    if planner.max_nodes and spec and shape.nodes > planner.max_nodes:
        yield Obstacle(
            f"needs {shape.nodes} nodes, but the allocation has {planner.max_nodes}. "
            "Ask for more, or use `--profile slurm`.",
            rules_out=True,
        )
    limit_s = options.max_time_s(planner.site, shape, planner.settings.queues)
    if planner.submits_jobs and limit_s and shape.time_s > limit_s:
        yield Obstacle(
            f"asks for {shape.time_s / 60:g} min, but its queue's max_time is {limit_s / 60:g} "
            f"min. Lower {spec.time_key if spec else 'its `runtime`'}, or choose another queue.",
            rules_out=True,
        )
    if not spec or not (python := spec.interpreter()) or shutil.which(python):
        return
    # A module that `setup` loads may put a bare name on the PATH, or mount a folder.
    if "/" in python or not spec.setup_lines():
        is_in_project = "/" in python and Path(python).absolute().is_relative_to(Path.cwd())
        yield Obstacle(
            f"needs {python}, which is missing. Run `make setup`, or correct `python`.",
            # A variable may be set only inside the job.
            rules_out="$" not in python and (is_in_project or not spec.setup_lines()),
        )
