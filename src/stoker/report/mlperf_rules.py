"""Holds a run that emulates MLPerf Storage against those of its rules that bear on the figures."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd

from stoker.config import presets
from stoker.config.presets import PAUSE_S, PRESETS, ROUND, SAVES, SHARDED_MODELS
from stoker.config.workloads import Workload
from stoker.quantities import counted, format_size
from stoker.report.blocks import Table
from stoker.studies.checkpoint_cases import RUN_BUFFER

# A rule, what the run did, and whether that meets it. None means that it was not recorded.
Finding = tuple[str, str, bool | None]

_LEAST_STEPS, _MEMORY_TIMES, _RUNS, _FEW_RANKS = 500, 5, 6, 4
# A dataset's files vary in size, so their mean may be this far from the preset's.
_SIZE_TOLERANCE = 0.05
_OWN_PROGRAM = ("The benchmark's own program, mlpstorage", "Stoker's emulator", False)


def of_training(workload: Workload, runs: pd.DataFrame, memory_bytes: int | None) -> list[Finding]:
    """Judge the repeats of one point. `memory_bytes` is that of a host."""
    assert workload.emulate
    preset, step, run = PRESETS[workload.emulate], workload.preset_step, runs.iloc[0]
    accelerator = workload.accelerator or preset.accelerator
    file_bytes = preset.sample_bytes * preset.samples_per_file
    steps = run["epoch_samples"] / run["batch"] / run["ranks"]
    data_bytes = run["epoch_samples"] * run["files_per_sample"] * run["file_bytes"]
    times = data_bytes / run["nodes"] / (memory_bytes or math.nan)
    is_whole = bool((runs["timed_share"] >= 1).all())
    wanted = f"A batch of {step.batch} every {step.ms:g} ms" if step else "The preset's own step"
    return [
        (
            f"A workload and an accelerator of {ROUND}",
            f"{workload.emulate} on {accelerator}",
            accelerator in presets.ROUND_ACCELERATORS and accelerator in preset.steps,
        ),
        (
            wanted,
            f"{run['batch']:g} every {run['step_ms']:.4g} ms",
            bool(step) and step == (run["batch"], round(run["step_ms"], 2)),
        ),
        (
            f"Files of {format_size(file_bytes)}, with {counted(preset.samples_per_file, 'sample')}",
            f"{format_size(run['file_bytes'])}, with {1 / run['files_per_sample']:.4g}",
            all(
                math.isclose(ratio, 1, rel_tol=_SIZE_TOLERANCE)
                for ratio in (
                    run["file_bytes"] / file_bytes,
                    run["files_per_sample"] * preset.samples_per_file,
                )
            ),
        ),
        (f"At least {_LEAST_STEPS} steps an epoch", f"{steps:,.0f}", steps >= _LEAST_STEPS),
        (
            f"Data of {_MEMORY_TIMES} times the hosts' memory",
            format_size(data_bytes) + f", or {times:.2g} times" * bool(memory_bytes),
            times >= _MEMORY_TIMES if memory_bytes else None,
        ),
        (
            f"{preset.epochs} whole epochs",
            f"{run['epochs']:g}" + ", cut short by `duration`" * (not is_whole),
            run["epochs"] == preset.epochs and is_whole,
        ),
        ("A warm-up and five runs", counted(len(runs), "run"), len(runs) >= _RUNS),
        _OWN_PROGRAM,
    ]


def of_checkpoints(rows: pd.DataFrame) -> list[Finding]:
    """Judge the rows of one job."""
    run: Any = rows.iloc[0]
    ranks, per_node = SHARDED_MODELS[run["model"]].ranks, run["ranks"] / run["nodes"]
    is_buffered, is_cold = (rows["method"] == RUN_BUFFER).any(), (rows["cache"] == "cold").all()
    return [
        (f"{ranks:,} ranks", f"{run['ranks']:,.0f}", run["ranks"] == ranks),
        (f"More than {_FEW_RANKS} ranks a host", f"{per_node:g}", per_node > _FEW_RANKS),
        ("Shards of full size", f"{100 * run['scale']:.3g}% of it", run["scale"] == 1),
        (
            f"{SAVES} saves, {PAUSE_S} s apart, and then {SAVES} restores",
            f"{run['checkpoints']:g} of each, with saves {run['pause_s']:g} s apart",
            (run["checkpoints"], run["pause_s"]) == (SAVES, PAUSE_S),
        ),
        ("Each save is synced when it ends", "Direct saves are", True),
        *[("The same, with --buffer", "It is synced when it is drained", False)] * int(is_buffered),
        (
            "Restores find nothing in the clients' caches",
            "Evicted on every node" if is_cold else "Not verified as evicted",
            bool(is_cold),
        ),
        _OWN_PROGRAM,
    ]


def table(findings: list[Finding], subject: str) -> Table:
    rows = pd.DataFrame(
        {"rule": rule, "found": found, "met": {True: "yes", False: "no", None: "not known"}[met]}
        for rule, found, met in findings
    )
    columns = {"rule": f"rule of MLPerf Storage {ROUND}", "found": "this run", "met": "met"}
    return Table(rows, columns, f"The rules that {subject} did and did not meet.")


def tally(findings: list[Finding]) -> str:
    met = sum(bool(met) for _, _, met in findings)
    return f"This is no MLPerf result: the run met {met} of the {len(findings)} rules below."
