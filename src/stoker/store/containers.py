"""Lets a container see Stoker's libraries and data, or says which options would."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# The folders that a container needs, with commas between them.
FOLDERS = "STOKER_BIND"
_BIND_VARIABLES = ("APPTAINER_BIND", "SINGULARITY_BIND")


def on_every_node(prefixes: Sequence[str]) -> list[Path]:
    """Return the local folder that holds these, if it is one. Apptainer fails on a missing path."""
    folders = {Path(prefix).parent for prefix in prefixes}
    return list(folders) if len(folders) == 1 else []


def binds(environment: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
    """Return the variables that add `folders` to the user's binds in Apptainer and SingularityCE.

    Apptainer ignores the second variable once the first is set, and warns if they differ. So one
    that the user has not set starts from the other.
    """
    # Neither runtime can parse these characters.
    added = [str(folder) for folder in folders if not re.search(r'[,:"]', str(folder))]
    either = next(filter(None, map(environment.get, _BIND_VARIABLES)), "")
    lists = {name: environment.get(name) or either for name in _BIND_VARIABLES}
    lists[FOLDERS] = environment.get(FOLDERS, "")
    return {
        name: ",".join([*filter(None, [text]), *(f for f in added if f not in text.split(","))])
        for name, text in lists.items()
    }


def missing_options(argv: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """Say what to add, if the command starts a container that will not load Stoker's library."""
    if any("LD_PRELOAD" in word for word in argv):
        return None
    programs = {Path(word).name for word in argv}
    volumes = [f"{folder}:{folder}" for folder in environment.get(FOLDERS, "").split(",")]
    each_volume = [f"--volume={volume}" for volume in volumes]
    if any(word.startswith(("--container-image", "--container-name")) for word in argv):
        runtime, program = "Pyxis", "srun"
        added = [f"--container-mounts={','.join(volumes)}", "--container-env=LD_PRELOAD,PYTHONPATH"]
    elif "shifter" in programs:
        runtime, program = "Shifter", "shifter"
        added = [*each_volume, f"--env=LD_PRELOAD={environment['LD_PRELOAD']}"]
    elif "podman-hpc" in programs:
        runtime, program = "podman-hpc", "podman-hpc run"
        variables = (f"--env={name}" for name in ("LD_PRELOAD", "PYTHONPATH", "STOKER_*"))
        added = [*each_volume, *variables, "--network=host"]
    else:
        return None
    return f"{runtime} hides Stoker from the container. Add to `{program}`: {shlex.join(added)}"
