"""Keeps a study's tables each time it is measured, in results/history/STUDY/TIME/.

Each such folder is laid out as results/ is. Its project.json gives the version of its format.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

_FOLDER = "history"
_NAME = "%Y-%m-%dT%H-%M-%SZ"
_RUN = "project.json"


class Measurement(NamedTuple):
    """A study's tables as they once were."""

    time: datetime
    folder: Path

    def run(self) -> dict[str, Any]:
        """Return what is known of its launcher and config."""
        with suppress(OSError, TypeError, ValueError):
            return dict(json.loads((self.folder / _RUN).read_bytes()))
        return {}


def keep(results: Path, study: str, measured_at: float) -> None:
    """Copy the tables, whole or not at all, unless those of that time are kept already."""
    target = results / _FOLDER / study / f"{datetime.fromtimestamp(measured_at, UTC):{_NAME}}"
    if target.exists():
        return
    draft = target.with_name(f".{os.urandom(4).hex()}")
    draft.mkdir(parents=True)
    try:
        for path in (*results.glob(f"{study}*.csv"), *results.glob(_RUN)):
            if not path.stem.endswith("_activity"):
                shutil.copyfile(path, draft / path.name)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def keep_unkept(results: Path, study: str) -> None:
    """Keep the tables of a release that had no history, before they are replaced."""
    if (table := results / f"{study}.csv").exists() and not of(results, study):
        keep(results, study, table.stat().st_mtime)


def of(results: Path, study: str) -> list[Measurement]:
    """List the measurements, oldest first. A laptop's are never mixed with a cluster's."""
    found = []
    for folder in sorted((results / _FOLDER / study).glob("*Z")):
        with suppress(ValueError):
            time = datetime.strptime(folder.name, _NAME).replace(tzinfo=UTC)
            found.append(Measurement(time, folder))
    launchers = [one.run().get("launcher") for one in found]
    return [one for one, own in zip(found, launchers, strict=True) if own == launchers[-1]]
