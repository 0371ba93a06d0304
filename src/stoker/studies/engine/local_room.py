"""What is known of the room on a node's local tier, without asking for a node."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from stoker.cluster.tiers import free_space
from stoker.errors import StokerError
from stoker.studies.engine.planning import Planner
from stoker.studies.engine.records import JobRecord
from stoker.studies.engine.scratch import expand

# The records of the jobs that look at a tier's room.
_MEASURED = ("baseline/slurm/*+bandwidth.json", "tune/slurm/probe.json")


def room_bytes(planner: Planner) -> int | None:
    """Look at this machine, or for Slurm's nodes take what `baseline` or `tune` last found."""
    tier = planner.fast_tier()
    if planner.launcher == "local":
        with suppress(StokerError, OSError):
            return free_space.left(free_space.nearest(expand(tier))).bytes
        return None
    found = []
    for path in (path for pattern in _MEASURED for path in Path("results").glob(pattern)):
        # The job that owns a damaged record says so.
        with suppress(StokerError, OSError):
            record = JobRecord.read(path)
            settings = record.fingerprint.settings if record.fingerprint else {}
            figures = next(iter(record.rows.get("_probed", [])), record.model_extra or {})
            is_same = settings.get("fast", settings.get("tier", {})).get("path") == tier.path
            if is_same and settings["machine"]["site"] == planner.settings.site:
                found += (
                    [(record.started_at or 0, figures["room_bytes"])]
                    if "room_bytes" in figures
                    else []
                )
    return int(max(found)[1]) if found else None
