"""What one workload's sweep says: whether it is starved, by what, and what the store gains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from stoker.quantities import counted
from stoker.studies.prediction.prediction import FED_SHARE

# Sources that differ by less than this are as good as each other.
CLEAR_GAIN = 1.1
_NAMES = {
    "shared": "the shared files",
    "copy": "a local copy",
    "store": "the store",
    "cache": "the cache",
}

# A row of medians, for one source and size.
Point = dict[Any, Any]


@dataclass(frozen=True)
class Verdict:
    answers: list[str]
    next_steps: list[str]


def judge(name: str, medians: pd.DataFrame, predicted: pd.DataFrame) -> Verdict:
    """`medians` has a row for each source and size that was measured."""
    points = medians.sort_values("ranks").to_dict("records")
    largest = {point["source"]: point for point in points}
    plain = largest.get("shared") or largest.get("copy") or points[-1]
    beside = (p for p in points if (p["source"], p["ranks"]) == ("store", plain["ranks"]))
    store = next(beside, None) if plain["source"] != "store" else None
    finding, step = _diagnose(name, plain, store)
    basis = [
        *(["emulated compute"] if plain["kind"] == "emulated" else []),
        *(["synthetic data"] if plain["synthetic"] == 1 else []),
        *(["speed inferred from opened files"] if plain["throughput"] == "inferred" else []),
        *(["one machine"] if plain["launcher"] == "local" else []),
        *(["cache not cold"] if any(p["cache"] != "cold" for p in (plain, store) if p) else []),
    ]
    label = f"{name} ({', '.join(basis)})" if basis else name
    answers = [f"{label} {finding}", *([_gain(plain, store)] if store else [])]
    capped = [row for row in predicted.to_dict("records") if row["limited_by"] != "compute"]
    if capped:
        size, rate = capped[0]["ranks"], capped[0]["samples_per_s"]
        answers.append(
            f"On {size:,.0f} ranks the shared files are predicted to hold it to {rate:,.0f} "
            "samples/s."
        )
    return Verdict([" ".join(answers)], [step] if step else [])


def training_s(point: Point) -> float:
    """Staging and all epochs. Where no later epoch was timed, each counts as the first."""
    later = point["later_samples_per_s"]
    later_s = (point["epochs"] - 1) / (point["samples_per_s"] if pd.isna(later) else later)
    return float(point["stage_s"] + point["epoch_samples"] * (1 / point["samples_per_s"] + later_s))


def _diagnose(name: str, plain: Point, store: Point | None) -> tuple[str, str | None]:
    where = f"on {counted(round(plain['ranks']), 'rank')}, from {_NAMES[plain['source']]}"
    is_timed = pd.notna(plain["utilization"])
    waits: str | None = (
        f"it waits for input {1 - plain['utilization']:.0%} of the time" if is_timed else None
    )
    mark: float = (
        FED_SHARE if pd.isna(plain["passing_utilization"]) else plain["passing_utilization"]
    )
    speed_up = store["samples_per_s"] / plain["samples_per_s"] if store else 1
    if store and speed_up >= CLEAR_GAIN:
        found = f"is starved by storage {where}: {waits or 'the store feeds it faster'}."
        if training_s(store) >= training_s(plain):
            return found, f"For {name}, staging pays only in a longer training, or with --keep."
        return found, f"Train {name} through the store: see slurm/templates/."
    if is_timed and plain["utilization"] < mark:
        if plain["source"] == "shared" and not store:
            step = f"Add `store` to scaling.sources, to see whether storage starves {name}."
            return f"is starved {where}: {waits}.", step
        found = f"is starved by its input pipeline {where}: {waits}, and staging does not cure it."
        return found, f"Give {name} more readers and cores, and set scaling.profile for advice."
    if not is_timed and not store:
        step = f"Sweep {name} from both `shared` and `store`, or report its `stoker.steps`."
        return f"reaches {plain['efficiency']:.0%} efficiency {where}.", step
    found = f"is not starved by storage {where}: {waits or 'the store is no faster'}."
    if plain["efficiency"] >= FED_SHARE or plain["launcher"] == "local":
        return found, None
    found += f" Its efficiency is only {plain['efficiency']:.0%}, for another reason."
    return found, f"Check {name}'s collective and network, or raise its batch."


def _gain(plain: Point, store: Point) -> str:
    first = store["samples_per_s"] / plain["samples_per_s"]
    text = f"Its first epoch ran {first:.2f} times as fast from the store, not counting staging."
    ours, theirs = training_s(store), training_s(plain)
    if pd.isna(ours + theirs):
        return text
    epochs = counted(round(plain["epochs"]), "epoch")
    is_untimed = plain["epochs"] > 1 and pd.isna(plain["later_samples_per_s"])
    return (
        f"{text} At these rates {epochs} would take {_time(ours)} with "
        f"staging, against {_time(theirs)}: {theirs / ours:.2f} times as fast"
        + (", if the page cache does not speed up later epochs." if is_untimed else ".")
    )


def _time(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{seconds / size:,.1f} {unit}"
