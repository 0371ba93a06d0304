"""The config lines and the job script that keep what `tune` gained."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from stoker.config import loader
from stoker.files import write_atomically
from stoker.redaction import Redactor, quote, to_be_set
from stoker.store import mounts
from stoker.studies.scaling.point import Point
from stoker.studies.tune.rows import FOLDER, Decided


def write_overlay(
    point: Point, decided: Decided, readers: Mapping[str, int], has_sweep: bool
) -> None:
    dataset = point.dataset
    packing = {
        "pack": str(dataset.pack),
        "codec": decided.codec,
        "partition_size": f"{decided.partition_bytes}B",
    }
    overlay: dict[str, Any] = {"datasets": {dataset.name: packing}}
    if readers:
        overlay["workloads"] = {point.workload: dict(readers)}
    if point.capacity and has_sweep:
        overlay["scaling"] = {"capacity": f"{point.capacity}B"}
    heading = (
        f"# Add to config.yaml, or run: snakemake --configfile {FOLDER}/overlay.yaml -- TARGET\n"
    )
    write_atomically(FOLDER / "overlay.yaml", (heading + loader.dump(overlay)).encode())


def write_script(point: Point, sbatch: Sequence[str]) -> None:
    """Write a job script that trains to the end, and not for a point's `duration`."""
    data = point.dataset.source
    assert data
    redactor = Redactor()
    exported = {
        name: redactor.text(str(value)) for name, value in point.environment().items() if value
    }
    training = redactor.words([*_training(point), str(data)])
    unset = to_be_set([*exported.values(), *training])
    options = [f"--mount={mounts.spell(point.dataset.pack, data)}"]
    options += [f"--capacity={point.capacity}"] if point.capacity else []
    lines = [
        "#!/bin/bash",
        "# Submit this from the project's folder, with a time limit for the whole training.",
        *(f"# Set ${name} first. This file keeps no secrets." for name in unset),
        *(f"#SBATCH {_for_sbatch(option)}" for option in sbatch),
        "set -euo pipefail",
        'source "$(stoker shell-lib)"',
        *(f"export {name}={quote(value)}" for name, value in exported.items()),
        *(
            ["export stoker_out=${OUT:-$PWD/out-${SLURM_JOB_ID:-$$}}", 'mkdir -p "$stoker_out"']
            if point.command
            else []
        ),
        f"stoker_stage {shlex.join(options)} -- \\",
        f"    {' '.join(map(quote, training))}",
    ]
    write_atomically(FOLDER / "train.sbatch", "".join(f"{line}\n" for line in lines).encode())


def _training(point: Point) -> list[str]:
    options = dict(option.partition("=")[::2] for option in point.driver_options)
    del options["--duration"]
    kept = [f"{name}={value}" if value else name for name, value in options.items()]
    return point.model_copy(update={"driver_options": kept}).training_argv()


def _for_sbatch(option: str) -> str:
    """sbatch splits its header lines at spaces, and takes a backslash before any character."""
    return "".join(f"\\{letter}" if letter in " \"'\\#" else letter for letter in option)
