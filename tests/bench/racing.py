"""The halves of the benchmarks of whole jobs that run in an allocation. Each prints one JSON object.

The shared file system's one link carries 124 MB/s, and the links between nodes are not limited.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from harness import CLIENTS, interleave, run, run_json

SHARED, STATE = Path(os.environ["SHARED_FS"]), Path(os.environ["CLUSTER_STATE"])
DATA, PACK = SHARED / "data", SHARED / "pack"
STOKER = ["stoker", "run", f"--mount={PACK}"]
STAGED = [*STOKER, "--local=/dev/shm"]
CACHED = ["stoker", "run", f"--cache={DATA}", "--local=/dev/shm"]
ROUNDS = 3


def publish(folder, packs=True):
    shutil.copytree(folder, DATA)
    if packs:
        run("stoker", "pack", DATA, "-o", PACK)
    limit_link()


def limit_link():
    limit = ["tbf", "rate", "1040mbit", "burst", "1mb", "latency", "50ms"]
    run("tc", "qdisc", "replace", "dev", "br0", "root", *limit)


def remount():
    """Makes names cold as well as data."""
    for pid_file in STATE.glob("n*/pid"):
        on_node = ["nsenter", "--target", pid_file.read_text().strip(), "--mount", "--net"]
        run(*on_node, "umount", "--lazy", SHARED)
        run(*on_node, "mfsmount", SHARED, "-H", "head", "-o", "mfsnice=0")


def sent_bytes():
    (link,) = run_json("ip", "-json", "-statistics", "link", "show", "br0")
    return link["stats64"]["tx"]["bytes"]


def job(before, *command):
    """Returns what measures one cold run of `command` on every node, from launch to exit."""

    def measure():
        remount()
        sent_before, start = sent_bytes(), time.time()
        printed = run(*before, "srun", sys.executable, *command)
        total_s, ranks = time.time() - start, list(map(json.loads, printed.splitlines()))
        return {
            "total_s": total_s,
            "first_batch_s": max(rank.get("first_batch_at", start) for rank in ranks) - start,
            "sent_bytes": sent_bytes() - sent_before,
            "checksum": sum(rank["checksum"] for rank in ranks),
        }

    return measure


def race(folder, epochs, files_per_s, rounds=ROUNDS):
    publish(folder)
    trainer = [CLIENTS / "trainer.py", DATA, epochs, files_per_s]
    ways = {"direct": [], "stoker": STAGED, "cache": CACHED}
    return interleave({name: job(way, *trainer) for name, way in ways.items()}, int(rounds))


def weights(folder):
    publish(folder, packs=False)
    loader, copy = CLIENTS / "map_weights.py", "/dev/shm/weights"
    # From a node, as in a batch script. The head's own link is the file system's.
    broadcast = (
        f"srun --nodes=1 --ntasks=1 sbcast --force --jobid=$SLURM_JOB_ID {DATA}/large {copy}"
    )
    by_sbcast = job(["sh", "-ec", f'{broadcast}; "$@"', "sh"], loader, copy)

    def sbcast():
        result = by_sbcast()
        run("srun", "rm", copy)
        return result

    ways = {"direct": [], "cache": CACHED}
    jobs = {name: job(way, loader, DATA / "large") for name, way in ways.items()}
    return interleave(jobs | {"sbcast": sbcast}, ROUNDS)


def tokens(folder):
    publish(folder, packs=False)
    loader = [CLIENTS / "token_loader.py", DATA / "train.bin", "train", 300, 50]
    return interleave({"direct": job([], *loader), "cache": job(CACHED, *loader)}, ROUNDS)


def half_room(folder, capacity):
    publish(folder)
    stats = STATE / "stats.json"
    cramped = [*STAGED, f"--capacity={capacity}", f"--stats={stats}"]

    def measure(epochs):
        result = job(cramped, CLIENTS / "trainer.py", DATA, epochs, 750)()
        nodes = json.loads(stats.read_text())["nodes"]
        return result | {"shared_bytes": sum(node["shared_bytes"] for node in nodes)}

    return {epochs: measure(epochs) for epochs in (2, 4)}


def mappings(folder, capacity):
    publish(folder)
    loader = [CLIENTS / "token_loader.py", DATA / "train.bin"]
    ways = {"staged": STAGED, "spread": [*STAGED, f"--capacity={capacity}"], "unstaged": STOKER}
    jobs = {
        name: job(way, *loader, "train", 300, 50) for name, way in ({"direct": []} | ways).items()
    }

    def memory(way, workers):
        on_one_node = ["srun", "--nodes=1", "--ntasks=1", sys.executable, *loader]
        return run_json(*way, *on_one_node, "memory", workers)["bytes"]

    held = {name: [memory(way, workers) for workers in (1, 8)] for name, way in ways.items()}
    return {"jobs": interleave(jobs, ROUNDS), "memory": held}


PARTS = {part.__name__: part for part in (race, weights, tokens, half_room, mappings)}
if __name__ == "__main__":
    print(json.dumps(PARTS[sys.argv[1]](*sys.argv[2:])))
