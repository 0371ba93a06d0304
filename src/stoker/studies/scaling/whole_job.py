"""How long a point's whole training takes from its launch, and how much of that it waits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def figures(
    run: Mapping[str, Any], ran_s: float, epoch_samples: float, epochs: int, was_cut: bool
) -> dict[str, Any]:
    """Return the record's `job_s`, `wait_s` and `timed_share`.

    `ran_s` is the run from launch to exit, with staging. If `duration` cut it, the samples that
    were left are added at the measured rates.
    """
    job_s, wait_s = ran_s, run.get("wait_s")
    if not was_cut:
        return {"job_s": job_s, "wait_s": wait_s, "timed_share": 1.0}
    done = run["samples"] / epoch_samples
    first = later = run["samples_per_s"], run.get("utilization")
    if run.get("later_samples_per_s"):
        later = run["later_samples_per_s"], run["later_utilization"]
    # An endless script may have gone past its epochs, which makes the second part negative.
    left = ((max(1 - done, 0), first), (epochs - max(done, 1), later))
    for count, (rate, utilization) in left:
        job_s += (added_s := count * epoch_samples / rate)
        if wait_s is not None and utilization is not None:
            wait_s = max(0, wait_s + added_s * (1 - utilization))
    least_s = epochs * epoch_samples / max(first[0], later[0])
    return {"job_s": max(job_s, least_s), "wait_s": wait_s, "timed_share": min(done / epochs, 1)}
