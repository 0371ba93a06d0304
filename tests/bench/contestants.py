"""How each contestant of the race prepares the data, and runs the job on the test cluster.

Local storage is /dev/shm for all. Stoker's time includes the removal of its local copies, and the
others' does not. Nothing is compressed, since the files are as incompressible as JPEGs.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import CLIENTS, RIVALS, run
from link import CACHED, DATA, SHARED, STAGED, STATE, after, broadcast, job, make_pack

ARCHIVE, IMAGE = SHARED / "data.tar", SHARED / "data.sqfs"
LOCAL, LOCAL_ARCHIVE = Path("/dev/shm/data"), Path("/dev/shm/data.tar")


@dataclass(frozen=True)
class Contestant:
    job: Callable
    """Takes the epochs and the rate, and returns what measures one run."""
    prepare: Callable | None = None
    """Runs once for a dataset. Contestants that have the same one share its result."""


def unchanged(root, before=(), on_node=(), clean_up=None):
    """trainer.py reads `root`. `before` goes in front of srun, and `on_node` in front of each rank."""
    trainer = [*before, "srun", *on_node, sys.executable, CLIENTS / "trainer.py", root]
    return lambda epochs, rate: job(*trainer, epochs, rate, clean_up=clean_up)


def rewritten(library):
    """The data in a library's own format, read by that library's loader."""
    python, shards = RIVALS / "python", SHARED / library
    trainer = ["srun", python, CLIENTS / "streaming_trainer.py", library, shards]
    clean_up = f"rm {STATE}/imported-$SLURM_PROCID"
    return Contestant(
        lambda epochs, rate: job(*trainer, epochs, rate, clean_up=clean_up),
        lambda: run(python, CLIENTS / "write_shards.py", library, DATA, shards),
    )


def make_archive():
    run("tar", "--create", f"--file={ARCHIVE}", f"--directory={DATA.parent}", DATA.name)


def extract(archive):
    return after(f"tar --extract --file={archive} --directory={LOCAL.parent}")


def make_image():
    # With fragments, a read of one small file would fetch a whole block of its neighbours.
    options = ["-no-duplicates", "-no-fragments", "-no-compression", "-no-xattrs"]
    run(RIVALS / "mksquashfs", DATA, IMAGE, *options)


CONTESTANTS = {
    "direct": Contestant(unchanged(DATA)),
    "stoker": Contestant(unchanged(DATA, STAGED), make_pack),
    "cache": Contestant(unchanged(DATA, CACHED)),
    "tar": Contestant(
        unchanged(LOCAL, on_node=extract(ARCHIVE), clean_up=f"rm -r {LOCAL}"), make_archive
    ),
    "sbcast": Contestant(
        unchanged(
            LOCAL,
            after(broadcast(ARCHIVE, LOCAL_ARCHIVE)),
            extract(LOCAL_ARCHIVE),
            f"rm -r {LOCAL} {LOCAL_ARCHIVE}",
        ),
        make_archive,
    ),
    "squashfuse": Contestant(
        unchanged(
            LOCAL,
            on_node=after(f"mkdir {LOCAL}; {RIVALS / 'squashfuse_ll'} {IMAGE} {LOCAL}"),
            clean_up=f"umount --lazy {LOCAL}; rmdir {LOCAL}",
        ),
        make_image,
    ),
    "webdataset": rewritten("webdataset"),
    "litdata": rewritten("litdata"),
}
