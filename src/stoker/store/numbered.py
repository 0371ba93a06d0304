"""The variables that describe a run's mounts, caches and buffers, such as STOKER_CACHE_0_REAL."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Numbered:
    kind: str
    # An entry exists if it has this variable.
    required: str = "REAL"

    def key(self, number: int, name: str) -> str:
        return f"STOKER_{self.kind}_{number}_{name}"

    def count(self, environment: Mapping[str, str]) -> int:
        return next(n for n in itertools.count() if self.key(n, self.required) not in environment)

    def roots(self, environment: Mapping[str, str]) -> list[Path]:
        """Return the paths that enclosing runs serve."""
        return [Path(environment[self.key(n, "REAL")]) for n in range(self.count(environment))]

    def for_folders(
        self, environment: Mapping[str, str], roots: Iterable[Path], prefixes: Sequence[str]
    ) -> dict[str, str]:
        """Add `roots` to those of any enclosing run. `prefixes` lead to the agents' folders."""
        result = {}
        for number, root in enumerate(roots, self.count(environment)):
            result[self.key(number, "REAL")] = str(root)
            result |= {self.key(number, f"FOLDER_{k}"): it for k, it in enumerate(prefixes)}
        return result
