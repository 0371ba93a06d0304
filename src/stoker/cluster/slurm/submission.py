"""Notes what Stoker changes in a command's environment, so that a job which it submits starts clean.

Each Stoker command adds a layer of notes. In layer 0, STOKER_WAS_0_NAME is NAME as it was, and
STOKER_SET_0_NAME is NAME as Stoker set it. Inside sbatch and salloc, Stoker's libraries or the
stand-ins in submitters/ undo the layers (native/interpose/src/submission.rs).
"""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from stoker.cluster.slurm.environment import exported

_LAYERS = "STOKER_LAYERS"
_SUBMITTERS = Path(__file__).parent / "submitters"
# The notes themselves, what the store's library knows as its own, and what srun sets anew.
_NOT_NOTED = re.compile(
    rf"{_LAYERS}$|STOKER_(SET|WAS|MOUNT|CACHE|BUFFER)_\d|PMIX?_|(SLURM|SRUN)_(?!EXPORT_ENV$)"
)


def for_command(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with the notes, in a form that a plain srun passes on."""
    changed = _with_submitters(environment)
    # What srun is told to pass on needs a note too, and must name that note.
    names = _notes(exported(changed | _notes(changed), os.environ))
    result = exported(changed | names, os.environ)
    return result | _notes(result)


def set_for_run(variables: Mapping[str, str]) -> None:
    """Set variables for this process and what it starts, but not for the jobs that those submit."""
    changed = os.environ | dict(variables)
    os.environ.update(changed | _notes(changed))


def _notes(environment: Mapping[str, str]) -> dict[str, str]:
    layer = int(os.environ.get(_LAYERS, "0"))
    notes = {
        f"STOKER_{kind}_{layer}_{name}": value
        for kind, one, other in (("WAS", os.environ, environment), ("SET", environment, os.environ))
        for name, value in one.items()
        if other.get(name) != value and not _NOT_NOTED.match(name)
    }
    return notes | {_LAYERS: str(layer + 1)} if notes else {}


def _with_submitters(environment: Mapping[str, str]) -> dict[str, str]:
    """Stand-ins on the PATH do the undoing, unless the store's library follows every child."""
    path = environment.get("PATH", "")
    has_library = "libstoker.so" in environment.get("LD_PRELOAD", "")
    if has_library or str(_SUBMITTERS) in path or not shutil.which("sbatch", path=path):
        return dict(environment)
    return {**environment, "PATH": f"{_SUBMITTERS}:{path}"}
