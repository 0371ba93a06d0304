"""views look FOLDER..., or views change ROUND FOLDER...: the two sides of a change from outside.

`look` prints its view of each folder as one line of JSON, for each line of its input. `change`
changes the folders, and prints its view of the last.
"""

import json
import os
import random
import sys
from pathlib import Path

from stoker.oracle.clients.calls import outcome

View = dict[str, str]

# Enough to be samples, which Stoker looks at less often than other files.
SAMPLES = [f"samples/{number}.jpg" for number in range(110)]
SIZES = {"small": 20_000, "large": 4_500_000}
SMALL_CHANGES = ("rewritten", "appended", "replaced")
ROUNDS = ("before", "during")
# Each round has files of its own, since Stoker leaves alone a file that it knows to have changed.
CHANGED = {f"{when}/small-{how}": SIZES["small"] for when in ROUNDS for how in SMALL_CHANGES} | {
    f"{when}/large-rewritten": SIZES["large"] for when in ROUNDS
}
NEW = [f"{when}/new" for when in ROUNDS]
# A checked pack takes a file that went before the launch for a purge, so only `during` removes one.
REMOVED = "during/removed"
NAMES = [*CHANGED, *NEW, REMOVED, *SAMPLES]


def make(folder: Path) -> None:
    rng = random.Random(0)
    for name in NAMES:
        if name not in NEW:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(rng.randbytes(CHANGED.get(name, 1000)))


def change(folder: Path, when: str) -> None:
    rng, place = random.Random(when), folder / when
    for path in (*place.glob("*-rewritten"), folder / SAMPLES[ROUNDS.index(when)]):
        # Only the ctime tells of this.
        before = path.stat()
        with path.open("r+b") as file:
            file.write(when.encode())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with (place / "small-appended").open("ab") as file:
        file.write(b"more")
    (place / "draft").write_bytes(rng.randbytes(SIZES["small"]))
    (place / "draft").replace(place / "small-replaced")
    (place / "new").write_bytes(b"new")
    (place / "removed").unlink(missing_ok=True)


def look(folder: Path) -> View:
    """Files come first, since a listing may make the file system refresh what it knows of them."""
    view = {name: outcome((folder / name).read_bytes) for name in NAMES}
    for when in ROUNDS:
        # NFS hides a removed file under such a name while any process has it open.
        listed = (it.name for it in (folder / when).iterdir() if not it.name.startswith(".nfs"))
        view[f"the listing of {when}/"] = sorted(listed)
    return {name: str(seen) for name, seen in view.items()}


if __name__ == "__main__":
    if sys.argv[1] == "look":
        while sys.stdin.readline():
            print(json.dumps([look(Path(folder)) for folder in sys.argv[2:]]), flush=True)
    else:
        for folder in sys.argv[3:]:
            change(Path(folder), sys.argv[2])
        print(json.dumps(look(Path(sys.argv[-1]))))
