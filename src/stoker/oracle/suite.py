"""Runs the checks of a file system in order."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stoker.checks import Check
from stoker.cluster.tiers import mounts
from stoker.oracle import change_checks, outsiders, random_checks, workspace
from stoker.oracle.clients.views import ROUNDS

NAMES = (*random_checks.MODES, *ROUNDS)


@dataclass(frozen=True)
class Request:
    folder: Path
    names: Sequence[str]
    calls: int
    seed: int = 0
    local: str = "auto"
    second_mount: Path | None = None
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))


def run(asked: Request, announce: Callable[[str], None] = lambda _: None) -> list[Check]:
    """The first result describes the file system."""
    with workspace.inside(asked.folder, asked.local, asked.environment) as space:
        outsider = outsiders.find(space, asked.second_mount)
        detail = f"{space.folder.parent} is on {mounts.file_system(space.folder)}."
        left_out = f" The calls leave out what it lacks: {', '.join(space.lacks)}."
        found = [Check("folder", "ok", detail + left_out * bool(space.lacks))]
        for name in (it for it in random_checks.MODES if it in asked.names):
            announce(name)
            one = partial(random_checks.check, space, name, asked.seed, asked.calls)
            found += _attempt([name], lambda: [one()])  # noqa: B023
        if rounds := [it for it in ROUNDS if it in asked.names]:
            announce(" and ".join(rounds))
            found += _attempt(rounds, lambda: change_checks.check(space, outsider, rounds))
    return found


def _attempt(names: Sequence[str], check: Callable[[], list[Check]]) -> list[Check]:
    try:
        return check()
    except workspace.ProgramFailed as error:
        remedy = "Mend that cause, or report it."
        return [Check(name, "failed", str(error), remedy) for name in names]
