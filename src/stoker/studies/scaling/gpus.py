"""How busy a point's GPUs were, where nvidia-smi or rocm-smi can say."""

from __future__ import annotations

import re
import statistics
from pathlib import Path
from typing import Any

from stoker.config.template import TEMPLATE

_SAMPLE = re.compile(r"^(\d+\.\d+) +(\d+(?:\.\d+)?)(?: +(.*))?\n", re.MULTILINE)


def sampler_argv(work: Path) -> list[str]:
    """Return what goes before each rank's command."""
    return ["bash", str(TEMPLATE / "scripts/sample-gpus"), str(work)]


def figures(work: Path, since: float | None) -> dict[str, Any]:
    """Average the samples of all nodes, from the training's first sample on."""
    logs = (path.read_text(errors="replace") for path in work.glob("gpus-*.log"))
    samples = [sample for log in logs for sample in _SAMPLE.findall(log)]
    busy = [float(percent) / 100 for time, percent, _ in samples if float(time) >= (since or 0)]
    if not busy:
        return {}
    return {"gpu_utilization": statistics.fmean(busy), "gpu": samples[0][2] or None}
