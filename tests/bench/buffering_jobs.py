"""The halves of buffering.py's benchmarks that run in an allocation. Each prints one JSON object."""

import itertools
import json
import sys

from harness import CLIENTS, ROOT, interleave, run, run_json
from link import SHARED, master_requests

# With the packets' headers, this carries 130 MB/s: the paper's disk.
NODE_LINK = "1090mbit"
# The same for 48 nodes together.
SHARE_OF_LINK = "23mbit"
FOLDERS = (SHARED / f"run-{number}" for number in itertools.count())


def buffered(folder):
    return ["stoker", "run", f"--buffer={folder}", "--local=/dev/shm", "--"]


def formats(name):
    run(ROOT / "scripts/cluster/limit-link", NODE_LINK)
    python = ROOT / ".envs" / ("jax" if name == "orbax" else "frameworks") / "bin/python"

    def stalls(folder, kind=name, is_buffered=False):
        saver = [python, CLIENTS / "save_formats.py", kind, folder, 300, 3]
        got = run_json("srun", *buffered(folder) * is_buffered, *saver)
        run("srun", "rm", "-r", folder)
        return got

    ways = {
        "memory": lambda: stalls("/dev/shm/saves"),
        "buffered": lambda: stalls(next(FOLDERS), is_buffered=True),
    }
    if name == "dcp":
        ways["async"] = lambda: stalls(next(FOLDERS), "dcp_async")
    got = interleave(ways, 2) | {"direct": [stalls(next(FOLDERS))]}
    return {way: list(itertools.chain(*runs)) for way, runs in got.items()}


def small_work():
    def measure(work, is_buffered):
        (folder := next(FOLDERS)).mkdir()
        earlier, client = (
            master_requests(),
            [sys.executable, CLIENTS / "small_work.py", work, folder],
        )
        seconds = run_json(*buffered(folder) * is_buffered, "srun", *client)
        return {"seconds": seconds, "requests": master_requests() - earlier}

    def compare(work):
        return interleave(
            {"direct": lambda: measure(work, False), "buffered": lambda: measure(work, True)}
        )

    return {work: compare(work) for work in ("files", "rewrites", "logs", "exists", "git")}


def shards():
    run(ROOT / "scripts/cluster/limit-link", SHARE_OF_LINK)

    def stalls(size, is_buffered):
        (folder := next(FOLDERS)).mkdir()
        saver = [
            "srun",
            "--ntasks-per-node=1",
            sys.executable,
            CLIENTS / "sharded_saves.py",
            folder,
            size,
        ]
        got = run_json(*buffered(folder) * is_buffered, *saver)
        assert [path.stat().st_size for path in folder.glob("step-*/*")] == [size] * 192
        run("rm", "-r", folder)
        return got

    def compare(size):
        return interleave(
            {"direct": lambda: stalls(size, False), "buffered": lambda: stalls(size, True)}, 3
        )

    return {"small": compare(256 << 10), "large": compare(8_000_000)}


PARTS = {part.__name__: part for part in (formats, small_work, shards)}
if __name__ == "__main__":
    print(json.dumps(PARTS[sys.argv[1]](*sys.argv[2:])))
