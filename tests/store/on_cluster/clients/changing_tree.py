"""changing_tree.py ROOT change SEED COUNT [all] | ROOT watch

`change` makes seeded changes, each in one step, and prints the tree after each. Only `all` lets it
take names away. `watch` prints the tree whenever it looks different, until it equals final.json.
"""

import hashlib
import json
import os
import random
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

root, mode, *arguments = sys.argv[1:]


def facts_of(path):
    found = os.lstat(path)
    yield "mode", found.st_mode
    yield "size", found.st_size if stat.S_ISREG(found.st_mode) else 0
    if stat.S_ISLNK(found.st_mode):
        yield "target", os.readlink(path)
    elif stat.S_ISDIR(found.st_mode):
        yield "listing", os.listdir(path)
    if os.path.isfile(path):
        with open(path, "rb", buffering=0) as file:
            yield "contents", hashlib.md5(file.read(1 << 23)).hexdigest()


def look():
    """Maps `fact path` to its value. What vanishes meanwhile is left out."""
    seen, pending = {}, [root]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            for fact, value in facts_of(path):
                seen[f"{fact} {path}"] = value
                pending += [f"{path}/{name}" for name in value] if fact == "listing" else []
    return seen


def change(rng, removes):
    paths = sorted(Path(at, name) for at, a, b in os.walk(root) for name in a + b)
    real = [path for path in paths if not path.is_symlink()]
    file = rng.choice([path for path in real if path.is_file()])
    folder = rng.choice([path for path in real if path.is_dir()])
    link = rng.choice([path for path in paths if path.is_symlink()] or [folder / "link"])
    new, draft = folder / f"new{rng.getrandbits(32)}.jpg", Path(root).with_name("draft")
    before = file.stat()

    def write(at):
        with file.open("r+b", buffering=0) as out:
            os.pwrite(out.fileno(), rng.randbytes(1), at)

    def put(path, make):
        make(draft)
        draft.replace(path)

    def fill(path):
        path.write_bytes(rng.randbytes(rng.choice([before.st_size, 10, 1_200_000])))

    times = (before.st_atime_ns, before.st_mtime_ns)
    steps = [
        lambda: write(rng.randrange(before.st_size + 1)),
        lambda: (write(0), os.utime(file, ns=times)),
        lambda: write(before.st_size),
        lambda: put(file, lambda path: (fill(path), os.utime(path, ns=times))),
        lambda: put(new, fill),
        lambda: put(link, lambda path: path.symlink_to(os.path.relpath(file, link.parent))),
        lambda: new.hardlink_to(file),
        lambda: file.chmod(rng.choice([0o600, 0o640, 0o755])),
        lambda: folder.chmod(rng.choice([0o700, 0o750])),
        new.mkdir,
    ]
    steps += removes * [file.unlink, lambda: file.rename(new), lambda: folder.rename(f"{folder}x")]
    with suppress(OSError):
        rng.choice(steps)()


if mode == "change":
    rng = random.Random(arguments[0])
    for _ in range(int(arguments[1])):
        change(rng, "all" in arguments)
        print(json.dumps(look()), flush=True)
        time.sleep(0.05 * ("all" in arguments))
else:
    last, final, deadline = None, Path("final.json"), time.monotonic() + 100
    with open(f"seen.{os.environ['SLURM_PROCID']}", "w") as out:
        while not (final.exists() and json.loads(final.read_text()) == last):
            assert time.monotonic() < deadline
            if (now := look()) != last:
                print(json.dumps(last := now), file=out, flush=True)
            time.sleep(0.05)
