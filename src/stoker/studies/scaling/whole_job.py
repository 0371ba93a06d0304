"""How long a point's whole training takes from its launch, and how much of that it waits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

# Samplers pad an epoch, and loaders open a few files twice.
PADDED_EPOCH = 1.05


def figures(run: Mapping[str, Any], epochs: int) -> dict[str, Any]:
    """Return the record's `job_s`, `wait_s` and `timed_share`.

    `run["ran_s"]` is from launch to exit, with staging. If `duration` cut the run, the samples that
    were left are added at the measured rates. Where a rate is missing, so is the time.
    """
    job_s, wait_s, epoch_samples = run["ran_s"], run.get("wait_s"), run["epoch_samples"]
    if not run["was_cut"]:
        return {"job_s": job_s, "wait_s": wait_s, "timed_share": 1.0}
    done, later = run["samples"] / epoch_samples, run.get("later_samples_per_s")
    timed_share = min(done / epochs, 1)
    if not later and (epochs > 1 or done > PADDED_EPOCH):
        return {"job_s": None, "wait_s": None, "timed_share": timed_share}
    first_left, first_rate = max(1 - done, 0) * epoch_samples, run["samples_per_s"]
    first_s = first_left / first_rate
    parts = [(first_s, run.get("utilization"))]
    if later:
        # Once a pack is staged, the rest of the first epoch is as fast as a later one.
        first_s = min(first_s, run.get("staging_left_s", math.inf) + first_left / later)
        # An endless script may have gone past its epochs, which makes this part negative.
        later_s = (epochs - max(done, 1)) * epoch_samples / later
        parts = [(first_s, run.get("utilization")), (later_s, run.get("later_utilization"))]
    for added_s, utilization in parts:
        job_s += added_s
        if wait_s is not None and utilization is not None:
            wait_s = max(0, wait_s + added_s * (1 - utilization))
    least_s = epochs * epoch_samples / max(first_rate, later or 0)
    return {"job_s": max(job_s, least_s), "wait_s": wait_s, "timed_share": timed_share}
