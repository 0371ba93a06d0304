"""Makes Snakemake follow the fingerprints, by two of its documented flags on inputs.

Snakemake reruns a job when a file's time, the rule's text or a parameter changes, all of which a
move or an upgrade does. So a current record is given as `before_update`, for which Snakemake looks
for no job. The job of any other record has an input that is newer than the record: OUTDATED.
"""

import os
from functools import cached_property
from pathlib import Path

from snakemake.io import ancient
from snakemake.ioflags import before_update

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.project.session import SnakemakeRun

OUTDATED = Path(".snakemake/stoker/outdated")


class Triggers:
    """Flags the inputs of one run's jobs."""

    def __init__(self, run: SnakemakeRun) -> None:
        self._run = run

    def records(self, paths: list[Path]) -> list[str]:
        """Return records as inputs. A listing such as --dag shows their finished jobs too."""
        run, flagged = self._run, []
        for path in paths:
            if run.freshness.reason(run.jobs[path]):
                flagged.append(str(path))
            # A record that the migration has yet to move is not at its path.
            elif path.exists():
                flagged.append(ancient(str(path) if run.is_listing else before_update(str(path))))
        return flagged

    def marker(self, output: Path, is_outdated: bool) -> str:
        """Return the input that makes a job run if its output is outdated."""
        now = self._renewed_at
        if is_outdated and self._run.is_main and output.exists() and output.stat().st_mtime >= now:
            raise StokerError(f"{output} is outdated, but dated in the future. Remove it.")
        return str(OUTDATED) if is_outdated else ancient(str(OUTDATED))

    @cached_property
    def _renewed_at(self) -> float:
        # Snakemake overlooks a new time if the content is the same.
        if self._run.is_main:
            write_atomically(OUTDATED, os.urandom(8).hex().encode())
        return OUTDATED.stat().st_mtime
