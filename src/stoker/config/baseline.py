"""The `baseline` section of config.yaml."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stoker.config.fields import (
    AnyCase,
    Bytes,
    Count,
    Line,
    OptionalValues,
    Seconds,
    Several,
    Text,
    Values,
)
from stoker.config.limits import MAX_NODES
from stoker.config.studies import Runs, StudySettings

# IOR's flags that Stoker sets, and the key or the reason behind each.
_TAKEN_FLAGS = {
    "-t": "Use transfer_size",
    "-b": "Use size",
    "-s": "Use size",
    "-D": "Use duration",
    "-i": "Use runs",
    "-F": "Use shared_file",
    "-o": "Use a tier's path",
    **dict.fromkeys(("-w", "-r", "-f"), "Each write and read is a command of its own"),
}


def _ior_words(lines: list[str]) -> list[str]:
    """Split the options as a shell would, and keep each word quoted so that this can be repeated."""
    try:
        words = [word for line in lines for word in shlex.split(line)]
    except ValueError:
        raise ValueError("a quote is not closed. Close it.") from None
    if taken := [word[:2] for word in words if word[:2] in _TAKEN_FLAGS]:
        raise ValueError(f"Stoker sets {taken[0]} itself. {_TAKEN_FLAGS[taken[0]]}.")
    return list(map(shlex.quote, words))


class BaselineSettings(StudySettings):
    nodes: Values[Annotated[Count, Field(le=MAX_NODES)]] = [1, 2]
    """The numbers of nodes. Without Slurm there is only 1."""
    runs: Runs = 6
    """How often each test runs. The median leaves out the first run."""
    duration: Seconds = 10
    """Each run stops after this long."""
    size: Bytes = 1 << 30
    """What each node writes and reads."""
    ranks_per_node: Annotated[Count, Field(le=1024)] = 1
    """The processes on each node. They share its `size` and `files`."""
    transfer_size: Values[Bytes] = [4 << 20]
    """The size of each call. Several sizes are measured in turns."""
    shared_file: bool = False
    """Whether all ranks use one file. A local tier keeps a file for each rank."""
    direct: bool | None = None
    """Whether to use O_DIRECT. By default, where the tier allows it."""
    ior_options: Annotated[Several[Line], AfterValidator(_ior_words)] = []
    """Words to add to each IOR command. An example is `-a MPIIO -c`. They do not work with fio, and
    flags that Stoker sets are refused.
    """
    files: Count = 1000
    """The small files on each node. mdtest creates, stats, reads and removes files of 4 KiB. On a
    shared tier each node takes another's, so that its own cache does not answer.
    """
    file_sizes: OptionalValues[Bytes] = [1 << 10, 16 << 10, 128 << 10, 512 << 10, 2 << 20, 8 << 20]
    """The sizes of whole files to read. A second job reads them in random order, as plain files,
    from a pack, and on one node through squashfuse if that is installed. `[]` leaves it out.
    """
    read_size: Bytes = 128 << 20
    """The most data of one such size on a node."""
    tool: Annotated[Literal["auto", "ior", "fio"], AnyCase] = "auto"
    """The benchmark. `auto` takes IOR, or fio if there is none. A loop of Stoker's stands in for a
    missing mdtest.
    """
    setup: Several[Text] = []
    """Shell lines that provide IOR or fio. An example is `module load ior`."""
    mpi: Line | None = None
    """The `srun --mpi` that IOR needs. By default it is the site's."""

    @model_validator(mode="after")
    def _transfers_fit(self) -> Self:
        if any(
            each % 4096 or each > self.size // self.ranks_per_node for each in self.transfer_size
        ):
            raise ValueError(
                "transfer_size must be a multiple of 4K, and at most size over ranks_per_node. Try 4M."
            )
        if self.ior_options and self.tool == "fio":
            raise ValueError("ior_options has no effect with tool: fio. Remove one of them.")
        return self
